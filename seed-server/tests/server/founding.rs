use crate::harness::*;
use nix::sys::signal::Signal;
use nodeseed_protocol::Caller::{Admin, Agent, Server};
use nodeseed_protocol::*;
use std::io::Write;

on_both_stores!(
    a_publish_wakes_every_waiter_with_its_ticket,
    a_lease_that_runs_out_wakes_waiters,
    simultaneous_claims_give_one_founder,
    a_stop_releases_waiters,
);

fn a_publish_wakes_every_waiter_with_its_ticket(store: &Store) {
    let seed = store.opened();
    let claim_id = seed.claimed();
    let waiters = [(Agent, Role::Agent), (Agent, Role::Agent), (Server, Role::Server), (Admin, Role::Server)]
        .map(|(caller, role)| (role, seed.wait(caller, &seed.view(caller))));
    seed.act(Server, &publish(&claim_id)).ok::<Accepted>();
    for (role, waiter) in waiters {
        let view: View = waiter.reply().ok();
        assert_eq!(view.state, State::Established);
        let ticket = Subject::Ticket(role).find(&view.records).unwrap();
        assert_eq!(ticket.open(keys().of(role), &[]).unwrap(), SECRET.as_bytes());
    }
}

fn a_lease_that_runs_out_wakes_waiters(store: &Store) {
    let seed = store.running(&seed_yaml().replace("leaseSeconds: 3600", "leaseSeconds: 1"));
    seed.open(1).ok::<Accepted>();
    // On a busy machine the lease may be over before it is seen.
    let (claim_id, founding) =
        eventually(|| Some((seed.claimed(), seed.view(Server))).filter(|(_, view)| view.founder.is_some()));
    let view: View = seed.wait(Server, &founding).reply().ok();
    assert_eq!((view.state, view.founder), (State::Open, None));
    assert_eq!(seed.act(Server, &publish(&claim_id)).refusal(), (409, RefusalKind::ClaimLost));
    assert!(matches!(seed.stored().phase, Phase::Open { .. }), "a refusal stores the expiry too");
}

#[test]
fn a_poll_answers_at_once_for_another_tag_and_at_its_deadline_for_the_same() {
    let seed = Seed::opened();
    let view = seed.view(Agent);
    assert_eq!(seed.get(Agent, "?seen=older&wait=55").reply().ok::<View>(), view);
    assert_eq!(seed.get(Agent, &format!("?seen={}&wait=1", view.tag)).reply().ok::<View>(), view);
}

#[test]
fn agents_sleep_through_what_they_cannot_see() {
    let seed = Seed::opened();
    seed.act(Server, &refill(1)).ok::<Accepted>();
    let [agent, server] = [Agent, Server].map(|caller| seed.wait(caller, &seed.view(caller)));
    let holder = Statement::seal(&keys().server, &NodeKey::generate(), Purpose::Joining, b"");
    seed.act(Server, &Request::TakeSlot { holder: holder.clone() }).ok::<Accepted>();
    assert_eq!(server.reply().ok::<View>().slot, Some(holder));
    seed.act(Server, &refill(2)).ok::<Accepted>();
    assert_eq!(agent.reply().ok::<View>().records[0].edition.revision, 2);
}

fn simultaneous_claims_give_one_founder(store: &Store) {
    let seed = store.opened();
    // Every request is held one byte short, then all are let go together.
    let mut calls: Vec<_> = (0..100)
        .map(|node| {
            let body = serde_json::to_string(&claim(&node.to_string())).unwrap();
            let length = format!("Content-Length: {}", body.len() + 1);
            seed.send(&(head("POST", &path("/actions"), &bearer(Server), &length) + &body))
        })
        .collect();
    calls.iter_mut().for_each(|call| call.0.write_all(b"\n").unwrap());
    let (granted, refused): (Vec<_>, Vec<_>) =
        calls.into_iter().map(|call| call.reply()).enumerate().partition(|(_, reply)| reply.status == 200);
    assert_eq!(granted.len(), 1);
    assert!(refused.iter().all(|(_, reply)| reply.refusal() == (409, RefusalKind::NotOpen)));
    assert_eq!(seed.view(Agent).founder, Some(granted[0].0.to_string()));
}

fn a_stop_releases_waiters(store: &Store) {
    let mut seed = store.opened();
    let view = seed.view(Agent);
    let waiter = seed.wait(Agent, &view);
    seed.await_metric("waiters", 1);
    assert!(seed.stop(Signal::SIGTERM).success());
    let reply = waiter.reply();
    assert_eq!((reply.ok::<View>(), reply.header("retry-after")), (view, Some("0")));
}
