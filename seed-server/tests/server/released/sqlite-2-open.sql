BEGIN TRANSACTION;
CREATE TABLE ballast (filler TEXT NOT NULL) STRICT;
CREATE TABLE clusters (root_id TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;
INSERT INTO "clusters" VALUES('311651acbd71e327','{"phase":{"state":"open","lapsesMs":1798644746564},"edition":{"era":1,"revision":0},"records":[{"name":"server/spec","edition":{"era":1,"revision":0},"keyId":"c8d6a6dc8158b673710614a3e5aab480311153cc76b61d280f2637412fc427ad","requires":[],"sealed":"whD40TpFxHTXH1rr2XTnsJ8Lusd3AWLSTnVpBmniySTp51VSSMuqMS9oiwlWAoMBl6kgMX7FbpxsLqdMImxp4FZbDyk=","signature":"6a2bafaa0f52db523b78a24929d58b4f2d74fef6e1a83a4a0f0cbc1b269535cde3b0bb78ccec2ac504d4cdfbbee53cf55e459206cb8df645cab468ae7f80b508"},{"name":"agent/spec","edition":{"era":1,"revision":0},"keyId":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","requires":[],"sealed":"HhfMOjS+fi7GvBGQnd+7k9XnKoOiSFdHIIGwr9WBTx55qXaXgagW3TjYrS17Avf4H03wohDpcDoKJDw3NJ7EB5Tp1IQ=","signature":"420909e7f6646c51d1dc25505ce249f9b2ea4df5359f290db0b31ef7a547f81392a3969cdf480abc08f1f35a7cb2a7b92c30b22b57c21a3a42bd0defba3b710b"}],"agentBearerHash":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","slot":null}');
CREATE TABLE nodes (
        root_id TEXT NOT NULL,
        node_id TEXT NOT NULL,
        role TEXT NOT NULL,
        heard_ms INTEGER NOT NULL,
        status TEXT NOT NULL, bytes INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (root_id, node_id)
    ) STRICT;
CREATE TABLE store (id TEXT NOT NULL) STRICT;
INSERT INTO "store" VALUES('8ad366fc4367baf932a84ce020dff5d7');
CREATE INDEX nodes_by_age ON nodes (heard_ms);
CREATE INDEX nodes_by_role ON nodes (root_id, role, heard_ms, bytes);
COMMIT;
PRAGMA user_version = 2;
