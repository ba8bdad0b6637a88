//! The files beside this one were made by the programs of the release e051846, in a lab. Never change them.

use nodeseed::operator::directory::ClusterDir;
use nodeseed::operator::opening::{Decision, Found, Opened, decide};
use nodeseed_core::model::journal::{Journal, Stage};
use nodeseed_core::model::records::{self, OpenedRecords};
use nodeseed_core::spec::Role;
use nodeseed_protocol::{Record, RoleKey, State, Subject};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn key(role: &str) -> RoleKey {
    read(&format!("{role}.nsk1")).parse().unwrap()
}

/// What was stored is all there, though more may have been added.
#[track_caller]
fn assert_kept(stored: &Value, now: &Value, place: &str) {
    match stored.as_object() {
        Some(map) => {
            map.iter().for_each(|(key, value)| assert_kept(value, &now[key], &format!("{place}.{key}")))
        }
        None => assert_eq!(stored, now, "{place}"),
    }
}

fn assert_records_open(records: &[Record], key: &RoleKey, place: &str) {
    let Some(spec) = Subject::Spec(key.role()).find(records) else { return assert!(records.is_empty()) };
    let sealed =
        |record: &Record| serde_json::from_slice::<Value>(&record.open(key, &["k3s"]).unwrap()).unwrap();
    let current = OpenedRecords::open(records, key).unwrap().unwrap();
    let agent_key = current.keys.as_ref().map(|keys| keys.agent.expose());
    assert_kept(
        &sealed(spec),
        &json!({"spec": current.spec, "orders": current.orders, "agentKey": agent_key}),
        place,
    );
    if let Some(ticket) = Subject::Ticket(key.role()).find(records) {
        assert_kept(&sealed(ticket), &json!(current.ticket), place);
        assert_eq!(records::kubeconfig(records, key).unwrap().is_some(), key.role() == Role::Server);
    }
}

#[test]
fn released_journals_open_whole_in_each_state() {
    let mut stages = Vec::new();
    for entry in fs::read_dir(path("journals")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let (text, key) = (read(&format!("journals/{name}")), key(name.split('-').next().unwrap()));
        let mut stored: Value = serde_json::from_str(&text).unwrap();
        let journal = Journal::resume(Some(&text), stored["machine"].as_str().unwrap().into()).unwrap();
        stored.as_object_mut().unwrap().remove("format");
        assert_kept(&stored, &json!(journal), &name);
        assert_records_open(&journal.records, &journal.key_for(&key), &name);
        if let Stage::Publishing(publication) = &journal.stage {
            assert_records_open(&publication.records, &key, &name);
        }
        stages.push(stored["stage"]["name"].as_str().unwrap().to_owned());
    }
    stages.sort();
    assert_eq!(stages.join(" "), "blank founding joining leaving left member publishing updating");
}

#[test]
fn a_released_directory_gives_the_keys_that_its_nodes_have() {
    // Loading adds files to the directory.
    let copy = tempfile::tempdir().unwrap();
    for name in ["cluster.yaml", "opened.json", "root.key"] {
        std::fs::copy(path("directory").join(name), copy.path().join(name)).unwrap();
    }
    let keys = ClusterDir::load(copy.path(), &[]).unwrap().keyring();
    assert_eq!(
        [keys.server.expose(), keys.agent.expose()],
        ["server", "agent"].map(|role| read(&format!("{role}.nsk1")).trim().to_owned())
    );
}

#[test]
fn a_released_directory_keeps_to_its_store() {
    let text = read("directory/opened.json");
    let opened: Opened = serde_json::from_str(&text).unwrap();
    assert_eq!(format!("{:#}\n", json!(opened)), text);
    let at = |store_id: &str| {
        decide(&Found { store_id: store_id.into(), state: State::Closed, era: 0 }, Some(&opened), false)
    };
    assert_eq!(at("c7f0d0f3bfc5facf969f984953f7d9dc"), Decision::Open(opened.clone()));
    assert!(matches!(at("emptied"), Decision::Refuse(_)));
}
