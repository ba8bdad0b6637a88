//! The seed's side of the rules of founding.

use crate::seed::{LEASE, Seed, contents, joining};
use crate::{foreign_keys, keys, root};
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::RefusalKind::*;
use nodeseed_protocol::*;

const DAY: u64 = 24 * 60 * 60 * 1000;

#[test]
fn a_new_store_is_closed_to_claims_and_publishes() {
    let mut seed = Seed::default();
    assert_eq!(seed.state(), State::Closed);
    assert_eq!(seed.claim("a", "first", 0), Err(NotOpen));
    assert_eq!(seed.publish("claim-1"), Err(ClaimLost));
    assert_eq!(seed.cluster, Cluster::default());
}

#[test]
fn only_the_operator_opens_and_only_servers_do_the_rest() {
    let (mut seed, claim_id) = Seed::founding();
    let (before, node) = (seed.cluster.clone(), NodeKey::generate());
    let cluster = String::from("one");
    for (entitled, request) in [
        (Admin, Request::Open { store_id: "store".into(), contents: contents(2, 0), replace: true }),
        (Admin, Request::Close { era: 1 }),
        (Server, Request::Claim { node: "a".into(), attempt: "first".into(), era: 1 }),
        (Server, Request::Renew { claim_id: claim_id.clone(), pin: true }),
        (Server, Request::Release { claim_id: claim_id.clone() }),
        (Server, Request::Publish { claim_id, era: 1, cluster: cluster.clone(), contents: contents(1, 1) }),
        (Server, Request::Refill { cluster, contents: contents(1, 1) }),
        (Server, Request::TakeSlot { holder: joining(&node) }),
        (Server, Request::FreeSlot { node: node.node_id() }),
    ] {
        assert!(seed.clone().ask(entitled, request.clone()).is_ok());
        for caller in [Admin, Server, Agent].into_iter().filter(|&caller| caller != entitled) {
            assert_eq!(seed.ask(caller, request.clone()), Err(Forbidden));
            assert_eq!(seed.cluster, before);
        }
    }
}

#[test]
fn an_open_is_for_one_store() {
    let mut seed = Seed::default();
    let request = Request::Open { store_id: "lost".into(), contents: contents(1, 0), replace: true };
    assert_eq!(seed.ask(Admin, request), Err(OtherStore));
    assert_eq!(seed.state(), State::Closed);
}

#[test]
fn an_unused_open_lapses_after_a_day() {
    let mut seed = Seed::opened();
    assert_eq!(seed.cluster.next_expiry_ms(0), Some(DAY));
    seed.now = DAY - 1;
    assert_eq!(seed.state(), State::Open);
    seed.now = DAY;
    assert_eq!(seed.claim("a", "first", 1), Err(NotOpen));
    assert_eq!(seed.cluster.next_expiry_ms(DAY), None);
    seed.open(1, false).unwrap();
    assert_eq!(seed.state(), State::Open);
}

#[test]
fn opening_again_disturbs_neither_a_founder_nor_a_cluster() {
    let (mut seed, claim_id) = Seed::founding();
    seed.open(1, false).unwrap();
    seed.publish(&claim_id).unwrap();
    let established = seed.cluster.clone();
    for replace in [false, true] {
        seed.open(1, replace).unwrap();
        assert_eq!(seed.cluster, established);
    }
}

#[test]
fn only_a_replacing_open_ends_an_era_and_then_nothing_of_it_counts() {
    for (mut seed, claim_id) in [Seed::founding(), Seed::established()] {
        assert_eq!(seed.open(2, false), Err(OtherCluster));
        seed.open(2, true).unwrap();
        assert_eq!(seed.open(1, true), Err(Outdated));
        assert_eq!(seed.claim("a", "first", 1), Err(Outdated));
        assert_eq!(seed.refill("one", contents(1, 9)), Err(Outdated));
        // `ClaimLost` would tell a founder that it may wipe.
        assert_eq!(seed.publish(&claim_id), Err(Outdated));
        assert_eq!((seed.state(), seed.view(Agent).era), (State::Open, 2));
    }
}

#[test]
fn one_claim_is_granted_and_only_its_repeat_gets_it_again() {
    let (mut seed, claim_id) = Seed::founding();
    assert_eq!(seed.claim("b", "first", 1), Err(NotOpen));
    assert_eq!(seed.claim("a", "second", 1), Err(NotOpen));
    assert_eq!(seed.claim("a", "first", 1), Ok(Some(claim_id.clone())));
    assert_eq!(seed.view(Agent).founder.as_deref(), Some("a"));
    assert!(!serde_json::to_string(&seed.view(Admin)).unwrap().contains(&claim_id));
}

