//! What k3s reads when it starts. Written when a node founds, joins or takes its turn to change.

use super::options::Options;
use super::tokens::{self, JoinCredentials};
use super::{K3s, data, layout, registries};
use crate::distro::traits::Settings;
use crate::distro::{LocalNode, Setup, audit, kube_vip, oidc};
use crate::host::units;
use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use nodeseed_core::list;
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Content, ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::{Cni, Endpoint, Flannel, FlannelBackend, PassThrough, Swap, yaml};
use serde_json::{Value, json};

/// Keys of `k3s.config` that hold a secret, and the variable that k3s also takes it from.
pub(crate) const SECRET_KEYS: [(&str, &str); 4] = [
    ("etcd-s3-access-key", "AWS_ACCESS_KEY_ID"),
    ("etcd-s3-secret-key", "AWS_SECRET_ACCESS_KEY"),
    ("etcd-s3-session-token", "AWS_SESSION_TOKEN"),
    ("vpn-auth", "K3S_VPN_AUTH"),
];
const DATASTORE_VARIABLE: &str = "K3S_DATASTORE_ENDPOINT";
/// With one of these in the pool's `env`, a founder would join something else.
const STALE_VARIABLES: [&str; 4] = ["K3S_URL", "K3S_TOKEN", "K3S_TOKEN_FILE", DATASTORE_VARIABLE];

pub(crate) fn has_etcd(setup: &Setup) -> bool {
    setup.is_server() && !setup.standalone && datastore_endpoint(setup).is_none()
}

/// Its spec is made up, and says nothing of the cluster's networks or datastore.
pub(super) fn joins_by_document(setup: &Setup) -> bool {
    setup.spec.seed.is_none() && !setup.standalone
}

pub(crate) fn datastore_endpoint(setup: &Setup) -> Option<String> {
    let endpoint = match &setup.spec.datastore {
        Some(datastore) => Some(&datastore.endpoint),
        None => setup.pool.env.get(DATASTORE_VARIABLE).filter(|_| joins_by_document(setup)),
    };
    endpoint.filter(|_| setup.is_server()).map(|endpoint| endpoint.expose().trim().into())
}

/// Where a server's API listens on loopback. Agents are told to have their balancer there too.
pub(crate) fn local_api_port(setup: &Setup) -> u16 {
    setup.api_port().saturating_add(1)
}

pub(crate) fn mode(setup: &Setup) -> u32 {
    setup.pool.k3s.config_mode.or(setup.spec.k3s.config_mode).map_or(0o600, |mode| mode.0)
}

/// Finds, before anything is installed, what k3s would exit on or nodeseed could not live with.
pub(crate) fn check(setup: &Setup) -> Result<()> {
    let options = Options::of(setup);

    ensure!(
        layout::data_dir(setup).starts_with('/'),
        Problem::new("`data-dir` is not an absolute path below /", "write one like /srv/k3s")
    );
    let secret = SECRET_KEYS.iter().find(|(key, _)| options.get(key).is_some());
    if let Some((key, variable)) = secret.filter(|_| mode(setup) & 0o044 != 0) {
        let cause = format!("`k3s.configMode` would let other users read `{key}`");
        return Err(Problem::new(cause, format!("give it as {variable} in the pool's `env`")).into());
    }
    tokens::Passwords::of(setup).map(drop)
}

/// k3s exits unless the node has one address for each pod network, in the same order.
pub(crate) fn check_families(node: &LocalNode) -> Result<()> {
    let pods = K3s.networks(node).0;
    let families = pods.iter().map(|network| network.addr().is_ipv6());
    let fits = families.eq(node.facts.addresses.iter().take(pods.len()).map(|address| address.is_ipv6()));
    let cause = format!(
        "this node's addresses ({}) do not match the families of the pod networks ({})",
        list::comma_separated(&node.facts.addresses),
        list::comma_separated(&pods)
    );
    let fix = "give the machine an address of each family, and let `address` choose one of the first";
    ensure!(fits || Options::of(node).get("node-ip").is_some(), Problem::new(cause, fix));
    Ok(())
}

/// An endpoint that an add-on holds must not hold up a join, and a server cannot join through itself.
pub(crate) fn joins_through(node: &LocalNode) -> Option<Endpoint> {
    let is_own = |host: &str| host.parse().is_ok_and(|address| node.facts.addresses.contains(&address));
    node.spec
        .endpoint
        .clone()
        .filter(|endpoint| node.spec.addons.kube_vip.is_none() && !is_own(&endpoint.host))
}

