//! Dumps of stores that the release e051846 made. Never change them.

use crate::harness::*;
use nix::sys::signal::Signal::SIGKILL;
use nodeseed_protocol::Caller::{Admin, Server};
use nodeseed_protocol::*;
use serde_json::{Value, json};

on_both_stores!(an_established_store_opens_whole, an_open_store_may_be_a_copy_and_is_closed);

/// Not yet started.
fn restored(store: &Store, [sqlite, postgres]: [&str; 2]) -> Seed {
    let seed = store.configured(&seed_yaml());
    match store {
        Store::Sqlite => {
            std::fs::create_dir(seed.data()).unwrap();
            seed.database().execute_batch(sqlite).unwrap();
        }
        Store::Postgres(server) => drop(server.sql(postgres)),
    }
    seed
}

fn an_established_store_opens_whole(store: &Store) {
    let dumps = [
        include_str!("released/sqlite-2-established.sql"),
        include_str!("released/postgres-1-established.sql"),
    ];
    let mut seed = restored(store, dumps);
    // A status is kept for a week.
    seed.sql(&format!("UPDATE nodes SET heard_ms = {}", jiff::Timestamp::now().as_millisecond()));
    let read = |sql| serde_json::from_str::<Value>(&seed.sql(sql)).unwrap();
    let (state, status) = (read("SELECT state FROM clusters"), read("SELECT status FROM nodes"));
    let id = seed.sql("SELECT id FROM store");
    for _ in 0..2 {
        seed.start();
        let view = seed.view(Server);
        assert_eq!(
            (&view.store_id, view.state, view.founder.as_deref()),
            (&id, State::Established, Some("a"))
        );
        assert_eq!((json!(seed.stored()), json!(seed.nodes()[0].status)), (state.clone(), status.clone()));
        let ticket = Subject::Ticket(Role::Server).find(&view.records).unwrap();
        assert_eq!(ticket.open(&keys().server, &[]).unwrap(), SECRET.as_bytes());
        seed.stop(SIGKILL);
    }
    seed.start();
    seed.act(Server, &publish(state["phase"]["claimId"].as_str().unwrap())).ok::<Accepted>();
    seed.act(Server, &refill(2)).ok::<Accepted>();
}

fn an_open_store_may_be_a_copy_and_is_closed(store: &Store) {
    let dumps = [include_str!("released/sqlite-2-open.sql"), include_str!("released/postgres-1-open.sql")];
    let mut seed = restored(store, dumps);
    let (id, records) = (seed.sql("SELECT id FROM store"), seed.stored().records);
    seed.start();
    let view = seed.view(Admin);
    assert_eq!((view.state, view.era, view.records), (State::Closed, 1, records));
    assert_ne!(view.store_id, id);
    assert_eq!(seed.open(1).refusal(), (409, RefusalKind::OtherCluster));
    seed.open(2).ok::<Accepted>();
}
