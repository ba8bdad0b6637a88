//! The operator's commands against a seed that refuses or forgets. No machine boots: the test publishes.

use std::fs;

use anyhow::{Context, Result};
use nodeseed_lab::{Cluster, Distribution, HOST, Run};
use nodeseed_protocol::{Contents, Edition, Record, Request, Role, RootKey, Subject, View};
use serde_json::json;

/// Does what a confirmed server would.
fn refill(cluster: &Cluster) -> Result<()> {
    let root: RootKey = fs::read_to_string(cluster.dir().join("root.key"))?.parse()?;
    let keys = root.keyring(0, 0);
    let curl = |tail: &str| {
        let mut curl = cluster.lab.command("curl");
        curl.args(["-fsk", "--oauth2-bearer", &keys.server.bearer()]);
        curl.arg(format!("https://{HOST}:9443/v1/clusters/{}{tail}", root.id()));
        curl
    };
    let view: View = serde_json::from_value(curl("").json()?)?;
    let ticket = json!({"cluster": "one", "servers": [], "wayIn": null}).to_string();
    let mut records = Vec::new();
    for role in [Role::Server, Role::Agent] {
        let spec = Subject::Spec(role).find(&view.records).context("the seed has no spec")?;
        let features: Vec<&str> = spec.requires.iter().map(String::as_str).collect();
        let seal = |subject, plain: &[u8]| {
            Record::seal(&keys, subject, Edition { era: view.era, revision: 1 }, &[], plain)
        };
        records.push(seal(Subject::Spec(role), &spec.open(keys.of(role), &features)?));
        records.push(seal(Subject::Ticket(role), ticket.as_bytes()));
    }
    let contents = Contents { records, agent_bearer_hash: keys.agent.bearer_hash() };
    let request = serde_json::to_string(&Request::Refill { cluster: "one".into(), contents })?;
    curl("/actions").args(["--json", "@-"]).feed(request)?.run().map(drop)
}

fn at_seed(cluster: &Cluster) -> Result<String> {
    let status = cluster.status()?;
    Ok(format!("{} {}", status["state"].as_str().context("there is no state")?, status["era"]))
}

#[test]
#[ignore = "needs the lab"]
fn a_plain_open_neither_finishes_a_refused_replacement_nor_opens_a_restored_seed() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let cluster = Cluster::init(lab, "demo", Distribution::Kubeadm, "")?;
        let (opened, shell) =
            (cluster.dir().join("opened.json"), |script| lab.command("sh").args(["-ec", script]).run());
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;
        shell("cp -a demo/seed-data backup")?;
        refill(&cluster)?;
        assert_eq!(at_seed(&cluster)?, "established 1");
        let remembered = fs::read_to_string(&opened)?;

        // A seed that trusts another signer shows the records, and takes none.
        let other = RootKey::generate().keyring(0, 0).server.verifier();
        let config = cluster.dir().join("seed.yaml");
        let own: RootKey = fs::read_to_string(cluster.dir().join("root.key"))?.parse()?;
        let right = fs::read_to_string(&config)?;
        fs::write(
            &config,
            right.replace(&own.keyring(0, 0).server.verifier().to_string(), &other.to_string()),
        )?;
        cluster.start_seed()?;
        let refused = cluster.command("open", &["--replace", "--yes"])?.outcome()?;
        assert!(refused.code == Some(1) && refused.stderr.contains("the seed refused"), "{refused:?}");
        fs::write(&config, right)?;
        cluster.start_seed()?;
        assert!(cluster.nodeseed("open", &[])?.contains("established already"));
        assert_eq!(at_seed(&cluster)?, "established 1");
        assert_eq!(fs::read_to_string(&opened)?, remembered);
        assert!(remembered.contains("established"), "`status` notes what it saw: {remembered}");

        cluster.empty_seed()?;
        shell("mv backup demo/seed-data")?;
        cluster.start_seed()?;
        for checkout in ["that saw the cluster", "without opened.json"] {
            for verb in ["open", "up"] {
                let refused = cluster.command(verb, &["--timeout=20s"])?.outcome()?;
                assert!(
                    refused.code == Some(1) && refused.stderr.contains("forgotten"),
                    "{checkout}: {refused:?}"
                );
                assert_eq!(at_seed(&cluster)?, "closed 1");
            }
            fs::remove_file(&opened)?;
        }
        assert!(cluster.nodeseed("open", &["--replace", "--yes"])?.contains("is open"));
        assert_eq!(at_seed(&cluster)?, "open 2");
        Ok(())
    })
}
