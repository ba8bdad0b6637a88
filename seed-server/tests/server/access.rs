use crate::harness::*;
use nix::sys::signal::Signal;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::{Forbidden, Unauthorized};
use nodeseed_protocol::*;

on_both_stores!(clusters_on_one_seed_are_apart, a_stored_agent_hash_stands_in_for_the_configured_one,);

#[test]
fn an_agents_key_has_none_of_a_servers_rights() {
    let seed = Seed::opened();
    let store_id = seed.view(Agent).store_id;
    let open = Request::Open { store_id, contents: contents(2, 0), replace: true };
    assert_eq!(seed.act(Agent, &claim("a")).refusal(), (403, Forbidden));
    let claim_id = seed.claimed();
    let before = seed.view(Server);
    for request in [open, publish(&claim_id), refill(1), Request::Release { claim_id: claim_id.clone() }] {
        assert_eq!(seed.act(Agent, &request).refusal(), (403, Forbidden));
    }
    assert_eq!(seed.view(Server), before);
    assert_eq!(seed.get(Agent, "/nodes").reply().refusal(), (403, Forbidden));

    seed.act(Server, &publish(&claim_id)).ok::<Accepted>();
    let names: Vec<_> = seed.view(Agent).records.into_iter().map(|record| record.name).collect();
    assert_eq!(names, ["agent/ticket"]);
}

#[test]
fn an_unknown_cluster_and_a_wrong_bearer_look_alike() {
    let seed = Seed::opened();
    let expected = seed.send(&format!("GET {} HTTP/1.1\r\nConnection: close\r\n\r\n", path(""))).reply();
    assert_eq!(expected.refusal(), (401, Unauthorized));
    for (method, tail) in [("GET", "?wait=x"), ("POST", "/actions"), ("GET", "/nodes"), ("POST", "/nodes")] {
        for (path, bearer) in [
            (path(tail), "wrong".into()),
            (path(tail), keys().server.bearer_hash()),
            (format!("/v1/clusters/0123456789abcdef{tail}"), bearer(Admin)),
            (format!("/v1/clusters/%ff{tail}"), bearer(Admin)),
        ] {
            let reply = seed.call(method, &path, &bearer, "{}").reply();
            assert_eq!((reply.status, &reply.body), (401, &expected.body), "{method} {path}");
        }
    }
}

fn clusters_on_one_seed_are_apart(store: &Store) {
    let other = RootKey::from_bytes([8; 32]);
    let seed = store.running(&(seed_yaml() + &cluster_entry("other", &other)));
    seed.open(1).ok::<Accepted>();
    seed.report(Agent, &status(Role::Agent, &NodeKey::generate())).ok::<serde_json::Value>();
    let get = |tail, bearer: &str| {
        seed.call("GET", &format!("/v1/clusters/{}{tail}", other.id()), bearer, "").reply()
    };
    assert_eq!(get("", &bearer(Admin)).refusal(), (401, Unauthorized));
    assert_eq!(get("", &other.admin_bearer()).ok::<View>().state, State::Closed);
    assert_eq!(get("/nodes", &other.admin_bearer()).ok::<Nodes>().nodes, []);
}

fn a_stored_agent_hash_stands_in_for_the_configured_one(store: &Store) {
    let mut seed = store.opened();
    let rotated = root().keyring(1, 2).agent;
    let waiter = seed.wait(Agent, &seed.view(Agent));
    seed.await_metric("waiters", 1);
    let contents = sealed(&root().keyring(1, 2), 1, 1, SECRET.as_bytes());
    seed.act(Server, &Request::Refill { cluster: "one".into(), contents }).ok::<Accepted>();
    assert_eq!(waiter.reply().refusal(), (401, Unauthorized));
    // Neither a checkout nor a seed.yaml from before the change brings the old key back.
    seed.open(1).ok::<Accepted>();
    assert_eq!(seed.reload(&seed_yaml().replace("name: demo", "name: renamed"))["outcome"], "accepted");
    assert_eq!(seed.get(Agent, "").reply().refusal(), (401, Unauthorized));
    seed.stop(Signal::SIGKILL);
    seed.start();
    assert_eq!(seed.get(Agent, "").reply().refusal(), (401, Unauthorized));
    assert_eq!(seed.call("GET", &path(""), &rotated.bearer(), "").reply().ok::<View>().records.len(), 1);
}
