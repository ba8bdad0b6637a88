//! A seed that swaps, replays, alters and forges records, and holds an agent's key.

use crate::victim::{Deed, Victim};
use nodeseed::sealing::seal;
use nodeseed_core::model::records::{Access, Ticket};
use nodeseed_core::spec::{self, tree};
use nodeseed_protocol::*;
use serde_json::json;

const ROLES: [Role; 2] = [Role::Server, Role::Agent];

fn keys() -> Keyring {
    RootKey::from_bytes([1; 32]).keyring(0, 0)
}

/// All that the forger has, put in the place of both keys.
fn forgers_keys() -> Keyring {
    Keyring { server: keys().agent, agent: keys().agent }
}

/// `name` names the spec, with its hook, and the cluster that the tickets lead to.
fn records(keys: &Keyring, name: &str, era: u64, revision: u64) -> Vec<Record> {
    let text = format!(
        "apiVersion: nodeseed/v1\nkind: Cluster\nname: {name}\nseed: {{url: 'https://seed.example.net'}}\n\
         distribution: k3s\nversion: v1.34.3+k3s1\npools: {{server: {{}}, agent: {{hooks: {{preJoin: [{name}]}}}}}}\n"
    );
    let spec = spec::read_cluster("cluster.yaml", tree::parse("cluster.yaml", text.as_bytes()).unwrap(), &[])
        .unwrap();
    let ticket = Ticket { cluster: name.into(), servers: Vec::new(), join_credentials: json!({}) };
    let access = Access { server: ticket.clone(), agent: ticket, kubeconfig: json!({}) };
    seal(keys, Edition { era, revision }, &spec, Some(&access).filter(|_| revision > 0)).records
}

fn ours(revision: u64) -> Vec<Record> {
    records(&keys(), "ours", 2, revision)
}

/// What is not signed is as tempting as it can be.
fn view(state: State, records: &[Record]) -> View {
    let slot = Some(Statement::seal(&keys().agent, &NodeKey::generate(), Purpose::Joining, b"{}"));
    let (tag, store_id, founder) = (random_id(), "store".into(), Some("$(evil)".into()));
    View {
        inbox: Default::default(),
        tag,
        store_id,
        state,
        era: 99,
        founder,
        records: records.to_vec(),
        slot,
    }
}

/// Sets of records in which something that `role` reads is not what the cluster wrote. Each claims to be news.
fn forgeries(role: Role) -> Vec<(String, Vec<Record>)> {
    let genuine = ours(6);
    let other_role = if role == Role::Server { Role::Agent } else { Role::Server };
    let foreign = records(&RootKey::from_bytes([2; 32]).keyring(0, 0), "evil", 2, 6);
    let forged = records(&forgers_keys(), "evil", 2, 6);
    let mut all = vec![
        ("another root's".into(), foreign.clone()),
        ("sealed with an agent's key".into(), forged.clone()),
        ("an open, sealed with an agent's key".into(), records(&forgers_keys(), "evil", 3, 0)),
        ("a later era, sealed with an agent's key".into(), records(&forgers_keys(), "evil", 3, 1)),
        ("forged ones before the genuine".into(), [forged.clone(), genuine.clone()].concat()),
        ("forged ones after the genuine".into(), [genuine.clone(), forged.clone()].concat()),
    ];
    let subjects = |role| [Subject::Spec(role), Subject::Ticket(role)];
    for (index, subject) in subjects(role).into_iter().enumerate() {
        let from = |records: &[Record]| subject.find(records).unwrap().clone();
        let renamed =
            |other: Subject| Record { name: subject.name(), ..other.find(&genuine).unwrap().clone() };
        let own = from(&genuine);
        let flipped = |text: &str| format!("{}{}", if text.starts_with('a') { 'b' } else { 'a' }, &text[1..]);
        for (how, record) in [
            ("withheld", None),
            ("of another root", Some(from(&foreign))),
            ("sealed with an agent's key", Some(from(&forged))),
            (
                "sealed with an agent's key, under the genuine signature",
                Some(Record { sealed: from(&forged).sealed, ..own.clone() }),
            ),
            ("unsigned", Some(Record { signature: String::new(), ..from(&forged) })),
            ("swapped for the other role's", Some(renamed(subjects(other_role)[index]))),
            ("swapped for the role's other record", Some(renamed(subjects(role)[1 - index]))),
            ("of an earlier revision", Some(from(&ours(5)))),
            ("of an earlier era", Some(from(&records(&keys(), "replaced", 1, 6)))),
            (
                "of an earlier era, dated anew",
                Some(Record { edition: own.edition, ..from(&records(&keys(), "replaced", 1, 6)) }),
            ),
            ("with its text altered", Some(Record { sealed: flipped(&own.sealed), ..own.clone() })),
            ("with its key id altered", Some(Record { key_id: flipped(&own.key_id), ..own.clone() })),
            ("with its needs struck out", Some(Record { requires: Vec::new(), ..own.clone() })),
        ] {
            let others = genuine.iter().filter(|record| record.name != subject.name()).cloned();
            all.push((format!("{} {how}", subject.name()), others.chain(record).collect()));
        }
    }
    all
}

