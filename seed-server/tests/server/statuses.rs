use crate::harness::*;
use nix::sys::signal::{Signal, kill};
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, TooMany};
use nodeseed_protocol::*;

on_both_stores!(
    a_nodes_latest_status_is_listed,
    a_status_must_be_signed_and_of_the_callers_role,
    statuses_last_a_week,
    statuses_outlive_the_refill_of_an_empty_store_but_not_their_era,
    agents_that_fill_their_quota_crowd_out_neither_servers_nor_each_other,
    statuses_with_logs_share_transactions_and_are_listed_whole,
);

fn reported(seed: &Seed, node: &NodeKey) -> Statement {
    let status = status(Role::Agent, node);
    let reply = seed.report(Agent, &status);
    assert_eq!((reply.status, reply.body.as_str()), (200, "{}"));
    status
}

fn a_nodes_latest_status_is_listed(store: &Store) {
    let (seed, node) = (store.opened(), NodeKey::generate());
    reported(&seed, &node);
    let latest = reported(&seed, &node);
    for caller in [Admin, Server] {
        let heard = seed.get(caller, "/nodes").reply().ok::<Nodes>().nodes;
        assert_eq!(heard.iter().map(|heard| &heard.status).collect::<Vec<_>>(), [&latest]);
    }
}

fn a_status_must_be_signed_and_of_the_callers_role(store: &Store) {
    let (seed, node) = (store.opened(), NodeKey::generate());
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

fn statuses_last_a_week(store: &Store) {
    const DAY_MS: i64 = 24 * 60 * 60 * 1000;
    let mut seed = store.opened();
    let age = |seed: &Seed, days: i64| {
        seed.sql(&format!("UPDATE nodes SET heard_ms = heard_ms - {}", days * DAY_MS))
    };
    reported(&seed, &NodeKey::generate());
    age(&seed, 6);
    assert_eq!(seed.nodes()[0].age_ms as i64 / DAY_MS, 6);
    age(&seed, 1);
    assert_eq!(seed.nodes(), []);
    seed.stop(Signal::SIGKILL);
    seed.start();
    eventually(|| seed.sql("SELECT node_id FROM nodes").is_empty().then_some(()));
}

fn statuses_outlive_the_refill_of_an_empty_store_but_not_their_era(store: &Store) {
    let seed = store.running(&seed_yaml());
    reported(&seed, &NodeKey::generate());
    for revision in [1, 2] {
        seed.act(Server, &refill(revision)).ok::<Accepted>();
        assert_eq!(seed.nodes().len(), 1);
    }
    seed.open(2).ok::<Accepted>();
    assert_eq!(seed.nodes(), []);
}

fn agents_that_fill_their_quota_crowd_out_neither_servers_nor_each_other(store: &Store) {
    let (seed, last) = (store.opened(), NodeKey::generate());
    let new = |role| status(role, &NodeKey::generate());
    reported(&seed, &NodeKey::generate());
    seed.sql(
        "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 19999)
         INSERT INTO nodes SELECT root_id, 'copy' || i, role, heard_ms, '', 0 FROM nodes, n",
    );
    reported(&seed, &last);
    let full = seed.report(Agent, &new(Role::Agent));
    assert_eq!((full.refusal(), full.header("retry-after")), ((429, TooMany), Some("60")));
    reported(&seed, &last);
    assert_eq!(seed.report(Server, &new(Role::Server)).status, 200);

    seed.sql("UPDATE nodes SET heard_ms = heard_ms - 600000 WHERE node_id LIKE 'copy%' OR role = 'server'");
    reported(&seed, &NodeKey::generate());
    assert_eq!(seed.nodes().len(), 4, "silent agents gave way, and nobody else");

    seed.sql(&format!("UPDATE nodes SET bytes = {} WHERE node_id = '{}'", 224 << 20, last.node_id()));
    assert_eq!(seed.report(Agent, &new(Role::Agent)).refusal(), (429, TooMany));
    assert_eq!(seed.report(Server, &new(Role::Server)).status, 200);
}

fn statuses_with_logs_share_transactions_and_are_listed_whole(store: &Store) {
    let seed = store.opened();
    let with_log =
        |_| Statement::seal(&keys().agent, &NodeKey::generate(), Purpose::Status, &[b'x'; 9 << 10]);
    // Two whole pages of the list.
    let mut statuses: Vec<_> = (0..128).map(with_log).collect();
    let requests = statuses.iter().map(|status| posting(Agent, "/nodes", status));
    let mut calls: Vec<_> = requests.map(|request| seed.send(&request[..request.len() - 1])).collect();
    // Frozen, so that they arrive together.
    kill(seed.pid(), Signal::SIGSTOP).unwrap();
    calls.iter_mut().for_each(|call| call.send("}").unwrap());
    kill(seed.pid(), Signal::SIGCONT).unwrap();
    assert!(calls.into_iter().all(|call| call.reply().status == 200));
    assert_eq!(seed.metric("statuses_total"), 128);
    assert!(seed.metric("status_transactions_total") < 128);
    statuses.sort_by_key(Statement::node_id);
    assert!(seed.nodes().into_iter().map(|heard| heard.status).eq(statuses));
}
