//! A node of each pool on an example machine, by which a spec is judged before any node has it.

use crate::distro::{self, Installed, LocalNode, Setup};
use crate::node::pool;
use crate::sealing::agents_part;
use anyhow::{Context, Result};
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::{Pool, Release, Role, Spec, Version};
use std::collections::BTreeMap;

/// Each node gets only its own pool, and none of the add-ons' files, so all of them together cost what the spec does.
pub struct Examples {
    pools: BTreeMap<String, Pool>,
    for_servers: Spec,
    for_agents: Spec,
}

impl Examples {
    pub fn of(spec: &Spec) -> Self {
        let mut pools = spec.pools_or_default();
        pools.iter_mut().for_each(|(name, pool)| pool.role = spec.role_of(name));
        let mut for_servers = Spec { pools: BTreeMap::new(), fetched: None, ..spec.clone() };
        for addon in &mut for_servers.addons.custom {
            (addon.manifest, addon.chart, addon.secret_values, addon.values) = Default::default();
        }
        Self { pools, for_agents: agents_part(&for_servers), for_servers }
    }

    pub fn pools(&self) -> impl Iterator<Item = &String> {
        self.pools.keys()
    }

    /// Without what the keeper or the next boot sees to.
    pub fn node(&self, name: &str) -> Result<LocalNode> {
        let pool = self.pools.get(name).cloned().unwrap_or_default();
        let mut pool = Pool { labels: BTreeMap::new(), taints: None, name: None, provider_id: None, ..pool };
        pool.host.require_mounts.clear();
        let shared = if pool.role == Some(Role::Server) { &self.for_servers } else { &self.for_agents };
        let spec = Spec { pools: [(name.into(), pool)].into(), ..shared.clone() };
        let version =
            if let Release::Exact(version) = spec.version { version } else { Version::OF_A_CHANNEL };
        LocalNode::new(Setup::of_pool(&spec, name), Facts::example(), String::new(), version, None)
    }
}

/// A server that holds the whole spec, as a keeper does.
pub(crate) fn server(spec: &Spec) -> Result<LocalNode> {
    let examples = Examples::of(spec);
    let pool = examples.pools().find(|name| spec.role_of(name) == Some(Role::Server));
    let mut node = examples.node(pool.context("no pool holds servers")?)?;
    node.setup.spec = spec.clone();
    Ok(node)
}

/// All that the node would do to a blank machine, as a joiner and as the founder.
pub fn steps(node: &LocalNode) -> Result<Vec<Step>> {
    let distro = distro::of(&node.spec);
    let ticket = Ticket {
        cluster: String::new(),
        servers: vec![[192, 0, 2, 1].into()],
        join_credentials: distro.placeholder_join_credentials(node.role),
    };
    let mut steps = pool::files(node);
    steps.extend(distro.install_steps(node, &Installed::default())?);
    steps.extend(distro.join_steps(node, &ticket)?);
    if node.is_server() {
        steps.extend(distro.found_steps(node)?);
    }
    Ok(steps)
}
