//! The Secrets of a cluster that the first release formed, with the root key of 32 ones, open whole.

use nodeseed::addons::record::Record;
use nodeseed::distro::encrypts_secrets;
use nodeseed::keeper::cluster_state;
use nodeseed::kube::secrets::Slot;
use nodeseed::operator::overview::{Overview, page};
use nodeseed_core::model::cluster_state::parse_spec;
use nodeseed_core::model::records::{self, OpenedRecords, RecordCache};
use nodeseed_protocol::{Keyring, Nodes, RootKey, State, View};
use serde_json::{Value, json};

fn keys() -> Keyring {
    RootKey::from_bytes([1; 32]).keyring(0, 0)
}

fn slot(text: &str) -> Slot {
    Slot(serde_json::from_str(text).unwrap())
}

fn document(slot: &Slot, key: &str) -> Value {
    serde_json::from_slice(&slot.0.data.as_ref().unwrap()[key].0).unwrap()
}

fn assert_holds_all_of(read: &Value, stored: &Value) {
    match stored.as_object() {
        Some(map) => map.iter().for_each(|(key, value)| assert_holds_all_of(&read[key], value)),
        None => assert_eq!(read, stored),
    }
}

#[test]
fn the_cluster_state_opens_and_is_the_same_once_sealed() {
    let (clear, key) = (slot(include_str!("format-1/nodeseed.json")), keys().server);
    let stored = document(&clear, "cluster.json");
    let state = cluster_state::reconciled(&clear, None).unwrap().unwrap();
    assert_holds_all_of(&json!(state), &stored);
    assert_holds_all_of(&json!(parse_spec(&state.spec).unwrap()), &stored["spec"]);

    let sealed = clear.with_sealed(&key, &state);
    let mut migrated = json!(cluster_state::reconciled(&sealed, sealed.read_sealed(&key).unwrap()).unwrap());
    assert!(!sealed.has_clear() && migrated["format"] == 2);
    migrated["format"] = json!(1);
    assert_holds_all_of(&migrated, &stored);
}

#[test]
fn each_roles_records_open() {
    let [servers, agents] =
        [include_str!("format-1/nodeseed-servers.json"), include_str!("format-1/nodeseed-agents.json")]
            .map(|text| slot(text).read_clear::<RecordCache>().unwrap().unwrap());
    let opened = OpenedRecords::open(&servers.records, &keys().server).unwrap().unwrap();
    assert_eq!(opened.spec.pools["server"].env["DSN"].expose(), "of-the-servers");
    assert_eq!(encrypts_secrets(&opened), Some(false));
    assert!(records::kubeconfig(&servers.records, &keys().server).unwrap().is_some());

    let theirs =
        OpenedRecords::open(&agents.records, &agents.key.unwrap().parse().unwrap()).unwrap().unwrap();
    assert_eq!((theirs.cluster(), theirs.orders.serial("agent")), (opened.cluster(), 1));
}

#[test]
fn an_add_ons_record_opens() {
    let secret = slot(include_str!("format-1/nodeseed-addon-shop.json"));
    assert_holds_all_of(&json!(Record::read(&secret.0).unwrap()), &document(&secret, "addon.json"));
}

#[test]
fn status_notes_in_each_form_that_its_secrets_are_not_encrypted() {
    let cache: RecordCache =
        slot(include_str!("format-1/nodeseed-servers.json")).read_clear().unwrap().unwrap();
    let view = View {
        inbox: Default::default(),
        tag: String::new(),
        store_id: String::new(),
        state: State::Established,
        era: 1,
        founder: None,
        records: cache.records,
        slot: None,
    };
    let overview = Overview::new("fleet", &keys(), &view, Nodes { nodes: Vec::new() }).unwrap();
    for shown in [overview.to_string(), page::render(&overview).unwrap()] {
        assert!(shown.contains("Secrets are not encrypted at rest"), "{shown}");
    }
    assert_eq!(json!(overview)["secretsEncrypted"], false);
    assert_eq!(overview.unwell(), ["add-on shop has not begun"]);
}
