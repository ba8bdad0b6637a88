//! Where the API says that the cluster's nodes are.

use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::{Api, nodes};
use anyhow::Result;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

/// Of one Node, whose kubelet may write any number.
const MOST_ADDRESSES: usize = 4;
const LONGEST_WATCH: Duration = Duration::from_secs(300);
/// Lets joins gather, and keeps a large cluster's Nodes from being listed at each of their changes.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FOR_EACH_NODE: Duration = Duration::from_millis(20);

/// Each Node's addresses, by its name, with the version at which they were read.
#[derive(Default)]
pub struct Addresses(BTreeMap<String, (Value, Vec<IpAddr>)>);

impl Addresses {
    /// Of every Node and etcd member, dead or alive, and the list of Nodes that they came from.
    pub async fn gather(&mut self, host: &Host, node: &Node, api: &Api) -> Result<(BTreeSet<IpAddr>, Value)> {
        let list = api.list_metadata(nodes::NODES, &[]).await?;
        let names = BTreeSet::from_iter(nodes::items(&list).iter().map(nodes::name));
        self.0.retain(|name, _| names.contains(name.as_str()));
        for item in nodes::items(&list) {
            let (name, version) = (nodes::name(item), &item["metadata"]["resourceVersion"]);
            if self.0.get(name).is_none_or(|(read_at, _)| read_at != version) {
                let whole = api.get(&nodes::path(name)).await?.unwrap_or_default();
                self.0.insert(name.into(), (version.clone(), addresses_of(&whole)));
            }
        }
        let mut all = BTreeSet::from_iter(self.0.values().flat_map(|(_, addresses)| addresses.clone()));
        // A member whose Node is missing still counts for the quorum.
        if node.spec.seed.is_some() && node.spec.has_embedded_etcd() {
            let members = distro::of(&node.spec).etcd_roster(host, node, None).await?;
            all.extend(members.iter().filter_map(|member| member.address));
        }
        Ok((all, list))
    }
}

/// Returns when a Node of `list` has changed, or one has come.
pub async fn await_change(api: &Api, list: &Value) -> Result<()> {
    tokio::time::sleep(PAUSE + PAUSE_FOR_EACH_NODE * nodes::items(list).len() as u32).await;
    api.await_change(nodes::NODES, "", list, LONGEST_WATCH).await
}

fn addresses_of(node: &Value) -> Vec<IpAddr> {
    // A host name among them is no address.
    let all = node["status"]["addresses"].as_array().into_iter().flatten();
    let addresses = all.filter_map(|entry| entry["address"].as_str()?.parse::<IpAddr>().ok());
    addresses
        .map(|address| address.to_canonical())
        .filter(|it| !it.is_unspecified())
        .take(MOST_ADDRESSES)
        .collect()
}
