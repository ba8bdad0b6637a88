BEGIN TRANSACTION;
CREATE TABLE ballast (filler TEXT NOT NULL) STRICT;
CREATE TABLE clusters (root_id TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;
INSERT INTO "clusters" VALUES('311651acbd71e327','{"phase":{"state":"established","cluster":"one","claimId":"3dcb00ecd18a58b5113d2a99e73b8576","founder":"a"},"edition":{"era":1,"revision":1},"records":[{"name":"server/ticket","edition":{"era":1,"revision":1},"keyId":"c8d6a6dc8158b673710614a3e5aab480311153cc76b61d280f2637412fc427ad","requires":[],"sealed":"n/VNfKXyTN8m8hDJrYcGlOXDfp5Od0zn3vB7jS0bMhw29/9utFOJosbUX5HXnKHTgPNseytt6iBKf+fs7xQqybzYX0g=","signature":"73225daaf8fa37dd1161c76dcc999ab8ce64de17ea9aa53d8602757895e28e82fefe8a8f6a411af76443637cc96f2175a33a8a876f35b7a32d9570ef2f27b409"},{"name":"agent/ticket","edition":{"era":1,"revision":1},"keyId":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","requires":[],"sealed":"A+x28HhA6NFt904nfjm8VdKyJEWcr7mrcOgCH8fFSFLYFU2Jr3JY721juOSe34d2J+WF8vpLrQFcuhfttxEuoX3MSCI=","signature":"aaa7a213d4401fde8884872d8b31b2c2916fff7a1116debdfc481953430f5c2bf0b4048e755180c4ce3b10d2585a484cf9789a1d8b36339c9ddea04b19de330b"}],"agentBearerHash":"150dd75a968f7da8712dbd3c72cb38520e6c4b761d93b4a3f683a8163692a1b1","slot":{"holder":{"publicKey":"5dd7aab78a0ef4b2c3d0fa3e65be9072fd3d391084f0f086d29b301c6ef69822","role":"server","sealed":"XI1ViBQ4Q2k9hG9aHa4aTGX0KcjAizKXGU58iZ35gPRzcCIyyCsflA==","signature":"3360edabf2b6548f6cfec81aee970647177eb0affeb12a6f8fc32b7c67f9bd828b7d962da3f1110bfbf0a85c72354c0c5e5b03303c997e3d745639c740a7d207"},"expiresMs":1798561947006}}');
CREATE TABLE nodes (
        root_id TEXT NOT NULL,
        node_id TEXT NOT NULL,
        role TEXT NOT NULL,
        heard_ms INTEGER NOT NULL,
        status TEXT NOT NULL, bytes INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (root_id, node_id)
    ) STRICT;
INSERT INTO "nodes" VALUES('311651acbd71e327','928621b942a1aa35db5315cdaae144bb','server',1798558347022,'{"publicKey":"0ab52a012ec4c74dffc698ca00b31609c5b1f1fa8fe0e35ff7b825577ff94a3c","role":"server","sealed":"No9UNYpm1OEpuirUyVAqwOBevLeINWgNzJn7leK5oEmDb4JIJ01hGOZe0HhyYXrf2RGozF8X5COVbMd4KsIka0bncns=","signature":"1179f2352fb920d28976d1ebe83a70d686ab412dc4bde5f595823212516b3f044dbe34f6c56265b0a68b0e3e4f5dc53de704193fcd140c68ba18e0d42d44dd0d"}',343);
CREATE TABLE store (id TEXT NOT NULL) STRICT;
INSERT INTO "store" VALUES('069c48c71ec29b8fe667acfccc5c8ea5');
CREATE INDEX nodes_by_age ON nodes (heard_ms);
CREATE INDEX nodes_by_role ON nodes (root_id, role, heard_ms, bytes);
COMMIT;
PRAGMA user_version = 2;
