use crate::harness::*;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nodeseed_protocol::Caller::{Admin, Server};
use nodeseed_protocol::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

on_both_stores!(a_kill_loses_nothing_that_was_acknowledged,);

#[track_caller]
fn kill_and_expect_the_same(seed: &mut Seed) {
    let before = seed.view(Server);
    seed.stop(SIGKILL);
    seed.start();
    assert_eq!(seed.view(Server), before);
}

fn a_kill_loses_nothing_that_was_acknowledged(store: &Store) {
    let mut seed = store.opened();
    kill_and_expect_the_same(&mut seed);
    let claim_id = seed.claimed();
    kill_and_expect_the_same(&mut seed);
    seed.act(Server, &publish(&claim_id)).ok::<Accepted>();
    kill_and_expect_the_same(&mut seed);
    for revision in 2..12 {
        seed.act(Server, &refill(revision)).ok::<Accepted>();
        seed.stop(SIGKILL);
        seed.start();
        assert_eq!(seed.view(Server).records[0].edition.revision, revision);
    }
    seed.act(Server, &publish(&claim_id)).ok::<Accepted>();
}

#[test]
fn callers_that_hang_up_leave_memory_and_disk_alike() {
    let seed = Seed::opened();
    // While the database is busy, requests queue and their callers leave.
    let database = seed.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let calls: Vec<_> = (1..10).map(|revision| seed.post(Server, "/actions", &refill(revision))).collect();
    seed.view(Server);
    drop(calls);
    seed.view(Server);
    database.execute_batch("ROLLBACK").unwrap();
    // This waits in the same lane.
    seed.act(Server, &claim("late")).refusal();
    eventually(|| (seed.view(Server).records == seed.stored().records).then_some(()));
}

#[test]
fn a_write_that_fails_is_neither_acknowledged_nor_shown() {
    let seed = Seed::opened();
    let fault = "CREATE TRIGGER fault BEFORE INSERT ON clusters BEGIN SELECT raise(ABORT, 'no room'); END";
    seed.database().execute_batch(fault).unwrap();
    assert_eq!(seed.act(Server, &claim("a")).refusal(), (503, RefusalKind::Unavailable));
    assert_eq!(seed.view(Server).state, State::Open);
    seed.database().execute_batch("DROP TRIGGER fault").unwrap();
    seed.act(Server, &claim("b")).ok::<Accepted>();
}

#[test]
fn an_emptied_store_is_closed_and_has_a_new_id() {
    let ways: [fn(&Seed); 2] = [
        |seed| fs::remove_dir_all(seed.data()).unwrap(),
        |seed| fs::remove_file(seed.data().join("seed.db")).unwrap(),
    ];
    for empty in ways {
        let mut seed = Seed::opened();
        let (claim_id, old) = (seed.claimed(), seed.view(Admin).store_id);
        seed.stop(SIGKILL);
        empty(&seed);
        seed.start();
        let view = seed.view(Admin);
        assert_eq!((view.state, view.records.len()), (State::Closed, 0));
        assert_ne!(view.store_id, old);
        let refusal: Refusal = serde_json::from_str(&seed.act(Server, &publish(&claim_id)).body).unwrap();
        assert_eq!(refusal.store_id, Some(view.store_id));
        let reopen = Request::Open { store_id: old, contents: contents(1, 0), replace: false };
        assert_eq!(seed.act(Admin, &reopen).refusal(), (409, RefusalKind::OtherStore));
        seed.act(Server, &refill(1)).ok::<Accepted>();
        assert_eq!(seed.view(Admin).state, State::Established);
    }
}

#[test]
fn a_newer_or_damaged_store_stops_the_seed_and_is_left_alone() {
    type Damage = fn(&Seed);
    let cases: [(Damage, &str); 5] = [
        (|seed| seed.database().execute_batch("PRAGMA user_version = 5").unwrap(), "has format 5"),
        (|seed| seed.database().execute_batch("UPDATE clusters SET state = '{}'").unwrap(), "unreadable"),
        (|seed| seed.database().execute_batch("DELETE FROM store").unwrap(), "unreadable"),
        (|seed| fs::write(seed.data().join("seed.db"), "").unwrap(), "unreadable"),
        (|seed| fs::write(seed.data().join("seed.db"), [b'x'; 8192]).unwrap(), "unreadable"),
    ];
    for (damage, expected) in cases {
        let mut seed = Seed::opened();
        seed.stop(SIGTERM);
        damage(&seed);
        let before = fs::read(seed.data().join("seed.db")).unwrap();
        let (code, said) = seed.run(&[]);
        assert!(code == 1 && said.contains(expected), "{code}: {said}");
        assert!(fs::read(seed.data().join("seed.db")).unwrap() == before);
    }
}

