mod configuration;
mod membership;
mod releases;

use super::K3s;
use crate::distro::{LocalNode, Setup};
use crate::host::Host;
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{NodeDocument, Spec, yaml};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;

const HASH: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn spec(settings: Value) -> Spec {
    let mut spec = json!({
        "name": "demo",
        "seed": {"url": "https://seed.example"},
        "distribution": "k3s",
        "version": "v1.34.3+k3s1",
        "pools": {"server": {}, "agent": {}},
    });
    yaml::merge(&mut spec, &settings);
    serde_json::from_value(spec).unwrap()
}

fn node_in(role: &str, spec: &Spec) -> LocalNode {
    let document: NodeDocument = serde_json::from_value(json!({"role": role})).unwrap();
    let setup = Setup::new(&document, spec).unwrap();
    LocalNode::new(setup, Facts::example(), "abcdef0123".into(), "v1.34.3+k3s1".parse().unwrap(), None)
        .unwrap()
}

fn node(role: &str, settings: Value) -> LocalNode {
    node_in(role, &spec(settings))
}

fn ticket(servers: &[&str]) -> Ticket {
    let servers = servers.iter().map(|server| server.parse().unwrap()).collect();
    Ticket {
        cluster: HASH.into(),
        servers,
        join_credentials: json!({"token": format!("K10{HASH}::server:from-the-ticket")}),
    }
}

fn file<'a>(steps: &'a [Step], wanted: &str) -> Option<(u32, &'a Content)> {
    steps.iter().find_map(|step| match step {
        Step::File { path, mode, body, .. } if path == wanted => Some((*mode, body)),
        _ => None,
    })
}

fn text<'a>(steps: &'a [Step], path: &str) -> &'a str {
    let (_, Content::Public(text) | Content::Private(text)) = file(steps, path).expect(path);
    text
}

/// The cause and the fix.
fn refusal<T>(result: anyhow::Result<T>) -> String {
    let problem = Problem::of(&result.err().expect("it was accepted"));
    format!("{}: {}", problem.cause, problem.fix.expect("it has no fix"))
}

fn machine(files: &[(&str, &str)]) -> (TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path.trim_start_matches('/'));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let host = Host::at(root.path());
    (root, host)
}