#[test]
fn a_lease_lasts_while_it_is_renewed() {
    let (mut seed, claim_id) = Seed::founding();
    seed.now = LEASE - 1;
    assert_eq!(seed.renew("guess", false), Err(ClaimLost));
    seed.renew(&claim_id, false).unwrap();
    assert_eq!(seed.cluster.next_expiry_ms(seed.now), Some(2 * LEASE - 1));
    seed.now = 2 * LEASE - 2;
    assert_eq!(seed.state(), State::Founding);
    seed.now += 1;
    assert_eq!(seed.renew(&claim_id, false), Err(ClaimLost));
    assert_ne!(seed.claim("a", "first", 1).unwrap(), Some(claim_id.clone()));
    assert_eq!(seed.publish(&claim_id), Err(ClaimLost));
}

#[test]
fn a_lost_claim_stays_lost_when_the_clock_goes_back() {
    let (mut seed, claim_id) = Seed::founding();
    for now in [LEASE, 0] {
        seed.now = now;
        assert_eq!(seed.publish(&claim_id), Err(ClaimLost));
    }
}

#[test]
fn only_the_holder_releases_a_claim() {
    let (mut seed, claim_id) = Seed::founding();
    seed.release("guess").unwrap();
    assert_eq!(seed.state(), State::Founding);
    seed.release(&claim_id).unwrap();
    assert_eq!(seed.publish(&claim_id), Err(ClaimLost));
    assert!(seed.claim("b", "first", 1).is_ok());
}

#[test]
fn a_pinned_claim_passes_on_by_neither_expiry_nor_release() {
    let (mut seed, claim_id) = Seed::founding();
    seed.renew(&claim_id, true).unwrap();
    seed.renew(&claim_id, false).unwrap();
    seed.release(&claim_id).unwrap();
    assert_eq!(seed.cluster.next_expiry_ms(0), None);
    seed.now = 9 * DAY;
    assert_eq!(seed.claim("b", "first", 1), Err(NotOpen));
    assert_eq!(seed.publish(&claim_id), Ok(None));
}

#[test]
fn repeating_a_publish_succeeds_for_ever_and_changes_nothing() {
    let (mut seed, claim_id) = Seed::established();
    seed.refill("one", contents(1, 5)).unwrap();
    let before = seed.cluster.clone();
    seed.now = 999 * DAY;
    assert_eq!(seed.publish(&claim_id), Ok(None));
    assert_eq!(seed.publish("other"), Err(ClaimLost));
    assert_eq!(seed.release(&claim_id), Ok(None));
    assert_eq!(seed.claim("b", "first", 1), Err(NotOpen));
    assert_eq!(seed.cluster, before);
}

#[test]
fn a_refill_establishes_from_any_state_and_evicts_a_claim() {
    let (founding, claim_id) = Seed::founding();
    for mut seed in [Seed::default(), Seed::opened(), founding] {
        let contents = contents(1, 7);
        seed.refill("one", contents.clone()).unwrap();
        assert_eq!(seed.publish(&claim_id), Err(ClaimLost));
        assert_eq!((seed.state(), seed.cluster.records), (State::Established, contents.records));
    }
}

#[test]
fn an_established_seed_takes_only_its_own_clusters_later_records() {
    let (mut seed, _) = Seed::established();
    seed.refill("one", contents(1, 3)).unwrap();
    assert_eq!(seed.refill("one", contents(1, 2)), Err(Outdated));
    assert_eq!(seed.refill("two", contents(1, 4)), Err(OtherCluster));
    assert_eq!(seed.refill("one", contents(1, 3)), Ok(None));
    assert_eq!(seed.refill("two", contents(2, 1)), Ok(None));
}

#[test]
fn unsound_records_are_refused() {
    let (mut seed, claim_id) = Seed::founding();
    let (before, sound) = (seed.cluster.clone(), contents(1, 1));
    let first = sound.records[0].clone();
    let foreign = Record::seal(&foreign_keys(), Subject::Kubeconfig, first.edition, &[], b"");
    for (records, expected) in [
        (vec![], Malformed),
        (vec![first.clone(), foreign], Malformed),
        ([sound.records.clone(), contents(1, 2).records].concat(), Malformed),
        (contents(1, 0).records, Malformed),
        (vec![first; MOST_RECORDS + 1], TooLarge),
    ] {
        let contents = Contents { records, ..sound.clone() };
        assert_eq!(seed.refill("one", contents.clone()), Err(expected));
        let publish =
            Request::Publish { claim_id: claim_id.clone(), era: 1, cluster: "one".into(), contents };
        assert_eq!(seed.ask(Server, publish), Err(expected));
    }
    let open = Request::Open { store_id: "store".into(), contents: sound, replace: false };
    assert_eq!(seed.ask(Admin, open), Err(Malformed));
    assert_eq!(seed.cluster, before);
}

