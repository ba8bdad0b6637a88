use crate::harness::*;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, TooMany};
use nodeseed_protocol::*;

fn reported(seed: &Seed, node: &NodeKey) -> Statement {
    let status = status(Role::Agent, node);
    let reply = seed.report(Agent, &status);
    assert_eq!((reply.status, reply.body.as_str()), (200, "{}"));
    status
}

#[test]
fn a_nodes_latest_status_is_listed() {
    let (seed, node) = (Seed::opened(), NodeKey::generate());
    reported(&seed, &node);
    let latest = reported(&seed, &node);
    for caller in [Admin, Server] {
        let heard = seed.get(caller, "/nodes").reply().ok::<Nodes>().nodes;
        assert_eq!(heard.iter().map(|heard| &heard.status).collect::<Vec<_>>(), [&latest]);
    }
}

#[test]
fn a_status_must_be_signed_and_of_the_callers_role() {
    let (seed, node) = (Seed::opened(), NodeKey::generate());
    let server = status(Role::Server, &node);
    assert_eq!(seed.report(Server, &server).status, 200);
    let joining = Statement::seal(&keys().server, &node, Purpose::Joining, b"");
    for (caller, status, expected) in [
        (Agent, status(Role::Server, &NodeKey::generate()), (403, Forbidden)),
        (Admin, server.clone(), (403, Forbidden)),
        (Server, status(Role::Agent, &NodeKey::generate()), (403, Forbidden)),
        (Agent, status(Role::Agent, &node), (403, Forbidden)),
        (Server, joining, (400, Malformed)),
        (Server, Statement { sealed: "AAAA".into(), ..server.clone() }, (400, Malformed)),
    ] {
        assert_eq!(seed.report(caller, &status).refusal(), expected);
    }
    assert_eq!(seed.nodes().into_iter().map(|heard| heard.status).collect::<Vec<_>>(), [server]);
}

#[test]
fn statuses_last_a_week() {
    const DAY_MS: i64 = 24 * 60 * 60 * 1000;
    let seed = Seed::opened();
    let age = |days| seed.database().execute("UPDATE nodes SET heard_ms = heard_ms - ?", [days * DAY_MS]);
    reported(&seed, &NodeKey::generate());
    age(6).unwrap();
    assert_eq!(seed.nodes()[0].age_ms as i64 / DAY_MS, 6);
    age(1).unwrap();
    assert_eq!(seed.nodes(), []);
}

#[test]
fn statuses_outlive_the_refill_of_an_empty_store_but_not_their_era() {
    let seed = Seed::running(&seed_yaml());
    reported(&seed, &NodeKey::generate());
    for revision in [1, 2] {
        seed.act(Server, &refill(revision)).ok::<Accepted>();
        assert_eq!(seed.nodes().len(), 1);
    }
    seed.open(2).ok::<Accepted>();
    assert_eq!(seed.nodes(), []);
}

#[test]
fn a_full_cluster_takes_no_new_node_but_still_hears_its_own() {
    let (seed, last) = (Seed::opened(), NodeKey::generate());
    reported(&seed, &NodeKey::generate());
    let copies = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 19999)
                  INSERT INTO nodes SELECT root_id, i, role, heard_ms, '' FROM nodes, n";
    seed.database().execute_batch(copies).unwrap();
    reported(&seed, &last);
    assert_eq!(seed.report(Agent, &status(Role::Agent, &NodeKey::generate())).refusal(), (429, TooMany));
    reported(&seed, &last);
}
