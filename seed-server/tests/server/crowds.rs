//! Very many callers, good and bad.

use crate::client::{Call, raise_file_limit};
use crate::harness::*;
use crate::siege::{Siege, Target};
use nix::sys::signal::Signal;
use nodeseed_protocol::Caller::{Agent, Server};
use nodeseed_protocol::*;
use std::time::{Duration, Instant};

#[test]
fn a_siege_neither_stops_the_seed_in_256_mib_nor_keeps_a_ticket_from_a_waiter() {
    let mut seed = Seed::configured(seed_yaml());
    // Stacks count as data, so the number of threads must not depend on the machine.
    seed.wrapper = ["env", "TOKIO_WORKER_THREADS=2", "prlimit", "--data=268435456"].map(String::from).into();
    seed.start();
    seed.open(1).ok::<Accepted>();
    let target =
        Target { address: seed.address, pin: pin(), root_id: root().id(), agent_bearer: bearer(Agent) };
    let mut early = seed.wait(Agent, &seed.view(Agent));
    seed.await_metric("waiters", 1);
    let siege = Siege::lay(target);

    // From the attackers' own address, so it may have to try again, as a node does.
    let ask =
        |request: String| eventually(|| Call::start(seed.address, &pin(), &request).ok()?.next_reply().ok());
    let claim_id = ask(posting(Server, "/actions", &claim("a"))).ok::<Accepted>().claim_id.unwrap();
    ask(posting(Server, "/actions", &publish(&claim_id))).ok::<Accepted>();
    assert_eq!(early.next_reply().unwrap().status, 200, "a waiter keeps its connection");
    let view: View = ask(request("GET", &path(""), &bearer(Agent), "")).ok();
    assert!(Subject::Ticket(Role::Agent).find(&view.records).is_some());
    drop(siege);

    let crowded_out = seed.metric(r#"connections_cut_total{reason="crowded"}"#);
    println!("{crowded_out} connections crowded out; at most {} KiB resident", seed.peak_kib());
    assert!(crowded_out > 0);
    assert!(seed.stop(Signal::SIGTERM).success());
}

/// All from one address, as behind NAT. The figures are for the reader, and are not asserted.
fn a_fleet_waits_and_is_woken(store: &Store, nodes: usize) {
    raise_file_limit();
    let mut seed = store.opened();
    let (claim_id, idle_kib) = (seed.claimed(), seed.peak_kib());
    let poll = |view: &View| request("GET", &path(&format!("?seen={}", view.tag)), &bearer(Agent), "");
    let (mut waiters, pin) = (Vec::<Call>::new(), pin());
    let (mut first_poll, mut polled) = (poll(&seed.view(Agent)), Instant::now());
    while waiters.len() < nodes {
        // On a busy machine the first polls would end before the last begin.
        if polled.elapsed() > Duration::from_secs(30) {
            seed.open(1).ok::<Accepted>();
            (first_poll, polled) = (poll(&seed.view(Agent)), Instant::now());
            waiters
                .iter_mut()
                .for_each(|waiter| waiter.next_reply().and_then(|_| waiter.send(&first_poll)).unwrap());
        }
        waiters.push(Call::start(seed.address, &pin, &first_poll).unwrap());
    }
    seed.await_metric("waiters", nodes);

    let contents = sealed(&keys(), 1, 1, &[b'x'; 3000]);
    let began = Instant::now();
    let publisher = seed.post(
        Server,
        "/actions",
        &Request::Publish { claim_id, era: 1, cluster: "one".into(), contents },
    );
    let replies: Vec<_> = waiters.iter_mut().map(|waiter| waiter.next_reply().unwrap()).collect();
    println!(
        "{nodes} waiters woken in {:?}; {idle_kib} KiB idle, {} KiB at most",
        began.elapsed(),
        seed.peak_kib()
    );
    publisher.reply().ok::<Accepted>();
    let view: View = replies[0].ok();
    assert!(view.state == State::Established && replies.iter().all(|reply| reply.body == replies[0].body));

    let second_poll = poll(&view);
    waiters.iter_mut().for_each(|waiter| waiter.send(&second_poll).unwrap());
    seed.await_metric("waiters", nodes);
    assert!(seed.stop(Signal::SIGTERM).success());
    let mut pauses: Vec<usize> = waiters
        .into_iter()
        .map(|waiter| waiter.reply().header("retry-after").unwrap().parse().unwrap())
        .collect();
    pauses.sort_unstable();
    assert!(pauses.into_iter().eq((0..nodes).map(|node| node / 1000)), "a thousand return each second");
}

#[test]
fn eleven_hundred_waiters_are_woken_and_sent_away_in_turns() {
    a_fleet_waits_and_is_woken(&Store::Sqlite, 1100);
}

mod long {
    use super::*;

    #[test]
    #[ignore = "long"]
    fn five_thousand_waiters_are_woken_and_sent_away_in_turns() {
        for store in [Store::Sqlite].into_iter().chain(Store::postgres()) {
            a_fleet_waits_and_is_woken(&store, 5000);
        }
    }
}