#[test]
fn the_slot_holds_one_server_until_it_is_freed_or_runs_out() {
    let (mut seed, _) = Seed::established();
    let (first, second) = (NodeKey::generate(), NodeKey::generate());
    assert_eq!(seed.take_slot(Statement::seal(&keys().server, &first, Purpose::Status, b"")), Err(Malformed));
    seed.take_slot(joining(&first)).unwrap();
    seed.now = 5;
    seed.take_slot(joining(&first)).unwrap();
    assert_eq!(seed.cluster.next_expiry_ms(5), Some(LEASE + 5));
    seed.ask(Server, Request::FreeSlot { node: second.node_id() }).unwrap();
    assert_eq!(seed.take_slot(joining(&second)), Err(SlotTaken));
    seed.ask(Server, Request::FreeSlot { node: first.node_id() }).unwrap();
    seed.take_slot(joining(&second)).unwrap();
    seed.now += LEASE;
    assert_eq!(seed.take_slot(joining(&first)), Ok(None));
}

#[test]
fn a_tag_changes_exactly_when_the_callers_view_does() {
    let (mut seed, claim_id) = Seed::founding();
    let mut changes = |step: &dyn Fn(&mut Seed)| {
        let before = [Server, Agent].map(|caller| (caller, seed.view(caller).tag));
        step(&mut seed);
        before.map(|(caller, tag)| seed.view(caller).tag != tag)
    };
    assert_eq!(changes(&|seed| drop(seed.renew(&claim_id, false))), [false, false]);
    assert_eq!(changes(&|seed| drop(seed.publish(&claim_id))), [true, true]);
    assert_eq!(changes(&|seed| drop(seed.refill("one", contents(1, 1)))), [true, true]);
    assert_eq!(changes(&|seed| drop(seed.take_slot(joining(&NodeKey::generate())))), [true, false]);
    assert_eq!(changes(&|seed| seed.now += LEASE), [true, false]);
    assert_ne!(seed.cluster.view(Agent, "other store", seed.now).tag, seed.view(Agent).tag);
}

#[test]
fn agents_see_only_their_own_records() {
    let (seed, _) = Seed::established();
    let names = |caller| seed.view(caller).records.into_iter().map(|record| record.name).collect::<Vec<_>>();
    assert_eq!(names(Agent), ["agent/ticket"]);
    assert_eq!(names(Server), ["server/ticket", "agent/ticket"]);
}

fn rotated(revision: u64) -> Contents {
    let keys = root().keyring(1, 3);
    let record = Record::seal(&keys, Subject::Ticket(Role::Agent), Edition { era: 1, revision }, &[], b"");
    Contents { records: vec![record], agent_bearer_hash: keys.agent.bearer_hash() }
}

#[test]
fn neither_a_stale_open_nor_a_stale_refill_brings_back_a_replaced_agent_key() {
    let (mut seed, claim_id) = Seed::established();
    seed.refill("one", rotated(2)).unwrap();
    seed.open(1, false).unwrap();
    seed.open(1, true).unwrap();
    seed.publish(&claim_id).unwrap();
    assert_eq!(seed.refill("one", contents(1, 1)), Err(Outdated));
    assert_eq!(seed.cluster.agent_bearer_hash, Some(rotated(2).agent_bearer_hash));
}

#[test]
fn the_agents_hash_must_be_the_one_that_was_signed() {
    let (mut seed, _) = Seed::established();
    let Contents { records, .. } = contents(1, 2);
    for hash in [sha256_hex("the sender's own"), keys().server.bearer_hash()] {
        for records in [records.clone(), records[..1].to_vec()] {
            assert_eq!(
                seed.refill("one", Contents { records, agent_bearer_hash: hash.clone() }),
                Err(Malformed)
            );
        }
    }
    let first_release: Cluster = serde_json::from_str(include_str!("v1/cluster.json")).unwrap();
    assert_eq!(seed.refill("one", Contents { records: first_release.records, ..contents(1, 1) }), Ok(None));
}

#[test]
fn a_server_opens_only_the_next_era_and_only_after_the_records_that_it_saw() {
    let order = |after, era| Request::Restore { store_id: "store".into(), after, contents: contents(era, 0) };
    let (mut seed, _) = Seed::established();
    let seen = seed.cluster.edition;
    assert_eq!(Seed::default().ask(Server, order(Edition::default(), 1)), Err(Outdated));
    assert_eq!(Seed::opened().ask(Server, order(Edition { revision: 0, ..seen }, 2)), Err(Outdated));
    assert_eq!(seed.ask(Agent, order(seen, 2)), Err(Forbidden));
    assert_eq!(seed.ask(Server, order(Edition { revision: 9, ..seen }, 2)), Err(Outdated));
    assert_eq!(seed.ask(Server, order(seen, 3)), Err(Malformed));
    assert!(seed.ask(Server, order(seen, 2)).is_ok());
    assert_eq!((seed.state(), seed.cluster.edition.era), (State::Open, 2));
    assert_eq!(seed.ask(Server, order(seen, 2)), Err(Outdated));
}
