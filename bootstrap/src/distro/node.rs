//! What a distribution is told about the node that it sets up.

use crate::host::proxy;
use anyhow::Result;
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::{node, node_labels};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::labels::kubelet_may_set;
use nodeseed_core::spec::{DEFAULT_API_PORT, Endpoint, NodeDocument, Pool, Role, Spec, Taint, Version};
use serde_json::json;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub(crate) const PRIVATE_NETWORKS: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

/// Holds a release's program while it judges the settings.
pub(super) const SCRATCH: &str = "/var/lib/nodeseed/checking";

/// What the documents say of one node.
#[derive(Clone, Debug)]
pub struct Setup {
    pub spec: Spec,
    pub role: Role,
    pub pool_name: String,
    /// The pool's settings under the node's own. `k3s` and `kubeadm` here lie over the spec's.
    pub pool: Pool,
    /// A server that no other will join.
    pub standalone: bool,
    /// The seed's host, which no proxy may stand before.
    pub seed_host: Option<String>,
    /// Whether kubelets' serving certificates get approved. A keeper of the first release does not do that.
    pub has_approver: bool,
}

impl Setup {
    pub fn new(document: &NodeDocument, spec: &Spec) -> Result<Self> {
        let pool_name = document.pool.clone().unwrap_or_else(|| document.role.name().into());
        if document.seed.is_some() && spec.role_of(&pool_name) != Some(document.role) {
            let cause = format!("the cluster has no {} pool named {pool_name}", document.role.name());
            return Err(Problem::new(
                cause,
                "run `nodeseed apply` once cluster.yaml has the pool, or correct `pool` in the user-data",
            )
            .into());
        }
        let seed_url = document.seed.as_ref().and_then(|seed| url::Url::parse(&seed.url).ok());
        Ok(Self {
            pool: spec.pools.get(&pool_name).cloned().unwrap_or_default().overlaid(&document.node),
            spec: spec.clone(),
            role: document.role,
            pool_name,
            standalone: document.cluster.is_some(),
            has_approver: true,
            seed_host: seed_url
                .and_then(|url| url.host_str().map(|host| host.trim_matches(['[', ']']).into())),
        })
    }

    /// What the spec alone says of a pool's nodes.
    pub fn of_pool(spec: &Spec, name: &str) -> Self {
        Self {
            spec: spec.clone(),
            role: spec.role_of(name).unwrap_or(Role::Agent),
            pool_name: name.into(),
            pool: spec.pool(name),
            standalone: false,
            seed_host: None,
            has_approver: true,
        }
    }

    pub fn is_server(&self) -> bool {
        self.role == Role::Server
    }

    pub(crate) fn api_port(&self) -> u16 {
        self.spec.api_port.unwrap_or(DEFAULT_API_PORT)
    }

    /// The pool's variables as the user wrote them.
    pub(crate) fn user_env(&self) -> BTreeMap<String, String> {
        self.pool.env.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())).collect()
    }
}

/// A setup on one machine.
#[derive(Clone, Debug)]
pub struct LocalNode {
    pub setup: Setup,
    pub facts: Facts,
    pub id: String,
    pub name: String,
    pub version: Version,
}

