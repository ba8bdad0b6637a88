//! An add-on, as data: stages that the keeper carries out in order.

use super::{Supply, custom, presets};
use crate::distro::{self, Node};
use ipnet::IpNet;
use nodeseed_core::spec::manifest::Reference;
use nodeseed_core::spec::{Cni, Endpoint, Role, Spec, Taint};
use nodeseed_protocol::sha256_hex;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Default, PartialEq)]
pub struct Addon {
    pub name: String,
    pub stages: Vec<Stage>,
    /// The add-ons that must have become ready before it begins.
    pub after: Vec<String>,
    /// Its objects stay when it leaves the spec, as a pod network's must.
    pub stays: bool,
    pub images: Vec<String>,
    pub names_every_image: bool,
}

#[derive(Clone, PartialEq, Serialize)]
pub enum Stage {
    /// Creates a namespace if it is missing, and never changes one.
    Namespace(String),
    Apply(Manifest),
    Install(Chart),
    /// Deletes what an earlier form of the add-on had, and this one lacks.
    Prune,
    Await(Need),
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Manifest {
    pub sources: Vec<Source>,
    /// For objects that name none.
    pub namespace: String,
    pub edits: Vec<Edit>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Chart {
    pub source: Source,
    pub namespace: String,
    /// YAML texts, each laid over those before it.
    pub values: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub enum Source {
    Download(Supply),
    /// A manifest's YAML, or a chart's archive in base64.
    Inline(String),
}

/// Sets a key of the map at `pointer`. A list adds to the list that is there.
#[derive(Clone, PartialEq, Serialize)]
pub struct Edit {
    pub kind: &'static str,
    pub name: &'static str,
    pub pointer: &'static str,
    pub key: &'static str,
    pub value: Value,
}

#[derive(Clone, PartialEq, Serialize)]
pub enum Need {
    /// With no condition: a workload is ready, and anything else exists.
    Object(Reference, Option<String>),
    /// Every workload among the add-on's own objects.
    Workloads,
    Api(Endpoint),
    /// No DaemonSet but the add-on's own installs a pod network.
    NoOtherNetwork,
}

impl Addon {
    pub fn digest(&self) -> String {
        sha256_hex(json!(self.stages).to_string())
    }

    pub fn chart(&self) -> Option<&Chart> {
        self.stages
            .iter()
            .find_map(|stage| if let Stage::Install(chart) = stage { Some(chart) } else { None })
    }
}

/// All that add-ons are made from. It is the same on every server, so that a new keeper changes nothing.
pub struct Context<'a> {
    pub spec: &'a Spec,
    pub pods: Vec<IpNet>,
    /// Where pods on a node's own network reach the API when no Service works yet.
    pub api: Option<Endpoint>,
    pub server_taints: Vec<Taint>,
}

impl<'a> Context<'a> {
    pub fn of(node: &'a Node) -> Self {
        let (spec, distro) = (&node.spec, distro::of(&node.spec));
        let floating = spec.addons.kube_vip.as_ref().map(|vip| node.api_at(vip.address));
        let api = floating.or(spec.endpoint.clone()).unwrap_or_else(|| distro.api_from_any_node(node));
        let pools =
            spec.pools_or_default().into_iter().filter(|(name, _)| spec.role_of(name) == Some(Role::Server));
        let of_pools = pools.flat_map(|(_, pool)| pool.taints.unwrap_or(distro.default_taints(Role::Server)));
        let server_taints = if node.standalone { node.taints() } else { of_pools.collect() };
        Self { spec, pods: distro.networks(node).0, api: Some(api), server_taints }
    }

    /// Only the user's own wait for one another: anything else that an add-on needs, it waits for by itself.
    pub fn addons(&self) -> Vec<Addon> {
        let spec = self.spec;
        let mut addons = Vec::new();
        addons.extend(spec.addons.kube_vip.iter().flat_map(|vip| presets::kube_vip(self, vip)));
        addons.extend(match &spec.cni {
            Some(Cni::None) => None,
            Some(Cni::Calico(calico)) => Some(presets::calico(self, calico)),
            Some(Cni::Cilium(cilium)) => Some(presets::cilium(self, cilium)),
            _ if distro::of(spec).has_flannel() => None,
            Some(Cni::Flannel(flannel)) => Some(presets::flannel(self, Some(flannel))),
            None => Some(presets::flannel(self, None)),
        });
        addons.extend(spec.addons.metallb.as_ref().map(|metallb| presets::metallb(self, metallb)));
        addons.extend(custom::addons(&spec.addons.custom));
        addons
    }
}
