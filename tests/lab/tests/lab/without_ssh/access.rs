//! Kubeconfigs for others, a pipeline that has only one of them, and their end.

use super::fails;
use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Fleet, Node, Run, eventually, minutes};
use serde_json::{Value, json};
use std::fs;
use std::time::Instant;

pub fn is_granted_and_revoked(fleet: &Fleet, server: &Node) -> Result<()> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    let kubectl = |file: &str, words: &str| {
        lab.command("kubectl").args(["--kubeconfig", file]).args(words.split(' ')).run()
    };
    let is_refused = |file: &str| {
        let began = Instant::now();
        eventually("the refusal", minutes(1), || {
            let error = kubectl(file, "get nodes").err().context("it is let in")?;
            ensure!(format!("{error:#}").contains("Forbidden"), "{error:#}");
            Ok(())
        })?;
        lab.note(&format!(
            "{file} was refused {} ms after `revoke` had returned",
            began.elapsed().as_millis()
        ));
        anyhow::Ok(())
    };
    cluster.nodeseed("access", &["grant", "On-Call", "--role=admin", "--ttl=1d", "--out=on-call"])?;
    fs::write(lab.home().join("ci"), cluster.nodeseed("access", &["grant", "ci", "--role=view"])?)?;
    fails(fleet, "access", &["grant", "ci", "--role=admin"], "holds one already")?;
    let listed = cluster.command("access", &["list", "--json"])?.json()?["holders"].take();
    assert_eq!(
        [0, 1, 2].map(|index| listed[index]["name"].clone()),
        ["operator", "ci", "on-call"].map(Value::from)
    );
    kubectl("on-call", "create configmap by-on-call")?;
    // The double has no controller that fills the role `view`.
    if cluster.distribution == nodeseed_lab::Distribution::Kubeadm {
        kubectl("ci", "get configmap by-on-call")?;
    }
    assert!(
        ["create configmap by-ci", "get secret nodeseed -n kube-system"]
            .iter()
            .all(|it| kubectl("ci", it).is_err())
    );
    a_pipeline_looks(fleet)?;

    cluster.nodeseed("access", &["revoke", "on-call"])?;
    is_refused("on-call")?;
    let audit = server.sh("grep -F 'nodeseed:on-call:' /var/log/kubernetes/audit/audit.log")?;
    let has = |code: &str| {
        audit.lines().any(|it| it.contains(code) && it.contains(listed[2]["user"].as_str().unwrap_or("?")))
    };
    assert!(has("\"code\":201") && has("\"code\":403"), "{audit}");
    cluster.nodeseed("access", &["grant", "on-call", "--role=admin", "--out=again"])?;
    kubectl("again", "get nodes")?;
    assert!(kubectl("on-call", "get nodes").is_err());

    fs::copy(lab.home().join(".kube/config"), lab.home().join("laptop"))?;
    assert!(kubectl("laptop", "auth whoami")?.contains("nodeseed:operator:0"));
    cluster.nodeseed("access", &["revoke", "operator"])?;
    is_refused("laptop")?;
    cluster.nodeseed("kubeconfig", &[])?;
    cluster.kubectl().run(&["get", "nodes"]).map(drop)
}

/// In a checkout, which has neither the root key nor a way to the seed.
fn a_pipeline_looks(fleet: &Fleet) -> Result<()> {
    let (cluster, lab) = (&fleet.cluster, fleet.cluster.lab);
    lab.command("sh")
        .args(["-ec", "mkdir checkout; cp fleet/cluster.yaml fleet/identity.json checkout"])
        .run()?;
    let run = |words: &[&str]| {
        lab.product("nodeseed")?
            .args([words[0], "checkout", "--json"])
            .args(&words[1..])
            .env("KUBECONFIG", "ci")
            .json()
    };
    let status = eventually("a summary", minutes(1), || run(&["status"]))?;
    let shown =
        [0, 1].map(|index| json!(["name", "role", "healthy"].map(|key| &status["nodes"][index][key])));
    assert_eq!(shown, [json!(["s1", "server", true]), json!(["a1", "agent", true])]);
    assert_eq!(status["cluster"], cluster.status()?["cluster"]);
    assert_eq!(
        run(&["apply", "--dry-run", "--exit-code"])?,
        json!({"differences": [], "restartedPools": []})
    );
    for change in
        ["pools.agent.files=[{path: /etc/password, content: hunter23}]", "pools.agent.labels.tier=gold"]
    {
        let (words, set) =
            (["apply", "--dry-run", "--set", change], ["--dry-run", "--json", "--set", change]);
        let (without_key, with_key) = (run(&words)?, cluster.command("apply", &set)?.json()?);
        assert!(
            without_key == with_key && without_key["differences"][0].is_object(),
            "{without_key} {with_key}"
        );
    }
    let template = r#"--output=go-template={{index .data "cluster.json" | base64decode}}"#;
    let summary = lab
        .command("kubectl")
        .args(["--kubeconfig=ci", "get", "secret", "nodeseed-summary", "-nkube-system", template])
        .run()?;
    assert!(
        summary.contains("/etc/password") && !summary.contains("hunter22") && !summary.contains("nsk1-"),
        "{summary}"
    );
    Ok(())
}
