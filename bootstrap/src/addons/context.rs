//! All that add-ons are made from.

use crate::distro::{self, LocalNode};
use ipnet::IpNet;
use nodeseed_core::spec::{Endpoint, Role, Spec, Taint};

/// It is the same on every server, so that a new keeper changes nothing.
pub(crate) struct Context<'a> {
    pub spec: &'a Spec,
    pub pods: Vec<IpNet>,
    /// Where pods on a node's own network reach the API when no Service works yet.
    pub api: Option<Endpoint>,
    pub server_taints: Vec<Taint>,
    pub proxy_mode: Option<String>,
}

impl<'a> Context<'a> {
    pub(crate) fn of(node: &'a LocalNode) -> Self {
        let (spec, distro) = (&node.spec, distro::of(&node.spec));
        let floating = spec.addons.kube_vip.as_ref().map(|vip| node.api_at(vip.address));
        let api = floating.or(spec.endpoint.clone()).unwrap_or_else(|| distro.api_from_any_node(node));
        let pools =
            spec.pools_or_default().into_iter().filter(|(name, _)| spec.role_of(name) == Some(Role::Server));
        let of_pools = pools.flat_map(|(_, pool)| pool.taints.unwrap_or(distro.default_taints(Role::Server)));
        let server_taints = if node.standalone { node.taints() } else { of_pools.collect() };
        Self {
            spec,
            pods: distro.networks(node).0,
            api: Some(api),
            server_taints,
            proxy_mode: distro.proxy_mode(node),
        }
    }
}