/// That, or else every other server.
pub(crate) fn join_targets(node: &LocalNode, ticket: &Ticket) -> Vec<Endpoint> {
    joins_through(node).map_or_else(|| other_servers(node, ticket), |endpoint| vec![endpoint])
}

/// The static pod of a server, or its removal.
pub(crate) fn kube_vip(node: &LocalNode) -> Vec<Step> {
    // k3s makes this directory private only if it is the one to make it.
    let private =
        Step::Directory { path: layout::in_data_dir(node, "agent").into(), mode: 0o700, owner: None };
    let pods = layout::in_data_dir(node, "agent/pod-manifests");
    let private = kube_vip::of(node).map(|_| private);
    private.into_iter().chain(kube_vip::step(node, &pods, layout::ADMIN_KUBECONFIG)).collect()
}

pub(crate) fn other_servers(node: &LocalNode, ticket: &Ticket) -> Vec<Endpoint> {
    let others = ticket.servers.iter().filter(|address| !node.facts.addresses.contains(address));
    others.map(|&address| node.api_at(address)).collect()
}

/// Founds without a ticket. Starts the service, but not at boot. `encrypts` is our default, as the cluster has it.
pub(crate) fn steps(node: &LocalNode, ticket: Option<&Ticket>, encrypts: bool) -> Result<Vec<Step>> {
    check(node)?;
    let mut draft = Draft::default();
    draft.describe_node(node);
    if node.is_server() {
        draft.describe_control_plane(node);
        draft.describe_datastore(node);
        if encrypts && data::custom_encryption(node).is_none() {
            draft.set(data::ENCRYPTION_FLAG, true);
        }
    }
    draft.describe_way_in(node, ticket)?;
    Options::of(node).lay_over(&mut draft.config);

    let secrets: Vec<&Value> = SECRET_KEYS.iter().filter_map(|(key, _)| draft.config.get(*key)).collect();
    secrets.iter().filter_map(|secret| secret.as_str()).for_each(conceal);
    let content = if secrets.is_empty() { Content::Public } else { Content::Private };
    let body = content(yaml::write(&draft.config.into()));

    let mut steps = draft.files;
    if ticket.is_none() && kube_vip::of(node).is_some() {
        steps.extend(kube_vip(node));
    }
    steps.extend(registries::step(&node.spec.registries));
    steps.extend(super::containerd::steps(node)?);
    steps.push(env_file(node));
    steps.push(Step::File { path: layout::CONFIG.into(), mode: mode(node), owner: None, body });
    // A joining server that votes must come back after a power cut, with or without the seed.
    steps.extend(ticket.map(|_| Step::service(layout::service(node.role), ServiceState::Enabled)));
    steps.push(Step::service(layout::service(node.role), ServiceState::Current));
    Ok(steps)
}

/// Our part of `config.yaml`, and the files that it names.
#[derive(Default)]
struct Draft {
    config: PassThrough,
    files: Vec<Step>,
}

