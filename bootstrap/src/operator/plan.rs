//! The steps that a node would take on an example machine, with placeholders for every secret.

use crate::distro::{self, Installed, LocalNode, Setup};
use crate::host::User;
use crate::node::{disks, pool};
use crate::sealing::agents_part;
use anyhow::Result;
use ipnet::IpNet;
use nodeseed_core::model::facts::{Facts, Init};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::secret::scrub;
use nodeseed_core::spec::{AddressChoice, NodeDocument, Release, Spec, Version};
use nodeseed_protocol::{Role, RootKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    Founder,
    Joiner,
}

pub struct Phase {
    pub name: &'static str,
    pub steps: Vec<Step>,
}

/// The node of this document on that machine, with its secrets hidden.
fn example_node(document: &NodeDocument, spec: &Spec, facts: Facts) -> Result<(NodeDocument, LocalNode)> {
    let (mut document, mut spec) = (document.clone(), spec.clone());
    let distro = distro::of(&spec);
    if document.seed.is_some() {
        distro.derive_secrets(&mut spec, &RootKey::generate());
    }
    document.hide_secrets();
    spec.hide_secrets();
    if document.role == Role::Agent {
        spec = agents_part(&spec);
    }
    let version = match spec.version {
        Release::Exact(version) => version,
        Release::Channel(_) => Version::OF_A_CHANNEL,
    };
    let mut setup = Setup::new(&document, &spec)?;
    crate::cloud::Instance::example().fill(&mut setup.pool)?;
    let facts = with_address(facts, setup.pool.address.as_ref());
    let node = LocalNode::new(setup, facts, "0123456789abcdef".into(), version, None)?;
    Ok((document, node))
}

/// The machine is taken to have what the node's `address` asks for.
fn with_address(facts: Facts, choice: Option<&AddressChoice>) -> Facts {
    let (address, network) = match choice {
        None => return facts,
        Some(AddressChoice::Interface(name)) => return Facts { interface: name.clone(), ..facts },
        Some(AddressChoice::Address(address)) => {
            (*address, IpNet::new_assert(*address, if address.is_ipv4() { 24 } else { 64 }))
        }
        Some(AddressChoice::Network(network)) => {
            (network.hosts().take(10).last().unwrap_or(network.addr()), *network)
        }
    };
    let others = facts.addresses.iter().copied().filter(|other| other.is_ipv4() != address.is_ipv4());
    Facts { addresses: [address].into_iter().chain(others).collect(), network: network.trunc(), ..facts }
}

/// What this server would do to the cluster as its keeper.
pub(crate) fn addons(document: &NodeDocument, spec: &Spec, facts: Facts) -> Result<String> {
    Ok(scrub(&crate::addons::describe(&example_node(document, spec, facts)?.1)))
}

pub fn plan(document: &NodeDocument, spec: &Spec, part: Part, facts: Facts) -> Result<Vec<Phase>> {
    let (document, node) = example_node(document, spec, facts)?;
    let distro = distro::of(spec);
    let other_server = if node.address().is_ipv4() { "192.0.2.1" } else { "2001:db8::1" };
    let example = Ticket {
        cluster: String::new(),
        servers: vec![other_server.parse()?],
        join_credentials: distro.placeholder_join_credentials(document.role),
    };
    let ticket = document
        .join
        .as_ref()
        .and_then(|join| distro.ticket_for(join, document.role).ok())
        .unwrap_or(example);
    let hooks = &node.pool.hooks;
    let install = distro.install_steps(&node, &Installed::default())?;
    let (name, enter, ticket) = match part {
        Part::Founder => ("found", distro.found_steps(&node)?, None),
        Part::Joiner => ("join", distro.join_steps(&node, &ticket)?, Some(&ticket)),
    };
    let guard = if node.facts.init == Init::Systemd { disks::drop_ins(&node) } else { Vec::new() };
    let phases = [
        (
            "prepare",
            [
                guard,
                pool::hooks(&node, &hooks.boot),
                pool::needs(&node).files(),
                pool::files(&node),
                install,
                pool::hooks(&node, &hooks.pre_join),
            ]
            .concat(),
        ),
        (name, enter),
        (
            "settle",
            [distro.start_steps(&node, ticket)?, kubeconfigs(&node), pool::hooks(&node, &hooks.joined)]
                .concat(),
        ),
    ];
    Ok(phases
        .into_iter()
        .map(|(name, steps)| Phase { name, steps: steps.into_iter().map(scrubbed).collect() })
        .collect())
}

fn kubeconfigs(node: &LocalNode) -> Vec<Step> {
    let steps = |name: &String| {
        let home = if name == "root" { "/root".into() } else { format!("/home/{name}").into() };
        let user = User { uid: 0, gid: 0, home, shell: "/bin/bash".into() };
        pool::kubeconfig(node, name, &user, "<secret>\n".into())
    };
    node.pool.kubeconfig.users.iter().flat_map(steps).collect()
}

/// Catches what has no key of its own, such as the password in a proxy's URL.
fn scrubbed(mut step: Step) -> Step {
    if let Step::File { body: Content::Public(text) | Content::Private(text), .. } = &mut step {
        *text = text.split('\t').map(scrub).collect::<Vec<_>>().join("\t");
    }
    step
}