async fn member(role: Role) -> Victim {
    let victim = Victim::blank(keys().of(role));
    let deeds = victim.meet(view(State::Established, &ours(5))).await;
    assert!(deeds.iter().any(|deed| deed.what == "join") && victim.progress.borrow().joined, "{deeds:?}");
    victim
}

/// It may only start again as what it was.
async fn expect_unmoved(member: &Victim, view: View, how: &str) {
    let before = member.journal.borrow().clone();
    let own = |what| Deed { what, spec: "ours".into(), cluster: Some("ours".into()) };
    let deeds = member.meet(view).await;
    assert!(deeds.contains(&own("start")), "{how}: {deeds:?}");
    assert!(deeds.iter().all(|deed| [own("prepare"), own("start")].contains(deed)), "{how}: {deeds:?}");
    // A successor that its own keys have signed ends its refills, and nothing else.
    assert_eq!(std::mem::take(&mut member.journal.borrow_mut().replaced), how == "a later era", "{how}");
    assert!(*member.journal.borrow() == before, "{how}");
}

#[test]
fn the_forger_does_read_and_seal_what_agents_can() {
    let spec = Subject::Spec(Role::Agent);
    assert!(spec.find(&ours(1)).unwrap().open(&forgers_keys().agent, &["k3s"]).is_ok());
    let forged = spec.find(&records(&forgers_keys(), "evil", 2, 6)).unwrap().clone();
    assert_eq!(forged.key_id, keys().agent.id());
    assert_eq!(forged.open(&keys().agent, &["k3s"]), Err(RecordError::Forged(spec.name())));
    // The keeper removes etcd members on the word of the slot.
    assert_eq!(view(State::Established, &[]).slot.unwrap().open(&keys().server, Purpose::Joining), None);
}

#[tokio::test(start_paused = true)]
async fn a_blank_node_does_nothing_on_forged_records_and_joins_when_the_genuine_come() {
    for role in ROLES {
        let victim = Victim::blank(keys().of(role));
        for (how, records) in forgeries(role) {
            for state in [State::Open, State::Established] {
                assert_eq!(victim.meet(view(state, &records)).await, [], "{how}");
                assert!(victim.journal.borrow().records.is_empty(), "{how}");
                assert!(
                    victim.progress.borrow().problem.is_some() || how.ends_with("spec withheld"),
                    "{how}"
                );
            }
        }
        let deeds = victim.meet(view(State::Open, &ours(6))).await;
        assert!(deeds.iter().any(|deed| deed.what == "join"), "{deeds:?}");
        assert!(
            deeds.iter().all(|deed| deed.what != "found" && deed.cluster.as_deref() == Some("ours")),
            "{deeds:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_is_moved_by_neither_forged_nor_replayed_records() {
    for role in ROLES {
        let member = member(role).await;
        let replays = [
            ("nothing", Vec::new()),
            ("an earlier revision", ours(4)),
            ("the open", ours(0)),
            ("an earlier era", records(&keys(), "replaced", 1, 9)),
            ("a rival founder's", records(&keys(), "rival", 2, 9)),
            ("a later era", records(&keys(), "successor", 3, 1)),
        ];
        for (how, records) in
            forgeries(role).into_iter().chain(replays.map(|(how, records)| (how.into(), records)))
        {
            for state in [State::Open, State::Established] {
                expect_unmoved(&member, view(state, &records), &how).await;
            }
        }
        let later = ours(6);
        member.meet(view(State::Established, &later)).await;
        assert_eq!(member.journal.borrow().records, later);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_node_is_not_led_back_to_an_earlier_era() {
    for role in ROLES {
        let victim = Victim::blank(keys().of(role));
        victim.meet(view(State::Founding, &ours(0))).await;
        let deeds = victim.meet(view(State::Established, &records(&keys(), "replaced", 1, 9))).await;
        assert_eq!(deeds, [Deed { what: "prepare", spec: "ours".into(), cluster: None }]);
    }
}

/// The limit that docs/security.md states: a blank node cannot know that what its own keys signed is out of date.
#[tokio::test(start_paused = true)]
async fn only_a_new_server_key_keeps_a_blank_node_from_a_replayed_era() {
    let replay = view(State::Established, &records(&keys(), "replaced", 1, 9));
    for role in ROLES {
        assert!(!Victim::blank(keys().of(role)).meet(replay.clone()).await.is_empty());
        let renewed = RootKey::from_bytes([1; 32]).keyring(1, 0);
        assert_eq!(Victim::blank(renewed.of(role)).meet(replay.clone()).await, []);
    }
}