impl std::ops::Deref for LocalNode {
    type Target = Setup;
    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl LocalNode {
    /// `name` is the one that the node has gone by, if it has begun to found or join.
    pub fn new(
        setup: Setup,
        facts: Facts,
        id: String,
        version: Version,
        name: Option<String>,
    ) -> Result<Self> {
        let mut node = Self { setup, facts, id, name: String::new(), version };
        let wanted = node.pool.name.as_deref().unwrap_or("{hostname}");
        node.name = name.unwrap_or_else(|| node.expand(wanted).to_lowercase());
        if !node::is_name(&node.name) {
            let cause = format!(
                "{:?} cannot be a node's name: that takes up to 63 letters, digits, - and .",
                node.name
            );
            return Err(
                Problem::new(cause, "change the host name, or set `name`, such as \"node-{id}\"").into()
            );
        }
        Ok(node)
    }

    fn expand(&self, template: &str) -> String {
        template
            .replace("{hostname}", &self.facts.hostname)
            .replace("{id}", self.id.get(..8).unwrap_or(&self.id))
            .replace("{ip}", self.address().to_string().replace(['.', ':'], "-").trim_matches('-'))
            .replace("{mac}", &self.facts.mac.replace(':', ""))
    }

    /// The one address of the Node, the API server, etcd and the pod network.
    pub fn address(&self) -> IpAddr {
        self.facts.addresses[0]
    }

    /// `address`, and one of the other family on a dual-stack cluster.
    pub fn addresses(&self) -> &[IpAddr] {
        let wanted = self.spec.pod_cidrs.len().max(1);
        &self.facts.addresses[..wanted.min(self.facts.addresses.len())]
    }

    /// The API of the server at `address`.
    pub(crate) fn api_at(&self, address: IpAddr) -> Endpoint {
        Endpoint { host: address.to_string(), port: self.api_port() }
    }

    pub fn provider_id(&self) -> Option<String> {
        self.pool.provider_id.as_deref().map(|template| self.expand(template))
    }

    /// The labels that a kubelet may register with. The rest are set through the API.
    pub(crate) fn kubelet_labels(&self) -> Vec<String> {
        let own = self.pool.labels.iter().filter(|(key, _)| kubelet_may_set(key));
        let own = own.map(|(key, value)| (key.as_str(), value.clone()));
        own.chain(self.marks()).map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// Tells the keeper who this is, and what it has registered with.
    fn marks(&self) -> Vec<(&'static str, String)> {
        let pool = &self.pool_name;
        let mut marks = vec![(node_labels::POOL, pool.clone())];
        if self.spec.seed.is_some() {
            let (mut labels, taints) = (self.spec.pool(pool).labels, super::taints_of(&self.spec, pool));
            labels.retain(|key, _| kubelet_may_set(key));
            let taints = if taints == self.taints() {
                node_labels::digest(pool, json!(taints))
            } else {
                node_labels::OWN.into()
            };
            let labels = node_labels::digest(pool, json!(labels));
            marks.extend([
                (node_labels::ID, self.id.clone()),
                (node_labels::SIGNS, "true".into()),
                (node_labels::LABELS, labels),
                (node_labels::TAINTS, taints),
            ]);
        }
        marks
    }

    pub fn taints(&self) -> Vec<Taint> {
        self.pool.taints.clone().unwrap_or_else(|| super::of(&self.spec).default_taints(self.role))
    }

    /// The user's SANs, and the endpoint.
    pub(crate) fn sans(&self) -> Vec<String> {
        self.spec
            .endpoint
            .iter()
            .map(|endpoint| endpoint.host.clone())
            .chain(self.spec.tls_sans.clone())
            .collect()
    }

    /// Every name and address by which clients may know the API, beside the servers' own.
    pub(crate) fn api_names(&self) -> impl Iterator<Item = String> {
        let passed = super::of(&self.spec).passed_api_names(self);
        super::kube_vip::sans(self)
            .into_iter()
            .chain([self.endpoint_name()])
            .chain(passed)
            .map(|name| name.to_lowercase())
    }

    /// The pool's variables, with the seed and the cluster's own traffic kept away from any proxy.
    pub fn env(&self) -> BTreeMap<String, String> {
        let (pods, services) = super::of(&self.spec).networks(self);
        let mut direct: Vec<String> =
            pods.iter().chain(&services).chain([&self.facts.network]).map(ToString::to_string).collect();
        direct.extend(self.facts.addresses.iter().map(ToString::to_string));
        // Other nodes may be in other subnets, and may come at any time.
        direct.extend(PRIVATE_NETWORKS.map(String::from));
        direct.extend(self.pool.host.node_networks.iter().map(ToString::to_string));
        direct.extend(super::of(&self.spec).cluster_domain(self).map(|domain| format!(".{domain}")));
        direct.extend([".svc".into(), ".cluster.local".into(), self.name.clone(), self.endpoint_name()]);
        direct.extend(self.sans().into_iter().chain(self.seed_host.clone()));
        proxy::with_no_proxy(&self.user_env(), &direct)
    }

    /// Stands for every live server where the spec names no endpoint and the distribution needs one.
    pub(crate) fn endpoint_name(&self) -> String {
        format!("{}-cluster-endpoint", self.spec.name)
    }
}
