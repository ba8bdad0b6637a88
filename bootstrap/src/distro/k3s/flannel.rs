//! k3s gives flannel only an interface, of which it takes the first address. That may not be the node's.

use super::layout;
use super::options::Options;
use crate::distro::LocalNode;
use crate::host::Host;
use crate::kube::{Api, Credentials, nodes};
use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use std::time::Duration;

/// flannel may have read the Node just before it was changed.
const MOMENT: Duration = Duration::from_secs(1);

/// Tells flannel the node's address. True if k3s must restart, since flannel has announced another.
pub(super) async fn has_wrong_address(host: &Host, node: &LocalNode) -> Result<bool> {
    let options = Options::of(node);
    let is_users = ["flannel-iface", "flannel-external-ip", "node-external-ip", "vpn-auth", "vpn-auth-file"];
    if !node.spec.uses_flannel() || is_users.iter().any(|key| options.last_word(key).is_some()) {
        return Ok(false);
    }
    let api = Api::new(&Credentials::read(host, &layout::kubeconfig(node))?)?;
    let (announced, address) =
        (if node.address().is_ipv4() { "public-ip" } else { "public-ipv6" }, node.address().to_string());
    let [announced, told] = [announced.to_owned(), format!("{announced}-overwrite")]
        .map(|name| format!("flannel.alpha.coreos.com/{name}"));
    let own = nodes::get(&api, &node.name).await?;
    let is_due =
        own.annotations().get(&told).map_or(host.shares_interface(node.address())?, |told| *told != address);
    if !is_due {
        return Ok(false);
    }
    nodes::mark(&api, &node.name, json!({}), json!({told: address})).await?;
    tokio::time::sleep(MOMENT).await;
    Ok(nodes::get(&api, &node.name).await?.annotations().get(&announced).is_some_and(|it| *it != address))
}
