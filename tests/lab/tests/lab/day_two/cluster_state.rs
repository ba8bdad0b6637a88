//! What nodeseed keeps in the cluster's Secrets.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_lab::{Fleet, Kubectl, Node, Run, eventually, minutes};
use nodeseed_protocol::{RoleKey, seal, unseal};
use serde_json::{Value, json};

const SEALED_FOR: &str = r#"["secret","nodeseed"]"#;

fn key(fleet: &Fleet, pool: &str) -> Result<RoleKey> {
    let user_data = fleet.cluster.user_data(pool)?;
    let from_key = &user_data[user_data.find("nsk1-").context("no key in the user-data")?..];
    let mut words = from_key.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    Ok(words.next().unwrap_or_default().parse()?)
}

/// Fails while any of it is in clear.
pub fn read(fleet: &Fleet, server: &Node) -> Result<Value> {
    let data = Kubectl::on(server).get(&["secret", "--namespace=kube-system", "nodeseed"])?["data"].take();
    ensure!(data["cluster.json"].is_null(), "it is in clear");
    let sealed = data["cluster.sealed"].as_str().context("it is empty")?;
    let packed = unseal(&key(fleet, "server")?, SEALED_FOR, sealed).context("it does not open")?;
    fleet.cluster.lab.command("gunzip").feed(packed)?.json()
}

fn write(server: &Node, data: Value) -> Result<()> {
    let words = ["patch", "secret", "--namespace=kube-system", "nodeseed", "--patch-file=/dev/stdin"];
    Kubectl::on(server).command(&words)?.feed(json!({"data": data}).to_string())?.run().map(drop)
}

pub fn backdate(fleet: &Fleet, server: &Node) -> Result<()> {
    let mut state = eventually("the cluster state", minutes(1), || read(fleet, server))?;
    state["issued"] = json!("2020-01-01T00:00:00Z");
    let packed = fleet.cluster.lab.command("gzip").feed(state.to_string())?.output()?.stdout;
    let sealed = seal(&key(fleet, "server")?, SEALED_FOR, &packed);
    write(server, json!({"cluster.sealed": sealed}))
}

pub fn is_sealed_also_after_format_1(fleet: &Fleet, server: &Node, secret: &str) -> Result<()> {
    let agents_key = key(fleet, "agent")?.expose();
    let none_is_in_clear = || {
        for object in Kubectl::on(server).list(&["secrets", "--all-namespaces"])? {
            for data in object["data"].as_object().into_iter().flat_map(|data| data.values()) {
                let bytes = BASE64_STANDARD.decode(data.as_str().unwrap_or_default())?;
                let (text, name) = (String::from_utf8_lossy(&bytes), &object["metadata"]["name"]);
                ensure!(
                    !text.contains(secret) && !text.contains(&agents_key),
                    "{name} holds a secret in clear"
                );
            }
        }
        Ok(())
    };
    none_is_in_clear()?;
    let mut state = read(fleet, server)?;
    assert!(state["spec"].to_string().contains(secret));
    state["format"] = json!(1);
    write(
        server,
        json!({"cluster.sealed": null, "cluster.json": BASE64_STANDARD.encode(state.to_string())}),
    )?;
    let sealed = eventually("the keeper to seal it", minutes(1), || read(fleet, server))?;
    assert_eq!((&sealed["spec"], &sealed["orders"]), (&state["spec"], &state["orders"]));
    none_is_in_clear()
}
