//! The real `open` and the seed's real rules, with a double of the way between them.

use nodeseed::operator::opening::{Opened, open};
use nodeseed::sealing;
use nodeseed::seed::{Seed, SeedError};
use nodeseed_core::model::records::{Access, Ticket};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Spec;
use nodeseed_protocol::*;
use serde_json::{Value, json};
use std::cell::{Cell, RefCell};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mishap {
    #[default]
    None,
    Refused,
    LostRequest,
    Interrupted,
    LostAnswer,
    FailedAfterCommit,
}

#[derive(Default)]
struct Scene {
    cluster: RefCell<Cluster>,
    store: Cell<u32>,
    mishap: Cell<Mishap>,
    opened: RefCell<Option<Opened>>,
}

fn keys() -> Keyring {
    RootKey::from_bytes([7; 32]).keyring(1, 1)
}

fn spec() -> Spec {
    serde_json::from_value(json!({"name": "demo", "distribution": "k3s", "version": "v1.34.3+k3s1"})).unwrap()
}

impl Scene {
    /// A directory that has opened the seed, and has not yet seen the cluster that is there.
    async fn established() -> Self {
        let scene = Self::default();
        scene.open(false).await.unwrap();
        scene.refill(1);
        scene
    }

    fn decide(&self, caller: Caller, request: Request) -> Result<Accepted, Refusal> {
        let key = keys().server;
        let (root_id, verifier, store_id) = (key.root_id(), key.verifier(), self.store.get().to_string());
        let context = Context { root_id, verifier, store_id, now_ms: 0, lease_ms: 1, fresh_id: random_id() };
        let (after, reply) = decide(&self.cluster.take(), caller, request, &context);
        self.cluster.replace(after);
        reply
    }

    fn refill(&self, era: u64) {
        let ticket =
            Ticket { cluster: format!("of era {era}"), servers: Vec::new(), join_credentials: Value::Null };
        let access = Access { server: ticket.clone(), agent: ticket.clone(), kubeconfig: Value::Null };
        let contents = sealing::seal(&keys(), Edition { era, revision: 1 }, &spec(), Some(&access));
        self.decide(Caller::Server, Request::Refill { cluster: ticket.cluster, contents }).unwrap();
    }

    fn empty(&self) {
        self.cluster.take();
        self.store.update(|store| store + 1);
    }

    fn at_seed(&self) -> (State, u64) {
        let view = self.cluster.borrow().view(Caller::Admin, "", 0);
        (view.state, view.era)
    }

    async fn open(&self, replace: bool) -> Result<State, String> {
        let (keys, spec, earlier) = (keys(), spec(), self.opened.borrow().clone());
        let remember = |opened: &Opened| {
            self.opened.replace(Some(opened.clone()));
            Ok(())
        };
        let run = open(self, &keys, &spec, earlier.as_ref(), replace, remember);
        let ended = tokio::time::timeout(Duration::from_secs(60), run).await.map_err(|_| "Ctrl-C")?;
        ended.map_err(|error| Problem::of(&error).cause)
    }

    async fn replace_with(&self, mishap: Mishap) -> String {
        self.mishap.set(mishap);
        self.open(true).await.unwrap_err()
    }
}

impl Seed for Scene {
    async fn act(&self, request: Request) -> Result<Accepted, SeedError> {
        let silence = SeedError::Silent(Problem::new("no answer", "wait"));
        let full = SeedError::Refused(Refusal {
            kind: RefusalKind::Unavailable,
            message: "full".into(),
            store_id: None,
        });
        let deliver = || self.decide(Caller::Admin, request).map_err(SeedError::Refused);
        match self.mishap.take() {
            Mishap::None => deliver(),
            Mishap::Refused => Err(full),
            Mishap::LostRequest => Err(silence),
            Mishap::Interrupted => std::future::pending().await,
            Mishap::LostAnswer => deliver().and(Err(silence)),
            Mishap::FailedAfterCommit => deliver().and(Err(full)),
        }
    }

    async fn view(&self, _: Option<&str>) -> Result<View, SeedError> {
        Ok(self.cluster.borrow().view(Caller::Admin, &self.store.get().to_string(), 0))
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_the_seed_did_not_take_is_not_finished_by_a_plain_open() {
    for mishap in [Mishap::Refused, Mishap::LostRequest, Mishap::Interrupted] {
        let scene = Scene::established().await;
        let before = scene.opened.borrow().clone();
        let said = scene.replace_with(mishap).await;
        if mishap == Mishap::Refused {
            assert!(said.starts_with("nothing was replaced"), "{said}");
            assert_eq!(*scene.opened.borrow(), before);
        }
        assert_eq!(scene.open(false).await, Ok(State::Established), "{mishap:?}");
        assert_eq!(scene.at_seed(), (State::Established, 1));

        // The cluster's servers have yet to refill this one.
        let scene = Scene::established().await;
        scene.empty();
        scene.replace_with(mishap).await;
        assert!(scene.open(false).await.unwrap_err().contains("not the store"), "{mishap:?}");
        assert_eq!(scene.at_seed(), (State::Closed, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_whose_answer_was_lost_is_taken_up_and_its_era_never_used_again() {
    for mishap in [Mishap::LostAnswer, Mishap::FailedAfterCommit] {
        let scene = Scene::established().await;
        scene.empty();
        assert!(scene.replace_with(mishap).await.contains("may or may not"));
        assert_eq!(scene.open(false).await, Ok(State::Open));
        assert_eq!(scene.opened.take().map(|opened| (opened.store_id, opened.era)), Some(("1".into(), 2)));

        let scene = Scene::established().await;
        scene.replace_with(mishap).await;
        scene.empty();
        scene.open(true).await.unwrap();
        assert_eq!(scene.at_seed(), (State::Open, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn an_era_that_an_earlier_nodeseed_left_in_the_directory_opens_nothing() {
    let raised =
        |store: &str| serde_json::from_value(json!({"format": 1, "storeId": store, "era": 2})).unwrap();
    let scene = Scene::established().await;
    scene.opened.replace(raised("0"));
    assert_eq!(scene.open(false).await, Ok(State::Established));
    assert_eq!((scene.at_seed(), scene.opened.take().unwrap().era), ((State::Established, 1), 1));

    scene.empty();
    scene.opened.replace(raised("1"));
    assert!(scene.open(false).await.unwrap_err().contains("does not have the era"));
    assert_eq!(scene.at_seed(), (State::Closed, 0));
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_saw_the_cluster_does_not_follow_a_seed_back() {
    let scene = Scene::default();
    scene.open(false).await.unwrap();
    let when_open = scene.cluster.borrow().clone();
    scene.refill(1);
    let when_established = scene.cluster.borrow().clone();
    scene.open(false).await.unwrap();
    for snapshot in [Cluster::default(), Cluster { phase: Phase::Closed, ..when_open.clone() }, when_open] {
        scene.cluster.replace(snapshot);
        assert!(scene.open(false).await.unwrap_err().contains("has forgotten"));
        assert_eq!(scene.at_seed().0, State::Closed);
    }

    assert_eq!(scene.open(true).await, Ok(State::Open));
    scene.refill(2);
    scene.open(false).await.unwrap();
    scene.cluster.replace(when_established);
    assert!(scene.open(false).await.unwrap_err().contains("since replaced"));
    assert_eq!(scene.at_seed(), (State::Established, 1));
}
