-- The schema of the first release. Never change it.
CREATE TABLE store (id TEXT NOT NULL) STRICT;
CREATE TABLE clusters (root_id TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;
CREATE TABLE nodes (
    root_id TEXT NOT NULL,
    node_id TEXT NOT NULL,
    role TEXT NOT NULL,
    heard_ms INTEGER NOT NULL,
    status TEXT NOT NULL,
    PRIMARY KEY (root_id, node_id)
) STRICT;
CREATE INDEX nodes_by_age ON nodes (heard_ms);
INSERT INTO store VALUES ('first');
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
