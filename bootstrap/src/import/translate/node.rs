//! One host's settings. Flags become first-class keys where there is one, and otherwise `k3s.config`.

use super::flags::{Invocation, is_repeatable};
use super::{
    Given, Member, Playbook, Result, Setting, Translator, Unknown, as_networks, as_number, as_words, values,
};
use crate::distro::K3S_SECRET_FLAGS;
use crate::import::draft::is_essential_flag;
use crate::import::report::Origin;
use crate::import::secrets::is_plain_variable;
use nodeseed_core::secret::looks_secret;
use nodeseed_core::spec::pass_through::reaches_k3s_agents;
use nodeseed_core::spec::{Mistake, Role};
use serde_json::{Value, json};
use std::net::IpAddr;

const USUAL_DATA_DIR: &str = "/var/lib/rancher/k3s";

pub(crate) struct ImportedHost {
    pub member: Member,
    /// With paths that start inside the pool.
    pub settings: Vec<Setting>,
    /// An address that is this host's alone.
    pub own_address: Option<(IpAddr, Origin)>,
}

impl ImportedHost {
    fn set(&mut self, path: &str, value: impl Into<Value>, given: &Given) {
        self.settings.push(Setting::new(path, value, &given.origin));
    }

    fn set_key(&mut self, path: &str, key: &str, value: impl Into<Value>, given: &Given) {
        self.settings.push(Setting::keyed(path, key, value, &given.origin));
    }
}

/// systemd fills in `${NAME}` when it starts k3s, and a template may have been kept from Ansible.
fn check_expanded(given: &Given) -> Result<()> {
    let text = given.text();
    if text.starts_with('$') || text.contains("${") || values::is_template(&text) {
        return Err(given.refuse("holds a variable that is not filled in"));
    }
    Ok(())
}

impl Translator {
    pub(super) fn node(&mut self, member: &Member) -> Result<ImportedHost> {
        let mut node = ImportedHost { member: member.clone(), settings: Vec::new(), own_address: None };
        let mut invocation = self.invocation(member)?;
        self.address(&mut invocation, &mut node);
        self.name(&mut invocation, &mut node);
        for (name, given) in &invocation.env {
            self.variable(name, given, &mut node);
        }
        for (flag, given) in &invocation.flags {
            if member.role == Role::Server && is_essential_flag(flag) {
                check_expanded(given)?;
            }
            if member.role == Role::Agent || !self.cluster_flag(flag, given)? {
                self.node_flag(flag, given, &mut node)?;
            }
        }
        self.host(&mut node)?;
        if member.role == Role::Server {
            self.check_nothing_essential_is_unread(&member.host, &invocation)?;
            self.kubeconfig(&mut node);
        }
        Ok(node)
    }

    fn address(&mut self, invocation: &mut Invocation, node: &mut ImportedHost) {
        let mut interface = invocation.take("flannel-iface").pop();
        if let Some(default) =
            interface.take_if(|it| Unknown::exactly(&it.text()) == Some(Unknown::DefaultInterface))
        {
            self.account.implied(&default.origin);
        }
        // A node finds its address of the other family on the same interface.
        let address = invocation.take("node-ip").into_iter().next();
        let first = address.as_ref().and_then(|given| values::words(&given.value).into_iter().next());
        let mut chosen = None;
        match (address.zip(first.as_deref()), &interface) {
            (None, None) => {}
            (None, Some(interface)) => chosen = Some((interface.text(), interface.clone())),
            (Some((given, text)), _) => match (Unknown::exactly(text), text.parse()) {
                (Some(Unknown::Address { host, interface }), _) if host == node.member.host => {
                    self.account.implied(&given.origin);
                    chosen = interface.map(|name| (name, given));
                }
                (_, Ok(address)) => node.own_address = Some((address, given.origin)),
                _ => chosen = Some((text.into(), given)),
            },
        }
        if let Some((address, given)) = &chosen {
            node.set("address", address.as_str(), given);
        }
        match interface {
            Some(given) if chosen.is_some_and(|(address, _)| address == given.text()) => {
                self.account.implied(&given.origin)
            }
            Some(given) => node.set("k3s.config.flannel-iface", given.text(), &given),
            None => {}
        }
        let is_the_nodes = |text: &String| match &first {
            Some(first) => first == text,
            None => {
                Unknown::exactly(text)
                    == Some(Unknown::Address { host: node.member.host.clone(), interface: None })
            }
        };
        let repeats_it =
            |(flag, given): &mut (String, Given)| flag == "advertise-address" && is_the_nodes(&given.text());
        invocation
            .flags
            .extract_if(.., repeats_it)
            .for_each(|(_, given)| self.account.implied(&given.origin));
    }

