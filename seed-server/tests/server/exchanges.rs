//! Requests to nodes, and requests to be admitted.

use crate::client::Reply as Answer;
use crate::harness::*;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::{Forbidden, Malformed, NotFound, TooLarge, TooMany};
use nodeseed_protocol::{Awaited, Exchanges, NodeKey, Question, Reply, Signed, Topic, View};
use serde_json::{Value, json};

on_both_stores!(
    a_request_reaches_only_its_node_and_only_that_node_answers,
    a_stranger_may_ask_and_wait_but_not_decide,
    those_that_wait_are_limited_and_never_pushed_out
);

fn application(node: &NodeKey, text: &str) -> Question {
    let subject = Topic::Admissions.question_subject(&root().id(), &node.node_id());
    Question { node: node.node_id(), signed: Signed::by_node(&subject, text.into(), node) }
}

fn apply(seed: &Seed, question: &Question) -> Answer {
    seed.call("POST", &path("/admissions"), "", &json!(question).to_string()).reply()
}

fn listed(seed: &Seed) -> Vec<String> {
    seed.get(Server, "/admissions")
        .reply()
        .ok::<Exchanges>()
        .exchanges
        .into_iter()
        .map(|it| it.question.signed.text)
        .collect()
}

fn age(seed: &Seed, ms: u64) {
    seed.sql(&format!("UPDATE exchanges SET stored_ms = stored_ms - {ms}, expires_ms = expires_ms - {ms}"));
}

fn a_request_reaches_only_its_node_and_only_that_node_answers(store: &Store) {
    let (seed, node, other) = (store.opened(), NodeKey::generate(), NodeKey::generate());
    // With PostgreSQL, the node waits at another replica.
    let replica = matches!(store, Store::Postgres(_)).then(|| store.running(&seed_yaml()));
    let nodes_seed = replica.as_ref().unwrap_or(&seed);
    let waiter = nodes_seed
        .get(Agent, &format!("?seen={}&wait=55&node={}&heard=", nodes_seed.view(Agent).tag, node.node_id()));
    nodes_seed.await_metric("waiters", 1);
    let question =
        Question { node: node.node_id(), signed: Signed::new("", "logs".into(), None, &keys().server) };
    for caller in [Agent, Server] {
        assert_eq!(seed.post(caller, "/requests", &question).reply().refusal(), (403, Forbidden));
    }
    seed.post(Admin, "/requests", &question).reply().ok::<Value>();
    assert_eq!(waiter.reply().ok::<View>().inbox.unwrap().requests, std::slice::from_ref(&question));
    assert_eq!(
        seed.get(Agent, &format!("?node={}", other.node_id()))
            .reply()
            .ok::<View>()
            .inbox
            .unwrap_or_default()
            .requests,
        []
    );

    let place = format!("/requests/{}", question.id());
    let by = |key| Reply {
        signed: Signed::by_node(&Topic::Requests.answer_subject(&question.id()), "sealed".into(), key),
        admits: false,
    };
    let asker = seed.get(Admin, &format!("{place}?wait=55"));
    assert_eq!(nodes_seed.post(Agent, &place, &by(&other)).reply().refusal(), (403, Forbidden));
    nodes_seed.post(Agent, &place, &by(&node)).reply().ok::<Value>();
    assert_eq!(asker.reply().ok::<Awaited>().answer, Some(by(&node).signed));
    assert_eq!(seed.get(Agent, &place).reply().refusal(), (403, Forbidden));
    age(&seed, 60_000);
    assert_eq!(seed.get(Admin, &place).reply().refusal(), (404, NotFound));
}

fn a_stranger_may_ask_and_wait_but_not_decide(store: &Store) {
    let (seed, node) = (store.opened(), NodeKey::generate());
    let question = application(&node, "me");
    assert_eq!(
        apply(&seed, &Question { node: NodeKey::generate().node_id(), ..question.clone() }).refusal(),
        (400, Malformed)
    );
    assert_eq!(apply(&seed, &application(&node, &"x".repeat(8 << 10))).refusal(), (413, TooLarge));
    let (agents_tag, place) = (seed.view(Agent).tag, format!("/admissions/{}", question.id()));
    apply(&seed, &question).ok::<Value>();
    assert_eq!((listed(&seed), seed.view(Agent).tag), (vec!["me".into()], agents_tag));

    let waiter = seed.call("GET", &path(&format!("{place}?wait=55")), "", "");
    let reply = Reply { signed: Signed::new("", "yes".into(), None, &keys().server), admits: true };
    assert_eq!(seed.call("POST", &path(&place), "", &json!(reply).to_string()).reply().status, 401);
    assert_eq!(seed.post(Agent, &place, &reply).reply().refusal(), (403, Forbidden));
    assert_eq!(seed.get(Agent, "/admissions").reply().refusal(), (403, Forbidden));
    seed.post(Admin, &place, &reply).reply().ok::<Value>();
    assert_eq!(waiter.reply().ok::<Awaited>().answer, Some(reply.signed));
    assert_eq!(seed.events("admission")[0]["outcome"], "admitted");
    age(&seed, 23 * 3_600_000);
    assert_eq!(listed(&seed), ["me"]);
    age(&seed, 3_600_000);
    assert_eq!(listed(&seed), [""; 0]);
}

fn those_that_wait_are_limited_and_never_pushed_out(store: &Store) {
    let (seed, first) = (store.opened(), NodeKey::generate());
    apply(&seed, &application(&first, "first")).ok::<Value>();
    let statuses =
        Vec::from_iter((0..130).map(|_| apply(&seed, &application(&NodeKey::generate(), "")).status));
    assert_eq!((&statuses[..127], &statuses[127..]), (&[200; 127][..], &[429; 3][..]));
    age(&seed, 1000);
    apply(&seed, &application(&first, "renewed")).ok::<Value>();
    let waiting = listed(&seed);
    assert!(
        waiting.len() == 128 && waiting.contains(&"renewed".into()) && !waiting.contains(&"first".into())
    );
    assert_eq!(apply(&seed, &application(&NodeKey::generate(), "")).refusal(), (429, TooMany));
}
