//! A store that is a copy, or has gone back, never allows founding.

use crate::harness::*;
use crate::postgres::Postgres;
use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use nodeseed_protocol::Caller::{Admin, Server};
use nodeseed_protocol::RefusalKind::{ClaimLost, NotOpen, OtherCluster, OtherStore, Unavailable};
use nodeseed_protocol::*;
use std::fs;
use std::process::Command;

on_both_stores!(a_lapse_that_was_shown_holds_when_the_clock_goes_back, the_admin_can_close_an_era);

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn sh(seed: &Seed, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&seed.home);
    succeed(shell.args(["-ec", script]))
}

/// Returns the claim and the store's id.
fn found(seed: &Seed) -> (String, String) {
    let claim_id = seed.claimed();
    (claim_id.clone(), seed.act(Server, &publish(&claim_id)).ok::<Accepted>().store_id)
}

#[track_caller]
fn expect_closed(seed: &Seed, (claim_id, store_id): (String, String)) {
    assert_eq!(seed.act(Server, &claim("second")).refusal(), (409, NotOpen));
    eventually(|| (seed.view(Admin).state == State::Closed).then_some(()));
    // Under the old id, this refusal would make the founder wipe its cluster.
    let refusal: Refusal = serde_json::from_str(&seed.act(Server, &publish(&claim_id)).body).unwrap();
    assert!(refusal.kind == ClaimLost && refusal.store_id.as_ref() != Some(&store_id), "{refusal:?}");
    let as_before = Request::Open { store_id, contents: contents(1, 0), replace: false };
    assert_eq!(seed.act(Admin, &as_before).refusal(), (409, OtherStore));
    assert_eq!(seed.open(1).refusal(), (409, OtherCluster), "a checkout that remembers nothing");
    assert_eq!(seed.events("store-closed").len(), 1);
    seed.act(Server, &refill(2)).ok::<Accepted>();
    assert_eq!(seed.view(Admin).state, State::Established);
}

#[test]
fn a_store_that_loses_the_end_of_its_log_is_closed() {
    let mut seed = Seed::opened();
    let log = fs::File::options().write(true).open(seed.data().join("seed.db-wal")).unwrap();
    let length_when_open = log.metadata().unwrap().len();
    let founded = found(&seed);
    seed.stop(SIGKILL);
    log.set_len(length_when_open).unwrap();
    seed.start();
    expect_closed(&seed, founded);
}

#[test]
fn a_backup_is_closed_however_it_is_put_back() {
    for (take, put_back) in [
        ("cp -a seed-data backup", "rm -r seed-data; mv backup seed-data"),
        ("cp -a seed-data backup", "rm seed-data/seed.db-wal; cp -a backup/. seed-data"),
        ("tar cf backup seed-data", "rm seed-data/seed.db-wal; tar xf backup"),
        ("cp seed-data/seed.db backup", "rm -f seed-data/seed.db-wal; cp backup seed-data/seed.db"),
        (
            "cp -al seed-data backup; cp --remove-destination seed-data/seed.db backup",
            "mv seed-data old; mv backup seed-data",
        ),
        (":", "rm seed-data/seed.db-wal"),
    ] {
        println!("{take}, then {put_back}");
        let mut seed = Seed::opened();
        seed.stop(SIGTERM);
        sh(&seed, take);
        seed.start();
        let founded = found(&seed);
        seed.stop(SIGKILL);
        sh(&seed, put_back);
        seed.start();
        expect_closed(&seed, founded);
    }
}

#[test]
fn a_copy_is_closed_until_it_is_replaced_and_the_original_goes_on() {
    let mut original = Seed::opened();
    let mut copy = Seed::configured(seed_yaml());
    succeed(Command::new("cp").arg("-a").arg(original.data()).arg(copy.data()));
    for signal in [SIGKILL, SIGTERM] {
        copy.start();
        assert_eq!(copy.act(Server, &claim("second")).refusal(), (409, NotOpen));
        copy.stop(signal);
    }
    copy.start();
    copy.open(2).ok::<Accepted>();
    copy.act(Server, &Request::Claim { node: "b".into(), attempt: "first".into(), era: 2 }).ok::<Accepted>();

    original.stop(SIGKILL);
    sh(&original, "chmod -R g+r seed-data; mv seed-data moved");
    original.spawn(&["--data-dir", original.home.path().join("moved").to_str().unwrap()]);
    original.await_listening();
    found(&original);
}

#[test]
fn a_copy_of_an_established_store_keeps_its_records() {
    let mut seed = Seed::opened();
    let (claim_id, _) = found(&seed);
    let before = seed.view(Server);
    seed.stop(SIGTERM);
    sh(&seed, "mv seed-data old; cp -a old seed-data");
    seed.start();
    let after = seed.view(Server);
    assert_eq!((after.state, after.records), (State::Established, before.records));
    seed.act(Server, &publish(&claim_id)).ok::<Accepted>();
}

#[test]
fn a_kill_on_either_side_of_a_commit_closes_nothing() {
    let mut seed = Seed::opened();
    let (before, writes) = (seed.view(Server), seed.sql("SELECT writes || '' FROM store"));
    seed.stop(SIGKILL);
    sh(
        &seed,
        &format!("cd seed-data; touch seed.db-witness-$(({writes} - 1)) seed.db-witness-$(({writes} + 1))"),
    );
    seed.start();
    assert_eq!(seed.view(Server), before);
    assert_eq!(sh(&seed, "ls seed-data | grep witness"), format!("seed.db-witness-{writes}\n"));
    found(&seed);
}

