use crate::client::connect;
use crate::harness::*;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::{Malformed, NotFound, TooLarge, TooMany, Unauthorized, Unavailable};
use nodeseed_protocol::*;
use std::io::Read;

#[test]
fn a_body_may_reach_its_limit_and_not_pass_it() {
    let seed = Seed::opened();
    let action = serde_json::to_string(&claim("a")).unwrap();
    let status = serde_json::to_string(&status(Role::Server, &NodeKey::generate())).unwrap();
    for (tail, json, limit) in [("/actions", action, 24 << 20), ("/nodes", status, 64 << 10)] {
        let (path, bearer) = (path(tail), bearer(Server));
        let full = " ".repeat(limit - json.len()) + &json;
        assert_eq!(seed.call("POST", &path, &bearer, &full).reply().status, 200);
        let over = full + " ";
        assert_eq!(seed.call("POST", &path, &bearer, &over).reply().refusal(), (413, TooLarge));
        let chunked = head("POST", &path, &bearer, "Transfer-Encoding: chunked");
        let chunked = format!("{chunked}{:x}\r\n{over}\r\n0\r\n\r\n", over.len());
        assert_eq!(seed.send(&chunked).reply().refusal(), (413, TooLarge));
    }
}

#[test]
fn a_wrong_bearer_or_a_stated_excess_is_refused_before_the_body_comes() {
    let seed = Seed::opened();
    for tail in ["/actions", "/nodes"] {
        let refusal =
            |bearer: &str, length| seed.send(&head("POST", &path(tail), bearer, length)).reply().refusal();
        assert_eq!(refusal("wrong", "Content-Length: 100"), (401, Unauthorized));
        assert_eq!(refusal(&bearer(Server), "Content-Length: 9000000000"), (413, TooLarge));
    }
}

#[test]
fn every_mistaken_request_gets_a_json_refusal() {
    let seed = Seed::opened();
    for (method, path, body, expected) in [
        ("GET", "/".into(), "", (404, NotFound)),
        ("GET", format!("/healthz?{}", "x".repeat(32 << 10)), "", (431, TooLarge)),
        ("DELETE", path(""), "", (405, NotFound)),
        ("GET", path("?wait=soon"), "", (400, Malformed)),
        ("POST", path("/actions"), "", (400, Malformed)),
        ("POST", path("/actions"), r#"{"action":"dance"}"#, (400, Malformed)),
        ("POST", path("/nodes"), "[", (400, Malformed)),
    ] {
        assert_eq!(seed.call(method, &path, &bearer(Server), body).reply().refusal(), expected, "{path}");
    }
}

#[test]
fn a_peer_that_stalls_is_cut_off_and_delays_nobody() {
    let seed = Seed::opened();
    seed.report(Agent, &status(Role::Agent, &NodeKey::generate())).ok::<serde_json::Value>();
    // More than the kernel's buffers take.
    seed.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600)
         INSERT INTO nodes SELECT root_id, i, role, heard_ms, hex(zeroblob(30000)), 0 FROM nodes, n",
    );
    let mut silent = connect(seed.address).unwrap();
    let halting = seed.send("GET /healthz HTTP/1.1\r\nHost:");
    let _deaf = seed.get(Admin, "/nodes");
    seed.claimed();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!(halting.reply().refusal(), (408, Unavailable));
    seed.await_metric(r#"connections_cut_total{reason="write"}"#, 1);
}

#[test]
fn failed_authentication_is_limited_but_a_right_key_from_that_address_is_not() {
    let seed = Seed::opened();
    let fail = || seed.call("GET", &path(""), "wrong", "").reply();
    assert!((0..30).all(|_| fail().refusal() == (401, Unauthorized)));
    let limited = eventually(|| Some(fail()).filter(|reply| reply.status != 401));
    assert_eq!(limited.refusal(), (429, TooMany));
    assert!((1..=10).contains(&limited.header("retry-after").unwrap().parse().unwrap()));
    (0..50).for_each(|_| drop(seed.view(Agent)));
    assert!((1..=5).contains(&seed.events("unauthorized").len()), "one line for each window");
}

#[test]
fn agents_that_take_every_connection_keep_out_neither_servers_nor_another_cluster() {
    let other = RootKey::from_bytes([8; 32]);
    let seed =
        Seed::running(&format!("{}{}maxConnections: 10\n", seed_yaml(), cluster_entry("other", &other)));
    let view = seed.view(Agent);
    seed.await_metric("connections", 0);
    let _waiters: Vec<_> = (0..10).map(|_| seed.wait(Agent, &view)).collect();
    seed.await_metric("waiters", 10);
    let refused = seed.get(Agent, "").reply();
    assert_eq!((refused.refusal(), refused.header("retry-after")), ((429, TooMany), Some("5")));

    let mut server = seed.get(Server, "");
    assert_eq!(server.next_reply().unwrap().status, 200);
    let neighbour =
        seed.call("GET", &format!("/v1/clusters/{}", other.id()), &other.keyring(1, 1).agent.bearer(), "");
    assert_eq!(neighbour.reply().status, 200);
    seed.await_metric("waiters", 8);
}

#[test]
fn agents_that_hold_all_their_room_for_bodies_delay_no_server() {
    let seed = Seed::opened();
    let stalled =
        head("POST", &path("/nodes"), &bearer(Agent), "Expect: 100-continue\r\nContent-Length: 65536");
    // "100 Continue" says that the seed has made room.
    let mut calls: Vec<_> = (0..128).map(|_| seed.send(&stalled)).collect();
    calls.iter_mut().for_each(|call| call.0.read_exact(&mut [0; 12]).unwrap());
    let late = seed.post(Agent, "/nodes", &status(Role::Agent, &NodeKey::generate()));
    seed.claimed();
    assert_eq!(seed.report(Server, &status(Role::Server, &NodeKey::generate())).status, 200);
    assert_eq!(late.reply().refusal(), (429, TooMany));
}
