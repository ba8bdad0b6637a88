//! Where the API says that the cluster's nodes are.

use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::{Api, nodes};
use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectList, PartialObjectMeta};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

/// Of one Node, whose kubelet may write any number.
const MOST_ADDRESSES: usize = 4;
const LONGEST_WATCH: Duration = Duration::from_secs(300);
/// Lets joins gather, and keeps a large cluster's Nodes from being listed at each of their changes.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FOR_EACH_NODE: Duration = Duration::from_millis(20);

pub(crate) type NodeList = ObjectList<PartialObjectMeta<core::Node>>;

/// Each Node's addresses, by its name, with the version at which they were read.
#[derive(Default)]
pub(crate) struct Addresses(BTreeMap<String, (Option<String>, Vec<IpAddr>)>);

impl Addresses {
    /// Of every Node and etcd member, dead or alive, and the list of Nodes that they came from.
    pub(crate) async fn gather(
        &mut self,
        host: &Host,
        node: &LocalNode,
        api: &Api,
    ) -> Result<(BTreeSet<IpAddr>, NodeList)> {
        let list = nodes::of(api).list_metadata(&ListParams::default()).await?;
        let names = BTreeSet::from_iter(list.iter().map(ResourceExt::name_any));
        self.0.retain(|name, _| names.contains(name));
        for item in &list {
            let (name, version) = (item.name_any(), item.resource_version());
            if self.0.get(&name).is_none_or(|(read_at, _)| *read_at != version) {
                let whole = nodes::of(api).get(&name).await?.unwrap_or_default();
                self.0.insert(name, (version, addresses_of(&whole)));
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
pub(crate) async fn await_change(api: &Api, list: &NodeList) -> Result<()> {
    tokio::time::sleep(PAUSE + PAUSE_FOR_EACH_NODE * list.items.len() as u32).await;
    nodes::of(api).await_change(&ListParams::default(), &list.metadata, LONGEST_WATCH).await
}

fn addresses_of(node: &core::Node) -> Vec<IpAddr> {
    // A host name among them is no address.
    let addresses = nodes::addresses(node).filter_map(|entry| entry.address.parse::<IpAddr>().ok());
    addresses
        .map(|address| address.to_canonical())
        .filter(|it| !it.is_unspecified())
        .take(MOST_ADDRESSES)
        .collect()
}
