//! Who belongs to the cluster, and what holds for all of it.

use super::node::ImportedHost;
use super::{Given, Member, Playbook, Result, Translator, values};
use crate::documents::directory::as_name;
use nodeseed_core::spec::{DEFAULT_API_PORT, Endpoint, Mistake, Role};
use serde_json::json;
use std::path::Path;

/// For an `airgap_dir` that makes no sense on a node.
const ARTIFACTS: &str = "/opt/nodeseed/artifacts";

impl Translator {
    pub(super) fn find_members(&mut self) -> Result<()> {
        let evaluator = self.evaluator.clone();
        let inventory = &evaluator.inventory;
        let roles = [
            (Role::Server, &["server_group", "group_name_master"][..], ["server", "master"]),
            (Role::Agent, &["agent_group"][..], ["agent", "node"]),
        ];
        let mut seen = std::collections::BTreeSet::new();
        for (role, variables, usual) in roles {
            let mut names = Vec::from(usual.map(String::from));
            for variable in variables {
                let holder = inventory.hosts.iter().find(|(_, host)| host.variable(variable).is_some());
                if let Some(given) =
                    holder.map(|(host, _)| self.of_host(host, variable)).transpose()?.flatten()
                {
                    self.account.carry(variable, "pools");
                    names = vec![given.text()];
                }
            }
            let hosts = names.iter().find_map(|name| {
                let mut groups = inventory.groups.iter().filter(|(_, hosts)| !hosts.is_empty());
                groups.find(|(group, _)| group.eq_ignore_ascii_case(name))
            });
            for host in hosts.into_iter().flat_map(|(_, hosts)| hosts) {
                if seen.insert(host) {
                    self.members.push(Member { host: host.clone(), role });
                }
            }
            if self.members.is_empty() {
                let fix =
                    "list them in the group `server` or `master`, or name yours with `-e server_group=NAME`";
                return Err(Mistake::new(&inventory.source, None, "has no servers", fix));
            }
        }

        let others: Vec<_> = inventory.hosts.keys().filter(|host| !seen.contains(host)).cloned().collect();
        if !others.is_empty() {
            self.account
                .note(format!("Neither servers nor agents, and so in no pool: {}.", others.join(", ")));
        }
        for file in &inventory.encrypted {
            self.account.note(format!(
                "{file} is encrypted and was not read. To import its variables, decrypt a copy and give it as `-e @FILE`."
            ));
        }
        Ok(())
    }

    /// The name by which the operator knows the cluster already.
    pub(crate) fn cluster_name(&mut self) -> Option<String> {
        let host = self.holders("cluster_context").into_iter().next()?;
        let name = as_name(&self.if_possible(&host, "cluster_context")?.text());
        (1..=63).contains(&name.len()).then_some(name)
    }

    pub(super) fn version(&mut self) -> Result<()> {
        let version = self.required("k3s_version")?;
        self.set("version", version.text(), &version);
        Ok(())
    }

    pub(super) fn token(&mut self) -> Result<()> {
        let names =
            if self.playbook == Playbook::K3sIo { ["token", "k3s_token"] } else { ["k3s_token", "token"] };
        for name in names {
            if let Some(token) = self.of_cluster(name)? {
                self.set_token("k3s.token", "k3s-token", &token);
                break;
            }
        }
        Ok(())
    }

    /// `validate` does not open a reference, so what `open` would refuse is dealt with here.
    pub(super) fn set_token(&mut self, path: &str, name: &str, token: &Given) {
        let text = token.text();
        // k3s's long form is `K10HASH::USER:PASSWORD`, and the hash is that of the old cluster's CA.
        let long =
            text.strip_prefix("K10").and_then(|rest| Some(rest.split_once("::")?.1.split_once(':')?.1));
        let password = long.unwrap_or(&text);
        if password.is_empty() {
            self.account.implied(&token.origin);
        } else if password.starts_with("K10")
            || password.contains('\n')
            || nodeseed_core::spec::is_bootstrap_token(password)
        {
            self.account
                .leave(&token.origin, "not a plain password on one line, so the token is derived instead");
        } else {
            let reference = self.secret(name, password, &token.origin);
            self.set(path, reference, token);
        }
    }

    /// Returns the variable with its host.
    pub(super) fn endpoint(&mut self) -> Result<Option<Given>> {
        let host = match self.playbook {
            Playbook::TechnoTim => Some(self.required("apiserver_endpoint")?),
            Playbook::K3sIo if self.holders("api_endpoint").is_empty() => self.known("master_ip")?,
            Playbook::K3sIo => self.known("api_endpoint")?,
        };
        let Some(host) = host else { return Ok(None) };
        let port = match self.known("api_port")? {
            Some(port) => {
                self.account.carry("api_port", "endpoint");
                port.text().parse().map_err(|_| port.refuse("not a port"))?
            }
            None => DEFAULT_API_PORT,
        };
        let mut endpoint: Endpoint =
            host.text().parse().map_err(|_| host.refuse("not a host name or an address"))?;
        if endpoint.port == DEFAULT_API_PORT {
            endpoint.port = port;
        }
        self.set("endpoint", endpoint.to_string(), &host);
        Ok(Some(Given { value: endpoint.host.into(), ..host }))
    }

    /// The server whose own address the endpoint is.
    pub(super) fn server_at(&mut self, endpoint: &str, nodes: &[ImportedHost]) -> Option<String> {
        let is_there = |node: &&ImportedHost| {
            let reached_at =
                self.evaluator.evaluate(&node.member.host, "ansible_host").and_then(|it| it.ok());
            let names = [
                reached_at.map(|it| values::text(&it.value)),
                node.own_address.as_ref().map(|it| it.0.to_string()),
            ];
            names.iter().flatten().chain([&node.member.host]).any(|name| name.eq_ignore_ascii_case(endpoint))
        };
        let host = &nodes.iter().filter(|node| node.member.role == Role::Server).find(is_there)?.member.host;
        self.account.note(format!(
            "The endpoint is the address of one server, {host}, and so a single point of failure. Give a load \
             balancer or `addons.kubeVip` instead, or remove `endpoint`."
        ));
        Some(host.clone())
    }

    /// What the playbook copies from the operator's machine.
    pub(super) fn files(&mut self) -> Result<()> {
        if let Some(airgap) = self.known("airgap_dir")? {
            let directory =
                Some(airgap.text()).filter(|path| path.starts_with('/')).unwrap_or(ARTIFACTS.into());
            self.account.note(format!(
                "Nothing copies airgap_dir to the nodes: put what `nodeseed artifacts --out` makes into the image, at {directory}."
            ));
            self.set("artifacts.directory", directory, &airgap);
        }
        let Some(manifests) = self.known("extra_manifests")? else { return Ok(()) };
        let mut names: Vec<String> = nodeseed_core::spec::names::PRESET_NAMES.map(String::from).into();
        for item in values::items(&manifests.value) {
            let path = self.evaluator.inventory.locate(&values::text(&item));
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let stem = as_name(&stem.chars().take(48).collect::<String>());
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            let name = [stem.clone()]
                .into_iter()
                .chain(numbered)
                .find(|name| !names.contains(name))
                .unwrap_or_default();
            if !path.starts_with(Path::new("~")) && !path.is_file() {
                self.account.note(format!("There is no file {}, which `up` will read.", path.display()));
            }
            let addon = json!([{"name": name, "manifest": {"file": path.display().to_string()}}]);
            self.set("addons.custom", addon, &Given { origin: manifests.origin.part(&name), value: item });
            names.push(name);
        }
        Ok(())
    }
}
