SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA nodeseed;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE nodeseed.ballast (
    filler text NOT NULL
);
CREATE TABLE nodeseed.clusters (
    root_id text NOT NULL,
    state text NOT NULL
);
CREATE TABLE nodeseed.nodes (
    root_id text NOT NULL,
    node_id text NOT NULL COLLATE pg_catalog."C",
    role text NOT NULL,
    heard_ms bigint NOT NULL,
    status text NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE nodeseed.store (
    id text NOT NULL,
    format bigint NOT NULL
);
INSERT INTO nodeseed.clusters VALUES ('311651acbd71e327', '{"phase":{"state":"open","lapsesMs":1798644748231},"edition":{"era":1,"revision":0},"records":[{"name":"server/spec","edition":{"era":1,"revision":0},"keyId":"c8d6a6dc8158b673710614a3e5aab480311153cc76b61d280f2637412fc427ad","requires":[],"sealed":"ECU2HIsoTzSwSPXziuDz3CYMIA0OvTHUZi+v18ppZnTLlDU5tRuIyRActoSPi369AxcjDoSa9Wf60OoMepvohubnje0=","signature":"f3af0c08a0ceb70aa51356e2865f87ab8d6d3be3e7bb51df17a55d6dda4c0eac1e3bd7db17c9dbb96106474a7c26bb58fdfe08eeca16adfd4943bdd587ce6905"},{"name":"agent/spec","edition":{"era":1,"revision":0},"keyId":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","requires":[],"sealed":"qIVcq2BcRcaLY7cNb/Jtd83oo2FoAcgyhrHDXpIqaHO3CIj8IT1zWSP8Qv3Y72JZQGZfOaa+lX1Y2jG9FuGPJcR5NIs=","signature":"fd5239981d101f75bdbc7f1f4db5826c759d1f8e60d2c2e1d922be96995c0289ef27ab98e39ce88e396f44f762de30c49c3ab663c5866f1fc37f15d0d463b40e"}],"agentBearerHash":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","slot":null}');
INSERT INTO nodeseed.store VALUES ('a712535a587b3d83f91254467a697140', 1);
ALTER TABLE ONLY nodeseed.clusters
    ADD CONSTRAINT clusters_pkey PRIMARY KEY (root_id);
ALTER TABLE ONLY nodeseed.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (root_id, node_id);
CREATE INDEX nodes_by_age ON nodeseed.nodes USING btree (heard_ms);
CREATE INDEX nodes_by_role ON nodeseed.nodes USING btree (root_id, role, heard_ms, bytes);