#[test]
fn a_store_of_format_1_is_migrated_whole_or_not_at_all() {
    let mut seed = Seed::configured(seed_yaml());
    fs::create_dir(seed.data()).unwrap();
    let database = seed.database();
    database.execute_batch(include_str!("format-1.sql")).unwrap();
    let (records, old) = (contents(1, 4).records, status(Role::Agent, &NodeKey::generate()));
    let state = serde_json::json!({
        "phase": {"state": "established", "cluster": "one"}, "edition": {"era": 1, "revision": 4}, "records": records,
    });
    database.execute("INSERT INTO clusters VALUES (?, ?)", [root().id(), state.to_string()]).unwrap();
    let row = [root().id(), old.node_id(), serde_json::to_string(&old).unwrap()];
    database.execute("INSERT INTO nodes VALUES (?, ?, 'agent', unixepoch() * 1000, ?)", row.clone()).unwrap();

    // A late statement of the migration fails.
    database.execute_batch("CREATE TABLE ballast (x)").unwrap();
    let (code, said) = seed.run(&[]);
    assert!(code == 1 && said.contains("from format 1 to 4; it is as it was"), "{said}");
    database.execute_batch("DROP TABLE ballast").unwrap();

    seed.start();
    let view = seed.view(Server);
    assert_eq!((view.store_id.as_str(), view.state, view.records), ("first", State::Established, records));
    assert_eq!(seed.nodes()[0].status, old);
    assert_eq!(seed.sql("SELECT bytes || '' FROM nodes"), row[2].len().to_string());
    seed.act(Server, &refill(5)).ok::<Accepted>();
    kill_and_expect_the_same(&mut seed);
}

#[test]
fn a_store_serves_one_process() {
    let first = Seed::opened();
    let (code, said) = Seed::configured(seed_yaml()).run(&["--data-dir", first.data().to_str().unwrap()]);
    assert!(code == 1 && said.contains("another nodeseed-server is using"), "{code}: {said}");
    first.claimed();
}

#[test]
fn the_store_is_private_and_neither_it_nor_the_log_holds_a_secret() {
    let mut seed = Seed::opened();
    let claim_id = seed.claimed();
    seed.act(Server, &publish(&claim_id)).ok::<Accepted>();
    seed.act(Server, &refill(2)).ok::<Accepted>();
    seed.act(Server, &claim("late\nopen forged")).refusal();
    seed.report(Server, &status(Role::Server, &NodeKey::generate())).ok::<serde_json::Value>();
    seed.view(Caller::Agent);
    seed.stop(SIGKILL);

    let log = seed.log();
    let told = |line: &serde_json::Value| {
        ["action", "outcome", "caller", "cluster", "address"]
            .map(|field| line[field].as_str().unwrap())
            .join(" ")
    };
    let audit = [
        "open accepted admin",
        "claim accepted server",
        "publish accepted server",
        "refill accepted server",
        "claim refused server",
    ];
    assert_eq!(
        seed.events("audit").iter().map(told).collect::<Vec<_>>(),
        audit.map(|line| format!("{line} demo 127.0.0.1"))
    );
    assert!(!log.contains(&claim_id));

    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(seed.data()), 0o700);
    let mut written = log;
    for file in fs::read_dir(seed.data()).unwrap().map(|entry| entry.unwrap().path()) {
        written += &String::from_utf8_lossy(&fs::read(&file).unwrap());
        assert_eq!(mode(file), 0o600);
    }
    assert!(written.contains("server/ticket"), "the search reaches the records");
    for secret in [bearer(Admin), bearer(Server), bearer(Caller::Agent), key_line(), SECRET.into()] {
        assert!(!written.contains(&secret), "{secret}");
    }
}
