//! The documents, and the commands that need no network.

mod admission;
mod backups;
mod clouds;
mod commands;
mod examples;
mod git;
mod help;
mod importing;
mod kubeconfig;
mod limits;
mod machine;
mod manual;
mod merging;
mod mistakes;
mod pass_through;
mod reading;
mod reference;
mod remembering;
mod rendering;
mod secrets;
mod sizes;
mod sources;
mod user_data;
mod wrap;
mod writing;

use nodeseed_core::spec::{self, Mistake, NodeDocument, Spec, tree};

const CLUSTER: &str = include_str!("samples/cluster.yaml");
const JOIN: &str = include_str!("samples/join.yaml");

/// Six lines, so what a test adds starts on line 7.
const SMALL: &str = "apiVersion: nodeseed/v1\nkind: Cluster\nname: demo\nseed: {url: \"https://10.0.0.5:9443\"}\n\
                     distribution: k3s\nversion: v1.34.3+k3s1\n";

fn fault(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/documents/samples/faults/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn owned(sets: &[&str]) -> Vec<String> {
    sets.iter().map(|set| set.to_string()).collect()
}

fn cluster(text: impl AsRef<[u8]>, sets: &[&str]) -> Result<Spec, Vec<Mistake>> {
    let tree = tree::parse("cluster.yaml", text.as_ref()).map_err(|mistake| vec![mistake])?;
    spec::read_cluster("cluster.yaml", tree, &owned(sets)).map_err(|mistakes| mistakes.0)
}

fn node(text: &str, sets: &[&str]) -> Result<NodeDocument, Vec<Mistake>> {
    let tree = tree::parse("node.yaml", text.as_bytes()).unwrap();
    spec::read_node("node.yaml", tree, &owned(sets), false).map_err(|mistakes| mistakes.0)
}

fn small(more: &str) -> Result<Spec, Vec<Mistake>> {
    cluster(format!("{SMALL}{more}"), &[])
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
