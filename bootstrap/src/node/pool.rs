//! The pool settings that are the same on every distribution, as steps.

use crate::distro::{self, LocalNode, Setup};
use crate::host::{Failed, Host, Needs, User};
use crate::log::say;
use anyhow::{Result, bail};
use ipnet::IpNet;
use nodeseed_core::model::history::shortened;
use nodeseed_core::model::step::{Command, Content, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::scrub;
use nodeseed_core::spec::{AddressChoice, Pool, Role};
use std::collections::BTreeSet;
use std::path::PathBuf;

fn switched_on(sysctls: [&str; 2]) -> [(String, String); 2] {
    sysctls.map(|key| (key.into(), "1".into()))
}

/// What any cluster asks of a machine.
pub(crate) fn basic_needs(role: Role) -> Needs {
    Needs {
        modules: ["overlay", "br_netfilter"].map(String::from).into(),
        sysctls: switched_on(["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"]).into(),
        state_dirs: vec!["/var/lib/nodeseed".into()],
        ..Needs::new(role)
    }
}

pub(crate) fn needs(node: &LocalNode) -> Needs {
    let distro = distro::of(&node.spec);
    let (pods, services) = distro.networks(node);
    let mut needs =
        Needs { settings: node.pool.host.clone(), node_name: node.name.clone(), ..basic_needs(node.role) };
    if pods.iter().any(|network| network.addr().is_ipv6()) {
        needs
            .sysctls
            .extend(switched_on(["net.ipv6.conf.all.forwarding", "net.bridge.bridge-nf-call-ip6tables"]));
    }
    needs.trusted_networks.extend(pods.into_iter().chain(services));
    needs
        .public_ports
        .extend(node.is_server().then(|| node.api_port()).into_iter().chain(node.pool.ready_port));
    needs.peers = own_networks(node, [node.facts.network]);
    // One of the pool's files is not there yet.
    needs.resolver =
        distro.pod_resolver(node).filter(|path| node.pool.files.iter().all(|file| file.path != *path));
    distro.needs(node, &mut needs);
    crate::addons::needs(node, &mut needs);
    needs
}

/// Where a firewall takes every machine for a node: the user's networks, and the node's own if they are private.
pub(crate) fn own_networks(node: &LocalNode, subnets: impl IntoIterator<Item = IpNet>) -> BTreeSet<IpNet> {
    let private = distro::PRIVATE_NETWORKS.map(str::parse::<IpNet>);
    let is_own = |network: &IpNet| {
        network.prefix_len() < network.max_prefix_len()
            && private.iter().flatten().any(|it| it.contains(network))
    };
    let chosen = match node.pool.address {
        Some(AddressChoice::Network(network)) => Some(network),
        _ => None,
    };
    let own = subnets.into_iter().chain(chosen).filter(is_own);
    own.chain(node.pool.host.node_networks.iter().copied()).map(|network| network.trunc()).collect()
}

pub(crate) fn files(setup: &Setup) -> Vec<Step> {
    let step = |file: &nodeseed_core::spec::UserFile| Step::File {
        path: file.path.clone(),
        mode: file.mode.map_or(0o600, |mode| mode.0),
        owner: file.owner.clone(),
        body: Content::Private(file.content.expose().into()),
    };
    let distro = distro::of(&setup.spec);
    setup.pool.files.iter().filter(|file| !distro.merges_file(setup, &file.path)).map(step).collect()
}

/// What is known of the node reaches a hook as variables, never as part of its text.
pub(crate) fn hooks(node: &LocalNode, scripts: &[String]) -> Vec<Step> {
    let facts = [
        ("NODESEED_CLUSTER", node.spec.name.clone()),
        ("NODESEED_NAME", node.name.clone()),
        ("NODESEED_ADDRESS", node.address().to_string()),
        ("NODESEED_ROLE", node.role.name().into()),
        ("NODESEED_POOL", node.pool_name.clone()),
    ];
    let env = facts.map(|(name, value)| (name.to_owned(), value));
    let step = |script: &String| {
        Step::Run(Command { env: env.clone().into(), ..Command::new("sh", &["-ec", script]) })
    };
    scripts.iter().map(step).collect()
}

pub(crate) async fn run_hooks(host: &Host, node: &LocalNode, kind: &str, scripts: &[String]) -> Result<()> {
    for (script, step) in scripts.iter().zip(hooks(node, scripts)) {
        let _task = host.begin(format!("running a {kind} hook"));
        let Err(error) = host.apply(&[step]).await else { continue };
        let Failed { status, said, .. } = error.downcast::<Failed>()?;
        say(&said);
        let script = shortened(&scrub(script.trim()).replace('\n', "; "), 60);
        let last_word = said.lines().last().map(|line| format!(" and said: {line}")).unwrap_or_default();
        let again = if kind == "preReboot" { "" } else { "; it is run again until it succeeds" };
        bail!(Problem::new(
            format!("a {kind} hook failed: `{script}` ended with {status}{last_word}"),
            format!("provide what it needs, or correct the pool's `hooks.{kind}`{again}"),
        ));
    }
    Ok(())
}

pub(crate) fn context_name(setup: &Setup) -> &str {
    setup.pool.kubeconfig.context.as_deref().unwrap_or(&setup.spec.name)
}

pub(crate) fn kubeconfig_path(user: &User) -> PathBuf {
    user.home.join(".kube/config")
}

pub(crate) fn kubeconfig(setup: &Setup, name: &str, user: &User, text: String) -> Vec<Step> {
    let owner = Some(name.to_owned());
    let mut steps = vec![
        Step::Directory { path: user.home.join(".kube"), mode: 0o700, owner: owner.clone() },
        Step::File { path: kubeconfig_path(user), mode: 0o600, owner, body: Content::Private(text) },
    ];
    let wishes = &setup.pool.kubeconfig;
    let mut lines = String::new();
    if wishes.export.unwrap_or(distro::of(&setup.spec).needs_kubeconfig_variable()) {
        lines += "export KUBECONFIG=\"$HOME/.kube/config\"\n";
    }
    if let Some(shell) = completing_shell(user).filter(|_| wishes.completion == Some(true)) {
        let name = setup.pool.kubectl.as_deref().unwrap_or("kubectl");
        let command = shlex::try_quote(name).unwrap_or_default();
        lines += &format!("source <({command} completion {shell})\n");
        // The script attaches itself only to the name `kubectl`.
        match (name, shell) {
            ("kubectl", _) => {}
            (_, "zsh") => lines += &format!("compdef _kubectl {command}\n"),
            _ => lines += &format!("complete -o default -F __start_kubectl {command}\n"),
        }
    }
    steps.extend((!lines.is_empty()).then(|| profile(name, user, lines)));
    steps
}

fn completing_shell(user: &User) -> Option<&'static str> {
    ["bash", "zsh"].into_iter().find(|shell| user.shell.ends_with(shell))
}

pub(crate) fn profile(name: &str, user: &User, text: String) -> Step {
    let file = completing_shell(user).map_or(".profile".into(), |shell| format!(".{shell}rc"));
    Step::Block { path: user.home.join(file), owner: Some(name.into()), text }
}

/// Of its pool an adopted server takes only what helps to find its files, and changes nothing on it.
pub(crate) fn hands_off(pool: &Pool) -> Pool {
    let Pool { k3s, kubeadm, ready_port, drain_deadline, .. } = pool.clone();
    Pool { k3s, kubeadm, ready_port, drain_deadline, ..Pool::default() }
}
