use crate::client::connect;
use crate::harness::*;
use nodeseed_protocol::Caller::Server;
use nodeseed_protocol::RefusalKind::{Malformed, NotFound, TooLarge, Unauthorized};
use nodeseed_protocol::*;
use std::io::{ErrorKind, Read};

#[test]
fn a_body_may_reach_its_limit_and_not_pass_it() {
    let seed = Seed::opened();
    let action = serde_json::to_string(&claim("a")).unwrap();
    let status = serde_json::to_string(&status(Role::Server, &NodeKey::generate())).unwrap();
    for (tail, json, limit) in [("/actions", action, 1 << 20), ("/nodes", status, 64 << 10)] {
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
fn a_stalled_handshake_or_head_is_cut_off_and_delays_nobody() {
    let seed = Seed::opened();
    let mut silent = connect(seed.address);
    let mut halting = seed.send("GET /healthz HTTP/1.1\r\nHost:");
    assert_eq!(seed.call("GET", "/healthz", "", "").reply().status, 200);
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    let ended = halting.0.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ended, Ok(_) | Err(ErrorKind::UnexpectedEof)), "{ended:?}");
}