#[test]
fn git_takes_nothing_of_the_store_and_all_that_is_the_users() {
    for (prepare, staged) in [
        (":", ""),
        ("rm seed-data/.gitignore", ""),
        (
            "cd seed-data; printf 'a\\r\\nb' >.gitignore; touch b notes",
            "seed-data/.gitignore\nseed-data/notes\n",
        ),
    ] {
        let mut seed = Seed::opened();
        seed.stop(SIGKILL);
        sh(&seed, prepare);
        seed.start();
        assert_eq!(sh(&seed, "git init -q; git add -A; git ls-files seed-data"), staged);
    }
}

fn a_lapse_that_was_shown_holds_when_the_clock_goes_back(store: &Store) {
    let mut seed = store.opened();
    seed.stop(SIGKILL);
    let lapsed = Cluster { phase: Phase::Open { lapses_ms: 1 }, ..seed.stored() };
    seed.sql(&format!("UPDATE clusters SET state = '{}'", serde_json::json!(lapsed)));
    seed.start();
    assert_eq!(seed.view(Server).state, State::Closed);
    assert_eq!(seed.stored().view(Server, "", 0).state, State::Closed);
    seed.open(1).ok::<Accepted>();
}

fn the_admin_can_close_an_era(store: &Store) {
    let seed = store.opened();
    let claim_id = seed.claimed();
    seed.act(Admin, &Request::Close { era: 1 }).ok::<Accepted>();
    assert_eq!(seed.act(Server, &publish(&claim_id)).refusal(), (409, ClaimLost));
    assert_eq!(seed.open(1).refusal(), (409, OtherCluster));
    seed.open(2).ok::<Accepted>();
    seed.act(Admin, &Request::Close { era: 1 }).ok::<Accepted>();
    assert_eq!(seed.view(Server).state, State::Open, "a late request leaves a later era alone");
}

#[track_caller]
fn expect_servers_to_go_first(seed: &Seed) {
    assert_eq!(seed.act(Server, &claim("second")).refusal(), (503, Unavailable));
    let (stored, rebooted_ms) = (seed.stored(), seed.stored().rebooted_ms.unwrap());
    let earlier = Cluster { rebooted_ms: Some(rebooted_ms - CLAIMS_WAIT_MS), ..stored };
    seed.sql(&format!("UPDATE clusters SET state = '{}'", serde_json::json!(earlier)));
    found(seed);
}

#[test]
fn after_a_reboot_claims_wait_and_then_founding_goes_on() {
    let mut seed = Seed::opened();
    let before = seed.view(Server);
    seed.stop(SIGKILL);
    seed.sql("UPDATE store SET boot = 'an earlier one'");
    seed.start();
    assert_eq!(seed.view(Server), before);
    expect_servers_to_go_first(&seed);
}

/// Runs shell commands as the database's owner, with its URL in `$0`.
fn beside(postgres: &Postgres, script: &str) {
    succeed(postgres.as_owner("sh").args(["-ec", script, &postgres.local_url()]));
}

#[test]
fn so_they_do_after_postgres_has_crashed() {
    let Some(store) = Store::postgres() else { return };
    let seed = store.opened();
    let before = seed.view(Server);
    store.server().stop(SIGQUIT);
    seed.await_readiness(503);
    store.server().start();
    seed.await_readiness(200);
    store.server().sql("VACUUM (FULL, FREEZE) store");
    assert_eq!(seed.view(Server), before);
    expect_servers_to_go_first(&seed);
}

#[test]
fn a_restored_dump_is_closed() {
    for running in [false, true] {
        let Some(store) = Store::postgres() else { return };
        let mut seed = store.opened();
        beside(store.server(), r#"pg_dump --clean --file=dump "$0""#);
        let founded = found(&seed);
        if !running {
            seed.stop(SIGKILL);
        }
        beside(store.server(), r#"psql --single-transaction --set=ON_ERROR_STOP=1 --file=dump "$0""#);
        if !running {
            seed.start();
        }
        eventually(|| Some(()).filter(|()| !seed.events("store-closed").is_empty()));
        seed.await_readiness(200);
        expect_closed(&seed, founded);
    }
}

#[test]
fn a_standby_that_was_behind_is_closed_when_it_takes_over() {
    let Some(store) = Store::postgres() else { return };
    let (mut seed, postgres) = (store.opened(), store.server());
    beside(postgres, r#"pg_basebackup --pgdata=standby --checkpoint=fast --no-sync --dbname="$0""#);
    let founded = found(&seed);
    seed.stop(SIGKILL);
    postgres.stop(SIGQUIT);
    beside(postgres, "rm -r data; mv standby data; touch data/standby.signal");
    postgres.start();
    beside(postgres, "pg_ctl promote --pgdata=data");
    seed.start();
    expect_closed(&seed, founded);
}

#[test]
fn a_database_that_goes_back_under_a_running_seed_is_closed() {
    let Some(store) = Store::postgres() else { return };
    let (seed, postgres) = (store.opened(), store.server());
    beside(postgres, r#"pg_basebackup --pgdata=snapshot --checkpoint=fast --no-sync --dbname="$0""#);
    let founded = found(&seed);
    postgres.stop(SIGINT);
    seed.await_readiness(503);
    beside(postgres, "rm -r data; mv snapshot data");
    postgres.start();
    seed.await_readiness(200);
    expect_closed(&seed, founded);
}
