//! What each role can learn from the records, and what `status` makes of them.

use crate::contract::{BOTH, spec};
use nodeseed::distro;
use nodeseed::operator::overview::Overview;
use nodeseed::sealing::seal;
use nodeseed_core::model::records::{Access, OpenedRecords, Ticket};
use nodeseed_core::model::status::{NodeStatus, Progress};
use nodeseed_core::spec::DistributionName;
use nodeseed_protocol::*;
use serde_json::json;

fn keys() -> Keyring {
    RootKey::from_bytes([1; 32]).keyring(0, 0)
}

fn established(revision: u64) -> Vec<Record> {
    let ticket = Ticket { cluster: "ours".into(), servers: Vec::new(), join_credentials: json!({}) };
    let access = Access { server: ticket.clone(), agent: ticket, kubeconfig: json!({}) };
    seal(&keys(), Edition { era: 1, revision }, &spec(DistributionName::K3s, ""), Some(&access)).records
}

#[test]
fn an_agent_learns_nothing_that_only_servers_may_know() {
    for distribution in BOTH {
        let own = match distribution {
            DistributionName::K3s => "k3s: {config: {etcd-s3-secret-key: for-servers}}",
            DistributionName::Kubeadm => "kubeadm: {init: {certificateKey: for-servers}}",
        };
        let settings = "datastore: {endpoint: 'https://for-servers:2379'}\npools: {server: {env: {A: for-servers}}, agent: {env: {A: for-agents}}}";
        let (root, mut spec) =
            (RootKey::from_bytes([1; 32]), spec(distribution, &format!("{own}\n{settings}")));
        distro::of(&spec).derive_secrets(&mut spec, &root);
        let records = seal(&keys(), Edition { era: 1, revision: 0 }, &spec, None).records;
        let readable =
            records.iter().filter_map(|record| record.open(&keys().agent, &["k3s", "kubeadm"]).ok());
        let known = String::from_utf8(readable.flatten().collect()).unwrap();
        assert!(known.contains("for-agents"), "{known}");
        for secret in [
            "for-servers".into(),
            root.password("k3s-token"),
            root.password("k3s-agent-token"),
            "nsk1-".into(),
        ] {
            assert!(!known.contains(&secret), "{secret} is in {known}");
        }
    }
}

#[test]
fn a_seed_can_neither_withhold_the_ticket_nor_mix_editions() {
    let refusal =
        |records: &[Record]| OpenedRecords::open(records, &keys().server).err().unwrap().to_string();
    let mut records = established(2);
    assert_eq!(OpenedRecords::open(&records, &keys().server).unwrap().unwrap().cluster(), Some("ours"));
    records.retain(|record| record.name != "server/ticket");
    assert!(refusal(&records).contains("left out the ticket"));
    records.extend(Subject::Ticket(Role::Server).find(&established(1)).cloned());
    assert!(refusal(&records).contains("different eras or revisions"));
}

fn heard(role: Role, name: &str, address: u8, cluster: &str, age_seconds: u64) -> Heard {
    let status = NodeStatus {
        name: name.into(),
        role: Some(Role::Server),
        pool: "server".into(),
        address: Some([10, 0, 0, address].into()),
        healthy: true,
        progress: Progress { joined: true, cluster: Some(cluster.into()), ..Progress::default() },
        ..NodeStatus::default()
    };
    let plain = json!(status).to_string();
    Heard {
        status: Statement::seal(keys().of(role), &NodeKey::generate(), Purpose::Status, plain.as_bytes()),
        age_ms: age_seconds * 1000,
    }
}

#[test]
fn status_counts_only_live_servers_of_this_cluster() {
    let records = established(1);
    let view = View {
        inbox: Default::default(),
        tag: String::new(),
        store_id: String::new(),
        state: State::Established,
        era: 1,
        founder: None,
        records,
        slot: None,
    };
    let nodes = vec![
        heard(Role::Server, "reimaged", 1, "ours", 100),
        heard(Role::Server, "reimaged", 1, "ours", 1),
        heard(Role::Server, "stray", 2, "another", 1),
        heard(Role::Server, "silent", 3, "ours", 600),
        heard(Role::Agent, "posing\u{1b}[2J", 4, "ours", 1),
    ];
    let overview = Overview::new("demo", &keys(), &view, Nodes { nodes }).unwrap();
    let servers =
        overview.nodes.iter().map(|node| &node.status).filter(|status| status.role == Some(Role::Server));
    let health: Vec<_> = servers.map(|status| (status.name.as_str(), status.healthy)).collect();
    assert_eq!(health, [("reimaged", true), ("silent", false), ("stray", false)]);
    let wanted = spec(DistributionName::K3s, "pools: {server: {count: 3}}");
    assert_eq!(
        overview.shortfall(&wanted),
        ["1 of 3 joined in pool server", "stray: it belongs to another cluster"]
    );
    let shown = overview.to_string();
    assert!(shown.contains("belongs to another cluster") && !shown.contains('\u{1b}'), "{shown}");
}
