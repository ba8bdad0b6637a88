use crate::harness::*;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, NotFound, TooLarge};
use nodeseed_protocol::*;
use serde_json::Value;

fn ask(seed: &Seed, caller: Caller, method: &str, name: &str, body: &str) -> crate::client::Reply {
    seed.call(method, &path(&format!("/backups/{name}")), &bearer(caller), body).reply()
}

fn names(seed: &Seed) -> Vec<String> {
    let mut names = seed.get(Admin, "/backups").reply().ok::<Backups>().names;
    names.sort();
    names
}

#[test]
fn backups_are_plain_files_that_only_servers_and_the_admin_reach() {
    let seed = Seed::opened();
    ask(&seed, Server, "PUT", "a.backup", "its bytes").ok::<Value>();
    let file = seed.data().join("backups").join(root().id()).join("a.backup");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "its bytes");
    assert!(ask(&seed, Admin, "GET", "a.backup", "").body.contains("its bytes"));
    for method in ["GET", "PUT", "DELETE"] {
        assert_eq!(ask(&seed, Agent, method, "a.backup", "").refusal(), (403, Forbidden));
        for name in ["..%2F..%2Fa.backup", ".a.backup", "seed.db", "%ff.backup"] {
            assert_eq!(ask(&seed, Server, method, name, "").refusal(), (400, Malformed), "{method} {name}");
        }
    }
    assert_eq!(seed.get(Agent, "/backups").reply().refusal(), (403, Forbidden));
    // A file that was copied in is served too.
    std::fs::copy(&file, file.with_file_name("b.backup")).unwrap();
    (0..2).for_each(|_| drop(ask(&seed, Server, "DELETE", "a.backup", "").ok::<Value>()));
    assert_eq!(
        (names(&seed), ask(&seed, Admin, "GET", "a.backup", "").refusal()),
        (vec!["b.backup".into()], (404, NotFound))
    );
}

#[test]
fn neither_a_full_quota_nor_a_broken_upload_costs_an_earlier_backup() {
    let seed = Seed::running(&format!("backupQuotaMib: 1\nbackupDir: elsewhere\n{}", seed_yaml()));
    let large = "x".repeat(600_000);
    ask(&seed, Server, "PUT", "a.backup", &large).ok::<Value>();
    assert_eq!(ask(&seed, Server, "PUT", "b.backup", &large).refusal(), (413, TooLarge));
    drop(
        seed.send(&(head("PUT", &path("/backups/a.backup"), &bearer(Server), "Content-Length: 99") + "cut")),
    );
    ask(&seed, Server, "PUT", "c.backup", "small").ok::<Value>();
    assert_eq!(names(&seed), ["a.backup", "c.backup"]);
    assert_eq!(
        std::fs::read_to_string(seed.home.path().join("elsewhere").join(root().id()).join("a.backup"))
            .unwrap(),
        large
    );
}
