//! What was acknowledged stays, whatever dies or fills up.

use crate::client::Call;
use crate::harness::*;
use crate::postgres::Postgres;
use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGQUIT};
use nodeseed_protocol::Caller::{Agent, Server};
use nodeseed_protocol::*;
use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Default)]
struct Acknowledged {
    revision: AtomicU64,
    nodes: Mutex<BTreeSet<String>>,
}

/// Sends requests down one connection until one fails.
fn keep_writing<T>(
    address: SocketAddr,
    mut next: impl FnMut() -> (String, T),
    acknowledged: impl Fn(T),
) -> Option<()> {
    let mut call = Call::start(address, &pin(), "").ok()?;
    loop {
        let (request, write) = next();
        call.send(&request).ok()?;
        call.next_reply().ok().filter(|reply| reply.status == 200)?;
        acknowledged(write);
    }
}

fn new_status() -> (String, String) {
    let status = status(Role::Agent, &NodeKey::generate());
    (posting(Agent, "/nodes", &status), status.node_id())
}

/// Each round, `crash` strikes while refills and statuses are being written, and `recover` follows.
fn rounds_of_crashes(
    seed: &mut Seed,
    rounds: u64,
    crash: impl Fn(&mut Seed, u64),
    recover: impl Fn(&mut Seed),
) {
    let (done, mut sent, store_id) = (Acknowledged::default(), 0, seed.view(Server).store_id);
    for round in 0..rounds {
        let (address, revision, nodes) =
            (seed.address, done.revision.load(Relaxed), done.nodes.lock().unwrap().len());
        std::thread::scope(|writers| {
            let next_refill = || {
                sent += 1;
                (posting(Server, "/actions", &refill(sent)), sent)
            };
            writers.spawn(|| {
                keep_writing(address, next_refill, |revision| done.revision.store(revision, Relaxed))
            });
            writers.spawn(|| {
                keep_writing(address, new_status, |node| _ = done.nodes.lock().unwrap().insert(node))
            });
            eventually(|| {
                (done.revision.load(Relaxed) > revision && done.nodes.lock().unwrap().len() > nodes)
                    .then_some(())
            });
            // Moves the blow through every part of a write.
            std::thread::sleep(Duration::from_micros(round * 7919 % 20_000));
            crash(seed, round);
        });
        recover(seed);
        let stored = seed.stored().edition.revision;
        assert!((done.revision.load(Relaxed)..=sent).contains(&stored), "round {round} lost a refill");
        let view = eventually(|| {
            let view = Some(seed.get(Server, "").reply()).filter(|reply| reply.status == 200)?.ok::<View>();
            (view.records[0].edition.revision == stored).then_some(view)
        });
        assert_eq!(view.store_id, store_id);
        let listed: BTreeSet<_> = seed.nodes().iter().map(|heard| heard.status.node_id()).collect();
        assert!(done.nodes.lock().unwrap().is_subset(&listed), "round {round} lost a status");
    }
    println!(
        "{rounds} crashes; {sent} refills sent, {} statuses acknowledged",
        done.nodes.lock().unwrap().len()
    );
}

fn kill_the_seed(rounds: u64) {
    rounds_of_crashes(&mut Seed::opened(), rounds, |seed, _| _ = seed.stop(SIGKILL), Seed::start);
}

fn restart_postgres(rounds: u64) {
    let Some(store) = Store::postgres() else { return };
    let crash = |seed: &mut Seed, round| {
        store.server().stop(if round % 3 == 2 { SIGINT } else { SIGQUIT });
        seed.await_readiness(503);
    };
    rounds_of_crashes(&mut store.opened(), rounds, crash, |seed| {
        store.server().start();
        seed.await_readiness(200);
    });
}

#[test]
fn killing_the_seed_under_writes_loses_none() {
    kill_the_seed(10);
}

#[test]
fn restarting_postgres_under_writes_loses_none() {
    restart_postgres(3);
}

mod long {
    #[test]
    #[ignore = "long"]
    fn two_hundred_kills_under_writes_lose_none() {
        super::kill_the_seed(200);
    }

    #[test]
    #[ignore = "long"]
    fn thirty_restarts_of_postgres_under_writes_lose_none() {
        super::restart_postgres(30);
    }
}

const UNSHARE: [&str; 5] = ["unshare", "--map-root-user", "--mount", "sh", "-ec"];

fn may_mount(mut unshare: Command) -> bool {
    let may = unshare
        .args(&UNSHARE[1..])
        .arg("mount -t tmpfs none /mnt")
        .output()
        .is_ok_and(|done| done.status.success());
    if !may {
        skip("it needs unshare and user namespaces");
    }
    may
}

/// `disk` is a small file system with the store, and an empty file `filler`.
fn fill_and_free(seed: &Seed, disk: &str, complaint: &str) {
    seed.act(Server, &refill(1)).ok::<Accepted>();
    let (before, filler) =
        (seed.view(Agent), fs::File::options().write(true).open(format!("{disk}/filler")).unwrap());
    let full = std::io::copy(&mut std::io::repeat(1), &mut &filler).unwrap_err();
    assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);

    let large = Request::Refill { cluster: "one".into(), contents: sealed(&keys(), 1, 2, &[0; 100_000]) };
    let refused = seed.act(Server, &large);
    assert_eq!(
        (refused.refusal(), refused.header("retry-after")),
        ((503, RefusalKind::Unavailable), Some("1"))
    );
    assert!(refused.body.contains(complaint), "{}", refused.body);
    seed.await_readiness(503);
    assert!(seed.events("not-ready")[0]["cause"].as_str().unwrap().contains(complaint), "{}", seed.log());
    assert_eq!(seed.view(Agent), before, "nodes still get their tickets");

    filler.set_len(0).unwrap();
    seed.await_readiness(200);
    seed.act(Server, &large).ok::<Accepted>();
    assert_eq!(seed.view(Agent).records[0].edition.revision, 2);
}

#[test]
fn a_full_disk_is_named_and_the_seed_recovers_when_there_is_room() {
    if !may_mount(Command::new("unshare")) {
        return;
    }
    let mut seed = Seed::configured(seed_yaml());
    let data = seed.data().display().to_string();
    let script = r#"mkdir "$0"; mount -t tmpfs -o size=4m none "$0"; touch "$0/filler"; exec "$@""#;
    seed.wrapper = UNSHARE.into_iter().chain([script, &data]).map(String::from).collect();
    seed.start();
    fill_and_free(&seed, &format!("/proc/{}/root{data}", seed.pid()), "disk is full");
}

#[test]
fn so_is_a_full_disk_under_postgres() {
    let Some(postgres) = Postgres::create("127.0.0.1") else { return skip("it needs PostgreSQL") };
    if !may_mount(postgres.as_owner("unshare")) {
        return;
    }
    // The second namespace makes it an ordinary user again.
    let script = "mkdir small; mount -t tmpfs -o size=4m none small; touch small/filler; exec unshare --map-user=1 postgres -D data";
    postgres.start_as(postgres.as_owner("unshare").args(&UNSHARE[1..]).arg(script));
    let small = postgres.home.path().join("small").display().to_string();
    postgres.sql(&format!("CREATE TABLESPACE small LOCATION '{small}'"));
    postgres.sql("ALTER ROLE seed SET default_tablespace = small");
    let pid = postgres.pid();
    let seed = Store::Postgres(postgres.into()).opened();
    fill_and_free(&seed, &format!("/proc/{pid}/root{small}"), "No space left on device");
}
