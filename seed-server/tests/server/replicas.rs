//! Several seeds on one PostgreSQL.

use crate::client::{Call, raise_file_limit};
use crate::harness::*;
use crate::postgres::Postgres;
use nix::sys::signal::{Signal, kill};
use nodeseed_protocol::Caller::{Agent, Server};
use nodeseed_protocol::RefusalKind::{ClaimLost, NotOpen, Unauthorized, Unavailable};
use nodeseed_protocol::*;
use std::time::{Duration, Instant};

const PGBOUNCER: &str = "/usr/sbin/pgbouncer";

/// Started together, so that on an empty database both set out to create the store.
fn two_replicas(store: &Store) -> [Seed; 2] {
    let mut replicas = [(); 2].map(|()| store.configured(&seed_yaml()));
    replicas.iter_mut().for_each(|replica| replica.spawn(&[]));
    replicas.iter_mut().for_each(Seed::await_listening);
    replicas
}

fn elections(claims: usize, rounds: u64) {
    let Some(store) = Store::postgres() else { return };
    raise_file_limit();
    let (replicas, pin) = (two_replicas(&store), pin());
    let (actions, server_bearer) = (path("/actions"), bearer(Server));
    let poll = request("GET", &path(&format!("?seen={}", replicas[0].view(Server).tag)), &bearer(Server), "");
    let wait_for_open = |node: usize| Call::start(replicas[node % 2].address, &pin, &poll).unwrap();
    let (mut calls, mut wins): (Vec<_>, _) = ((0..claims).map(wait_for_open).collect(), [0; 2]);
    for era in 1..=rounds {
        replicas[0].open(era).ok::<Accepted>();
        // Every request is held one byte short, then all are let go together, to each replica in turn.
        for (node, call) in calls.iter_mut().enumerate() {
            let claim = Request::Claim { node: node.to_string(), attempt: "first".into(), era };
            let request = request("POST", &actions, &server_bearer, &serde_json::to_string(&claim).unwrap());
            if era == 1 {
                assert_eq!(call.next_reply().unwrap().status, 200);
            }
            call.send(&request[..request.len() - 1]).unwrap();
        }
        (0..claims).for_each(|turn| calls[(turn + era as usize) % claims].send("}").unwrap());
        let replies = calls.iter_mut().map(|call| call.next_reply().unwrap()).enumerate();
        let (granted, refused): (Vec<_>, Vec<_>) = replies.partition(|(_, reply)| reply.status == 200);
        assert_eq!(granted.len(), 1, "round {era}");
        refused.iter().for_each(|(_, reply)| assert_eq!(reply.refusal(), (409, NotOpen), "{}", reply.body));
        let founder = granted[0].0;
        for replica in &replicas {
            assert_eq!(replica.view(Agent).founder, Some(founder.to_string()));
        }
        wins[founder % 2] += 1;
    }
    println!("{rounds} elections among {claims}; the replicas' callers won {wins:?}");
}

#[test]
fn simultaneous_claims_across_two_replicas_give_one_founder() {
    elections(100, 10);
}

mod long {
    #[test]
    #[ignore = "long"]
    fn a_thousand_simultaneous_claims_give_one_founder_a_hundred_times_over() {
        super::elections(1000, 100);
    }
}

#[test]
fn a_write_at_one_replica_wakes_the_waiters_of_the_other() {
    let Some(store) = Store::postgres() else { return };
    let [one, other] = two_replicas(&store);
    assert_eq!(one.view(Agent), other.view(Agent));
    // Each replica also reads the store every 30 s by itself, which must not be what wakes them.
    let began = Instant::now();
    for (revision, (writer, reader)) in (1..).zip([(&one, &other), (&other, &one), (&one, &other)]) {
        let waiter = reader.wait(Agent, &reader.view(Agent));
        reader.await_metric("waiters", 1);
        writer.act(Server, &refill(revision)).ok::<Accepted>();
        assert_eq!(waiter.reply().ok::<View>().records[0].edition.revision, revision);
    }
    assert!(began.elapsed() < Duration::from_secs(60));

    let old_key = other.wait(Agent, &other.view(Agent));
    other.await_metric("waiters", 1);
    let contents = sealed(&root().keyring(1, 2), 1, 9, b"");
    one.act(Server, &Request::Refill { cluster: "one".into(), contents }).ok::<Accepted>();
    assert_eq!(old_key.reply().refusal(), (401, Unauthorized));
}

#[test]
fn leases_run_on_the_databases_clock() {
    let Some(store) = Store::postgres() else { return };
    let set_clock = |shift: &str| {
        store.server().sql(&format!(
            "CREATE OR REPLACE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql
             AS $$ SELECT true_clock() + interval '{shift}' $$"
        ))
    };
    store.server().sql("ALTER FUNCTION pg_catalog.clock_timestamp RENAME TO true_clock");
    set_clock("-10 days");
    let seed = store.opened();
    let claim_id = seed.claimed();
    assert_eq!(seed.view(Agent).state, State::Founding);
    set_clock("-10 days +2 hours");
    assert_eq!(seed.act(Server, &publish(&claim_id)).refusal(), (409, ClaimLost));
    assert_eq!(seed.view(Agent).state, State::Open);
}