    fn name(&mut self, invocation: &mut Invocation, node: &mut ImportedHost) {
        let (name, with_id) = (invocation.take("node-name").pop(), invocation.take("with-node-id").pop());
        let hostname = Unknown::Hostname { host: node.member.host.clone() }.marker();
        let base =
            name.as_ref().map_or("{hostname}".into(), |name| name.text().replace(&hostname, "{hostname}"));
        let template = if with_id.as_ref().is_some_and(Given::is_true) { base + "-{id}" } else { base };
        for given in name.iter().chain(&with_id) {
            if template == "{hostname}" {
                self.account.implied(&given.origin);
            } else {
                node.set("name", template.as_str(), given);
            }
        }
    }

    fn variable(&mut self, name: &str, given: &Given, node: &mut ImportedHost) {
        let text = given.text();
        let is_secret =
            !is_plain_variable(name, &text) || self.secrets.are_in(&text) || Unknown::within(&text).is_some();
        let value =
            if is_secret && !text.is_empty() { self.secret(name, &text, &given.origin) } else { text.into() };
        node.set_key("env", name, value, given);
    }

    /// False if this flag of a server does not concern the whole cluster.
    fn cluster_flag(&mut self, flag: &str, given: &Given) -> Result<bool> {
        let text = given.text();
        match flag {
            "cluster-cidr" => self.set("podCidrs", as_networks(&given.clone().known()?.value), given),
            "service-cidr" => self.set("serviceCidrs", as_networks(&given.clone().known()?.value), given),
            "https-listen-port" => self.set("apiPort", as_number(&given.clone().known()?.value), given),
            "tls-san" => {
                for name in values::words(&given.value) {
                    match Unknown::exactly(&name) {
                        // k3s puts these into each server's certificate anyway.
                        Some(Unknown::Hostname { .. } | Unknown::Address { interface: None, .. }) => {
                            self.account.implied(&given.origin);
                        }
                        Some(unknown) if !unknown.is_fact() => return Err(given.refuse(unknown.cause())),
                        _ => self.set("tlsSans", [name], given),
                    }
                }
            }
            "token" => self.set_token("k3s.token", "k3s-token", given),
            "agent-token" => self.set_token("k3s.agentToken", "k3s-agent-token", given),
            "datastore-endpoint" if text.is_empty() => self.account.implied(&given.origin),
            "datastore-endpoint" => {
                let reference = self.secret(flag, &text, &given.origin);
                self.set("datastore.endpoint", reference, given);
                self.account.carry("use_external_database", "datastore");
                self.account.note(
                    "The datastore holds the old cluster, which `node adopt` continues. A new cluster needs an empty database."
                        .into(),
                );
            }
            "flannel-backend" | "disable-network-policy" if self.chosen_network().is_some() => {
                self.account.implied(&given.origin);
            }
            "flannel-backend" if text == "none" => self.set("cni", "none", given),
            "flannel-backend" => self.set("cni.flannel.backend", text.trim_end_matches("-native"), given),
            "disable-kube-proxy" if given.is_true() => self.set("kubeProxy", false, given),
            "cluster-init" => self.account.implied(&given.origin),
            "disable" => return given.clone().known().map(|_| false),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn node_flag(&mut self, flag: &str, given: &Given, node: &mut ImportedHost) -> Result<()> {
        let (text, is_agent) = (given.text(), node.member.role == Role::Agent);
        let mut leave = |reason| self.account.leave(&given.origin, reason);
        match (flag, K3S_SECRET_FLAGS.iter().find(|(name, _)| *name == flag)) {
            ("server", _) => leave("nodes learn from the seed which server to join"),
            ("token" | "token-file", _) if is_agent => leave("agents get their token from the seed"),
            ("config" | "cluster-reset" | "disable-agent" | "disable-apiserver", _) => {
                leave("nodeseed cannot run k3s with this flag");
            }
            _ if is_agent && !reaches_k3s_agents(flag) => leave("not a flag of a k3s agent"),
            (_, Some((_, variable))) => self.variable(variable, given, node),
            ("node-taint", _) => node.set("taints", as_words(&given.value), given),
            ("node-label", _) => {
                for label in values::words(&given.value) {
                    let (key, value) = label.split_once('=').unwrap_or((&label, ""));
                    node.set_key("labels", key, value, given);
                }
            }
            _ if is_essential_flag(flag) && self.secrets.are_in(&text) => {
                return Err(given.refuse("seems to hold a secret, and `k3s.config` takes no reference"));
            }
            _ if self.secrets.are_in(&text)
                || (looks_secret(flag) && !given.value.is_boolean() && flag != "etcd-s3-config-secret") =>
            {
                leave(
                    "seems to hold a secret, and `k3s.config` takes no reference; put it into a file in \
                       /etc/rancher/k3s/config.yaml.d with the pool's `files`",
                );
            }
            ("disable", _) => node.set_key("k3s.config", flag, as_words(&given.value), given),
            _ if is_repeatable(flag) => node.set_key("k3s.config", flag, [text], given),
            _ => node.set_key("k3s.config", flag, given.value.clone(), given),
        }
        Ok(())
    }

    /// What shows that a server runs with an essential flag which is not among those that were read.
    fn check_nothing_essential_is_unread(&mut self, host: &str, invocation: &Invocation) -> Result<()> {
        let has = |name: &str| invocation.flags.iter().any(|(flag, _)| flag == name);
        if let Some(switch) = self.if_possible(host, "use_external_database")
            && switch.is_true()
            && !has("datastore-endpoint")
        {
            let fix =
                "add --datastore-endpoint to extra_server_args, or give `-e use_external_database=false`";
            return Err(switch.origin.mistake("true, but no flag names the datastore", fix));
        }
        let Some(arguments) = self.evaluator.variable(host, "server_init_args") else { return Ok(()) };
        let text = values::text(&arguments.value);
        let flags = text.split("--").skip(1).filter_map(|rest| rest.split(['=', ' ', '\n']).next());
        match flags.into_iter().find(|flag| is_essential_flag(flag) && !has(flag)) {
            None => Ok(()),
            Some(flag) => Err(Mistake {
                key: format!("server_init_args (--{flag})"),
                ..Mistake::new(
                    &arguments.file,
                    arguments.line,
                    "import does not read this variable",
                    "give the flag in extra_server_args",
                )
            }),
        }
    }

    fn host(&mut self, node: &mut ImportedHost) -> Result<()> {
        let host = node.member.host.clone();
        for (name, path, when_off) in
            [("disable_swap", "host.swap", "keep"), ("manage_firewall", "host.firewall", "ignore")]
        {
            match self.if_possible(&host, name) {
                Some(switch) if switch.is_true() => self.account.implied(&switch.origin),
                Some(switch) => node.set(path, when_off, &switch),
                None => {}
            }
        }
        match self.of_host(&host, "k3s_server_location")?.map(Given::known).transpose()? {
            Some(place) if place.text().trim_end_matches('/') == USUAL_DATA_DIR => {
                self.account.implied(&place.origin)
            }
            Some(place) => node.set("k3s.config.data-dir", place.text(), &place),
            None => {}
        }
        if let Some(switch) =
            self.if_possible(&host, "use_external_database").filter(|switch| !switch.is_true())
        {
            self.account.implied(&switch.origin);
        }
        Ok(())
    }

    fn kubeconfig(&mut self, node: &mut ImportedHost) {
        let host = node.member.host.clone();
        if self.evaluator.inventory.hosts[&host].variable("cluster_context").is_some()
            && let Some(context) = self.if_possible(&host, "cluster_context")
        {
            node.set("kubeconfig.context", context.text(), &context);
        }
        let switch = self.if_possible(&host, "user_kubectl");
        switch.iter().for_each(|switch| self.account.implied(&switch.origin));
        if switch.is_none_or(|switch| switch.is_true())
            && let Some(user) = self.if_possible(&host, "ansible_user")
        {
            let mut kubeconfig = json!({"users": [user.text()]});
            if self.playbook == Playbook::K3sIo {
                kubeconfig["export"] = true.into();
                kubeconfig["completion"] = true.into();
            }
            node.set("kubeconfig", kubeconfig, &user);
            self.account.note("The servers' image needs the user that `kubeconfig.users` names.".into());
        }
    }
}
