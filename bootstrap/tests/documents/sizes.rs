//! A spec that validates fits where it goes.

use crate::SMALL;
use crate::commands::{command, initialised, run};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed::documents::ThisMachine;
use nodeseed::operator::directory::ClusterDir;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_protocol::{Edition, random_bytes};
use std::fs;
use tempfile::TempDir;

/// 1,000 named machines, and a file for the agents that hardly compresses.
fn with_file_of(kib: usize) -> TempDir {
    let dir = initialised();
    let pools: String = (0..1000)
        .map(|n| {
            format!(
                "  m{n}: {{name: m{n}, address: 10.0.{}.{}, labels: {{rack: r{n}}}}}\n",
                n / 200,
                n % 200 + 1
            )
        })
        .collect();
    let text = format!(
        "{SMALL}pools:\n  server: {{}}\n  agent: {{files: [{{path: /big, content: {{file: big}}}}]}}\n{pools}"
    );
    fs::write(dir.path().join("demo/cluster.yaml"), text).unwrap();
    fs::write(
        dir.path().join("demo/big"),
        String::from_iter((0..kib).map(|_| BASE64_STANDARD.encode(random_bytes::<768>()))),
    )
    .unwrap();
    dir
}

#[tokio::test]
async fn a_thousand_machines_and_three_megabytes_validate_and_seal_for_the_seed() {
    let dir = with_file_of(3000);
    run(&mut command(&dir, "validate demo/cluster.yaml"), 0);
    let mut cluster = ClusterDir::load(&dir.path().join("demo"), &[]).unwrap();
    cluster.spec.resolve_secrets(&ThisMachine).await.unwrap();
    let contents =
        nodeseed::sealing::seal(&cluster.keyring(), Edition { era: 1, revision: 0 }, &cluster.spec, None);
    // A change on trial doubles it, and the seed takes 24 MiB.
    assert!(serde_json::to_string(&contents).unwrap().len() < 12 << 20);
    let opened = OpenedRecords::open(&contents.records, &cluster.keyring().agent).unwrap().unwrap();
    assert_eq!(opened.spec.pools["agent"].files[0].content.expose().len(), 3000 << 10);
    assert!(contents.records.iter().all(|record| record.requires.contains(&"gzip".into())));
}

#[test]
fn past_the_limit_the_largest_keys_are_named() {
    let dir = with_file_of(4090);
    for arguments in ["validate demo", "open demo"] {
        let (_, said) = run(&mut command(&dir, arguments), 2);
        assert!(said.contains("of 1002 pools (6"), "{said}");
        assert!(
            said.contains("the limit is 4 MiB; the largest keys are pools.agent.files[0].content (4090 KiB)"),
            "{said}"
        );
    }
}