#[test]
fn a_replica_that_is_cut_off_sends_its_waiters_away_and_then_catches_up() {
    let Some(store) = Store::postgres() else { return };
    let [one, other] = two_replicas(&store);
    let waiter = other.wait(Agent, &other.view(Agent));
    other.await_metric("waiters", 1);
    store.server().stop(Signal::SIGINT);
    assert_eq!(waiter.reply().refusal(), (503, Unavailable));
    assert_eq!(other.get(Agent, "").reply().refusal(), (503, Unavailable));
    assert_eq!(other.call("GET", "/healthz", "", "").reply().status, 200);
    one.await_readiness(503);

    // It sleeps through the announcement of this write.
    kill(other.pid(), Signal::SIGSTOP).unwrap();
    store.server().start();
    one.await_readiness(200);
    one.act(Server, &refill(1)).ok::<Accepted>();
    kill(other.pid(), Signal::SIGCONT).unwrap();
    other.await_readiness(200);
    eventually(|| (other.view(Agent) == one.view(Agent)).then_some(()));
}

#[test]
fn an_emptied_database_is_a_new_closed_store_and_a_newer_one_is_left_alone() {
    let Some(store) = Store::postgres() else { return };
    let seed = store.opened();
    let old = seed.view(Agent).store_id;
    seed.sql("DROP SCHEMA nodeseed CASCADE");
    let view = eventually(|| {
        let reply = Some(seed.get(Agent, "").reply()).filter(|reply| reply.status == 200)?;
        Some(reply.ok::<View>()).filter(|view| view.store_id != old)
    });
    assert_eq!((view.state, view.records.len()), (State::Closed, 0));

    seed.sql("UPDATE store SET format = 4");
    assert_eq!(seed.act(Server, &refill(1)).refusal(), (503, Unavailable));
    let (code, said) = store.configured(&seed_yaml()).run(&[]);
    assert!(code == 1 && said.contains("has format 4"), "{said}");
    assert_eq!(seed.sql("SELECT format, (SELECT count(*) FROM clusters) FROM store"), "4|0");
}

#[test]
fn postgres_is_reached_by_name_with_a_password_over_checked_tls() {
    let Some(postgres) = Postgres::create("127.0.0.1") else { return skip("it needs PostgreSQL") };
    let [own, foreign] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    postgres.write("data/server.crt", &own.cert.pem());
    postgres.write("data/server.key", &own.signing_key.serialize_pem());
    postgres.write("foreign.crt", &foreign.cert.pem());
    postgres.write("data/pg_hba.conf", "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n");
    postgres.write("more.conf", "listen_addresses = '127.0.0.1'\nssl = on\n");
    postgres.start();
    postgres.sql("CREATE ROLE humble LOGIN PASSWORD 'hush@/hush'");
    postgres.sql("CREATE DATABASE own OWNER humble");
    let (home, port) = (postgres.home.path().display(), postgres.port);
    let url = format!(
        "postgresql://humble:hush%40%2Fhush@localhost:{port}/own?sslmode=verify-full&sslrootcert={home}/data/server.crt"
    );
    let yaml = |url: &str| format!("{}database: {url}\n", seed_yaml());

    let seed = Seed::running(&yaml(&url));
    seed.open(1).ok::<Accepted>();
    assert!(!seed.log().contains("hush"));
    // As for psql, the name does not count then.
    Seed::running(&yaml(&url.replace("@localhost", "@127.0.0.1").replace("verify-full", "verify-ca")))
        .view(Agent);
    for (from, to, expected) in [
        ("data/server.crt", "foreign.crt", "invalid peer certificate"),
        ("@localhost", "@127.0.0.1", "not valid for name"),
        ("%2F", "", "password authentication failed"),
        ("/own?", "/postgres?", "let the URL's user own the database"),
    ] {
        let (code, said) = Seed::configured(yaml(&url.replace(from, to))).run(&[]);
        assert!(code == 1 && said.contains(expected) && !said.contains("hush"), "{expected}: {said}");
    }
}

#[test]
fn a_commit_waits_for_a_synchronous_standby_whatever_the_default() {
    let Some(store) = Store::postgres() else { return };
    store.server().sql("ALTER DATABASE postgres SET synchronous_commit = local");
    let seed = store.running(&seed_yaml());
    seed.sql("ALTER TABLE clusters ADD synced TEXT DEFAULT current_setting('synchronous_commit')");
    seed.open(1).ok::<Accepted>();
    assert_eq!(seed.sql("SELECT synced FROM clusters"), "on");
}

#[test]
fn replicas_behind_a_pooler_of_transactions_stay_current() {
    let Some(store) = Store::postgres() else { return };
    if !std::path::Path::new(PGBOUNCER).exists() {
        return skip("it needs PgBouncer");
    }
    let postgres = store.server();
    let (home, port) = (postgres.home.path().display(), postgres.port);
    postgres.write(
        "pooler.ini",
        &format!(
            "[databases]\npooled = host={home} port={port} dbname=postgres user=seed\n[pgbouncer]\nunix_socket_dir = {home}\n\
             listen_port = 1\nauth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n"
        ),
    );
    let mut pooler = postgres
        .as_owner("setpriv")
        .args(["--pdeathsig=KILL", PGBOUNCER, "--quiet", "pooler.ini"])
        .spawn()
        .unwrap();
    eventually(|| postgres.home.path().join(".s.PGSQL.1").exists().then_some(()));
    let yaml = format!("{}database: postgres://seed@/pooled?host={home}&port=1\n", seed_yaml());
    let [one, other] = [(); 2].map(|()| Seed::running(&yaml));
    // Each replica also reads the store every 30 s by itself, which must not be what wakes them.
    let began = Instant::now();
    for revision in 1..=3 {
        let waiter = other.wait(Agent, &other.view(Agent));
        one.act(Server, &refill(revision)).ok::<Accepted>();
        assert_eq!(waiter.reply().ok::<View>().records[0].edition.revision, revision);
    }
    assert!(began.elapsed() < Duration::from_secs(60));
    pooler.kill().unwrap();
    pooler.wait().unwrap();
}
