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
INSERT INTO nodeseed.clusters VALUES ('311651acbd71e327', '{"phase":{"state":"established","cluster":"one","claimId":"39b832db6f6a15662bf383b8d7ce257f","founder":"a"},"edition":{"era":1,"revision":1},"records":[{"name":"server/ticket","edition":{"era":1,"revision":1},"keyId":"c8d6a6dc8158b673710614a3e5aab480311153cc76b61d280f2637412fc427ad","requires":[],"sealed":"czB14yCjyifCKhQMy2Qej3eXqzIHynCcEBz8sjs2R8AAc1lcTPUd3CnMulYf0fyq5MEA/+A+L4Pw3cAdL6pu4XWA7zg=","signature":"d24cb4fae56f6b6685f8b9cc0574db6daefa6f7d68b372f03ab2c1b9d425574f8d3aa5db9ca05504d33b36b5231b63631710d5af96c3bad78b27ec22ced9a008"},{"name":"agent/ticket","edition":{"era":1,"revision":1},"keyId":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","requires":[],"sealed":"6g/z8I81GH/uj6dEYPxZeAaAaPCv5FnVKjKPDb3yNJimGJr778QIh0m+eM//42sQ0gVY86UNPxxTtt9/hgAm33n+xpQ=","signature":"1d9924a031c1f185f134aeb159959c0dc692ed6bf60c2b8bb3917f257098c0157f4ef227be236223e66234513c824d28c31c48e65e603c144fc4cbf651f9420c"}],"agentBearerHash":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","slot":{"holder":{"publicKey":"870c006f2a6726dc74a5a709c5b1719ce7d0b45e1bec3823344a1949f3ab60e5","role":"server","sealed":"V/QpDQJxtLtZvPdLT8fWPfdDiHhOXw0xQo6JhYCjdWwFy6uFRMxspA==","signature":"e2d74acc971ff3fe1a431c2e92f46428005633a94318dc4791ad9eb43f403db5fa2540265bc360de5a8ecd59935d694b6639753ab4f63136aaf01a9540033e0a"},"expiresMs":1798561949034}}');
INSERT INTO nodeseed.nodes VALUES ('311651acbd71e327', '3d0f08b197216910d9ca5c5a4af7fd6a', 'server', 1798558349039, '{"publicKey":"9f88314a4f09ff852f58bac67431c7e114581fc81906eddb8a7cc01aed1aeb95","role":"server","sealed":"rKJHDts5qi5c3N4ECa+QA3soELMUCZ4U3B3H40yIURtDqDGPgFkJukO9n/jOCLiuwhGCw9uQAG9GOUJxQH53hF0PyDs=","signature":"61c61ff159884f8eed89d5a7e54c0d25db6b8e2dbdc9d5c92755c4c2d42231ac9c1b4c376fd11dd52b26cd867e0a61416d7ad3c729fd25b94c55c1c1f9550003"}', 343);
INSERT INTO nodeseed.store VALUES ('2c6dd0b254e9b3e9f26119cd7dfae66a', 1);
ALTER TABLE ONLY nodeseed.clusters
    ADD CONSTRAINT clusters_pkey PRIMARY KEY (root_id);
ALTER TABLE ONLY nodeseed.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (root_id, node_id);
CREATE INDEX nodes_by_age ON nodeseed.nodes USING btree (heard_ms);
CREATE INDEX nodes_by_role ON nodeseed.nodes USING btree (root_id, role, heard_ms, bytes);