impl Draft {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.config.insert(key.into(), value.into());
    }

    fn set_list(&mut self, key: &str, items: impl IntoIterator<Item = impl ToString>) {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        if !items.is_empty() {
            self.set(key, items);
        }
    }

    fn set_secret_file(&mut self, key: &str, path: &str, secret: &str) {
        self.files.push(Step::private_file(path, format!("{}\n", secret.trim())));
        self.set(key, path);
    }

    fn describe_node(&mut self, node: &LocalNode) {
        self.set("node-name", node.name.as_str());
        self.set_list("node-ip", node.facts.addresses.iter().take(K3s.networks(node).0.len().max(1)));
        if node.spec.uses_flannel() {
            self.set("flannel-iface", node.facts.interface.as_str());
        }
        self.set_list("node-label", node.kubelet_labels());
        self.set_list("node-taint", node.taints());
        let provider = node.provider_id().map(|id| format!("provider-id={id}"));
        let swap = (node.pool.host.swap == Some(Swap::Keep)).then(|| "fail-swap-on=false".to_owned());
        self.set_list("kubelet-arg", provider.into_iter().chain(swap));
        if node.facts.selinux_enforcing {
            self.set("selinux", true);
        }
        if !node.is_server() && node.spec.api_port.is_some() {
            self.set("lb-server-port", local_api_port(node));
        }
    }

    fn describe_control_plane(&mut self, node: &LocalNode) {
        let spec = &node.spec;
        self.set("advertise-address", node.address().to_string());
        self.set_list("tls-san", kube_vip::sans(node));
        if let Some(port) = spec.api_port {
            self.set("https-listen-port", port);
        }
        let (pods, services) = K3s.networks(node);
        if !joins_by_document(node) {
            self.set_list("cluster-cidr", &pods);
            self.set_list("service-cidr", &services);
            let is_private =
                |network: &IpNet| matches!(network, IpNet::V6(v6) if v6.addr().is_unique_local());
            if spec.uses_flannel() && pods.iter().any(is_private) {
                self.set("flannel-ipv6-masq", true);
            }
        }
        if let Some(Cni::Flannel(Flannel { backend: Some(backend), .. })) = spec.cni {
            let is_wireguard = backend == FlannelBackend::Wireguard;
            self.set(
                "flannel-backend",
                if is_wireguard { json!("wireguard-native") } else { json!(backend) },
            );
        }
        if spec.has_address_pools() {
            self.set_list("disable", ["servicelb"]);
        }
        if !spec.uses_flannel() {
            self.set("flannel-backend", "none");
            self.set("disable-network-policy", true);
        }
        if spec.kube_proxy == Some(false) {
            self.set("disable-kube-proxy", true);
        }
        let audit = spec
            .audit
            .iter()
            .map(|it| audit::policy_and_flags(it, layout::AUDIT_POLICY))
            .map(|(file, flags)| (Some(file), flags));
        let oidc = spec.oidc.iter().map(|it| oidc::authority_and_flags(it, layout::OIDC_AUTHORITY));
        let (files, flags): (Vec<_>, Vec<_>) = audit.chain(oidc).unzip();
        self.files.extend(files.into_iter().flatten());
        self.set_list(
            "kube-apiserver-arg",
            flags.concat().iter().map(|(flag, value)| format!("{flag}={value}")),
        );
    }

    fn describe_datastore(&mut self, node: &LocalNode) {
        let Some(datastore) = &node.spec.datastore else { return };
        for (key, file, pem) in [
            ("datastore-cafile", "ca.crt", &datastore.ca),
            ("datastore-certfile", "client.crt", &datastore.cert),
            ("datastore-keyfile", "client.key", &datastore.key),
        ] {
            if let Some(pem) = pem {
                self.set_secret_file(key, &format!("{}/{file}", layout::DATASTORE_TLS), pem.expose());
            }
        }
    }

    fn describe_way_in(&mut self, node: &LocalNode, ticket: Option<&Ticket>) -> Result<()> {
        let passwords = tokens::Passwords::of(node)?;
        let token =
            ticket.map(JoinCredentials::of).transpose()?.map(|join_credentials| join_credentials.token);
        if let Some(token) = token.or(passwords.server) {
            self.set_secret_file("token-file", layout::TOKEN, &token);
        }
        if let Some(password) = passwords.agent {
            self.set_secret_file("agent-token-file", layout::AGENT_TOKEN, &password);
        }
        match ticket {
            None if has_etcd(node) => self.set("cluster-init", true),
            Some(ticket) if datastore_endpoint(node).is_none() => {
                let target = join_targets(node, ticket).into_iter().next().with_context(no_server)?;
                self.set("server", format!("https://{target}"));
            }
            _ => {}
        }
        Ok(())
    }
}

pub(crate) fn no_server() -> Problem {
    Problem::new("the cluster has no other server to join through", "bring back one of its servers")
}

fn env_file(node: &LocalNode) -> Step {
    let mut env = node.env();
    env.retain(|name, _| !STALE_VARIABLES.contains(&name.as_str()));
    if let Some(endpoint) = datastore_endpoint(node) {
        conceal(&endpoint);
        // MySQL's form is not a URL.
        let login =
            endpoint.rsplit_once('@').and_then(|(start, _)| start.split_once("://")?.1.split_once(':'));
        login.inspect(|(_, password)| conceal(password));
        env.insert(DATASTORE_VARIABLE.into(), endpoint);
    }
    let text = match node.facts.init {
        Init::Systemd => units::systemd_env_file(&env),
        Init::OpenRc => units::shell_env_file(&env),
    };
    Step::private_file(layout::env_file(node.role, node.facts.init), text)
}
