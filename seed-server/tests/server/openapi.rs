//! openapi.yaml, checked against the running server by schemathesis.

use crate::harness::*;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::*;
use std::process::Command;

/// Left out: that every body which fits the schema is accepted, since most need a signature as well.
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_headers_conformance,response_schema_conformance,unsupported_method";

fn fuzz(store: &Store, callers: &[Caller], phases: &str, examples: u32) {
    let Some(schemathesis) = std::env::var_os("NODESEED_SCHEMATHESIS") else {
        return skip("set NODESEED_SCHEMATHESIS to the path of schemathesis");
    };
    // So that the answers have every field.
    let seed = store.opened();
    seed.claimed();
    let holder = Statement::seal(&keys().server, &NodeKey::generate(), Purpose::Joining, b"");
    seed.act(Server, &Request::TakeSlot { holder }).ok::<Accepted>();
    seed.report(Agent, &status(Role::Agent, &NodeKey::generate())).ok::<serde_json::Value>();
    let settings = format!("[parameters]\n\"path.id\" = \"{}\"\n", root().id());
    std::fs::write(seed.home.path().join("schemathesis.toml"), settings).unwrap();
    for &caller in callers {
        let mut command = Command::new(&schemathesis);
        command
            .env_clear()
            .current_dir(&seed.home)
            .args(["run", concat!(env!("CARGO_MANIFEST_DIR"), "/openapi.yaml")]);
        command.args(["--url", &format!("https://{}", seed.address), "--tls-verify=false", "--seed=1"]);
        command.args(["--header", &format!("Authorization: Bearer {}", bearer(caller)), "--checks", CHECKS]);
        command.args([
            "--phases",
            phases,
            "--max-examples",
            &examples.to_string(),
            "--suppress-health-check=all",
        ]);
        let output = command.output().unwrap();
        println!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success());
    }
    assert!(seed.metric(r#"refusals_total{kind="malformed"}"#) > 0, "it got past authentication");
    assert_eq!(seed.metric("store_failures_total"), 0);
}

#[test]
fn the_server_answers_as_described_and_never_with_a_5xx() {
    fuzz(&Store::Sqlite, &[Server], "examples,fuzzing", 20);
}

mod long {
    use super::*;

    #[test]
    #[ignore = "long"]
    fn neither_servers_nor_agents_get_a_5xx_from_sqlite() {
        fuzz(&Store::Sqlite, &[Server, Agent], "examples,coverage,fuzzing", 100);
    }

    #[test]
    #[ignore = "long"]
    fn neither_servers_nor_the_admin_get_a_5xx_from_postgres() {
        Store::postgres().inspect(|store| fuzz(store, &[Server, Admin], "examples,coverage,fuzzing", 100));
    }
}
