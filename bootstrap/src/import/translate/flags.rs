//! What one host's k3s is told, by its environment, its `config.yaml` and its arguments.

use super::{Given, Member, Result, Translator, Unknown, values};
use nodeseed_core::spec::Role;
use serde_json::Value;

/// Beside any `*-arg`, these may be given many times.
const REPEATABLE: &str = "airgap-extra-registry cluster-cidr cluster-dns disable node-external-dns node-external-ip \
    node-internal-dns node-ip node-label node-taint service-cidr tls-san";
const ALIASES: [(&str, &str); 8] = [
    ("c", "config"),
    ("d", "data-dir"),
    ("i", "node-ip"),
    ("l", "log"),
    ("o", "write-kubeconfig"),
    ("s", "server"),
    ("t", "token"),
    ("no-deploy", "disable"),
];
/// Variables that stand for flags which nodeseed sets.
const FLAG_VARIABLES: [(&str, &str); 6] = [
    ("K3S_TOKEN", "token"),
    ("K3S_TOKEN_FILE", "token-file"),
    ("K3S_AGENT_TOKEN", "agent-token"),
    ("K3S_URL", "server"),
    ("K3S_NODE_NAME", "node-name"),
    ("K3S_DATASTORE_ENDPOINT", "datastore-endpoint"),
];

type Named = Vec<(String, Given)>;

#[derive(Default)]
pub(crate) struct Invocation {
    /// One entry for each value of a repeatable flag, and the last word on any other.
    pub flags: Named,
    pub env: Named,
}

impl Invocation {
    fn add_flag(&mut self, name: &str, given: Given) {
        let name = name.trim_end_matches('+');
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
        if is_repeatable(name) {
            let items = values::items(&given.value).into_iter();
            self.flags
                .extend(items.map(|value| (name.into(), Given { value, origin: given.origin.clone() })));
        } else {
            self.take(name);
            self.flags.push((name.into(), given));
        }
    }

    fn add_variable(&mut self, name: &str, value: Value, source: &Given) {
        let given = Given { value, origin: source.origin.part(name) };
        match FLAG_VARIABLES.iter().find(|(variable, _)| *variable == name) {
            Some((_, flag)) => self.add_flag(flag, given),
            None => {
                self.env.retain(|(other, _)| other != name);
                self.env.push((name.into(), given));
            }
        }
    }

    /// Removes a flag, and returns its values.
    pub(crate) fn take(&mut self, name: &str) -> Vec<Given> {
        self.flags.extract_if(.., |(other, _)| other == name).map(|(_, given)| given).collect()
    }
}

pub(crate) fn is_repeatable(flag: &str) -> bool {
    flag.ends_with("-arg") || REPEATABLE.split(' ').any(|name| name == flag)
}

impl Translator {
    pub(super) fn invocation(&mut self, Member { host, role }: &Member) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        self.environment(host, &mut invocation)?;
        let role = Role::name(*role);
        if let Some(file) = self.container(host, &format!("{role}_config_yaml"))? {
            let mut keys = file.map()?;
            keys.retain(|_, value| !value.is_null());
            if keys.is_empty() {
                self.account.implied(&file.origin);
            }
            for (key, value) in keys {
                invocation.add_flag(&key, Given { value, origin: file.origin.part(&key) });
            }
        }
        if let Some(arguments) = self.container(host, &format!("extra_{role}_args"))? {
            self.arguments(&arguments, &mut invocation)?;
        }
        Ok(invocation)
    }

    /// A variable whose parts are accounted for one by one.
    fn container(&mut self, host: &str, name: &str) -> Result<Option<Given>> {
        let given = self.of_host(host, name)?;
        if let Some(empty) = given.as_ref().filter(|given| ["", "[]", "{}"].contains(&given.text().as_str()))
        {
            self.account.implied(&empty.origin);
        }
        Ok(given)
    }

    fn environment(&mut self, host: &str, invocation: &mut Invocation) -> Result<()> {
        for variable in ["proxy_env", "extra_install_envs"] {
            let Some(source) = self.container(host, variable)? else { continue };
            for (name, value) in source.map()? {
                // Only these does k3s's install script hand on to the service.
                let lasts = name.starts_with("K3S_")
                    || name.starts_with("CONTAINERD_")
                    || name.to_lowercase().ends_with("_proxy");
                if lasts || variable == "proxy_env" {
                    invocation.add_variable(&name, value, &source);
                } else {
                    self.account
                        .leave(&source.origin.part(&name), "for k3s's install script, which is not run");
                }
            }
        }
        let Some(source) = self.container(host, "extra_service_envs")? else { return Ok(()) };
        for line in values::items(&source.value).iter().map(values::text) {
            let Some((name, value)) = line.split_once('=') else {
                self.account.leave(&source.origin, "an item is not NAME=VALUE");
                continue;
            };
            let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
            invocation.add_variable(
                name.trim(),
                inside('"').or(inside('\'')).unwrap_or(value).into(),
                &source,
            );
        }
        Ok(())
    }

    fn arguments(&mut self, arguments: &Given, invocation: &mut Invocation) -> Result<()> {
        let line = values::items(&arguments.value).iter().map(values::text).collect::<Vec<_>>().join(" ");
        let words = shlex::split(&line).ok_or_else(|| arguments.refuse("a quote is not closed"))?;
        let mut words = words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()).peekable();
        words.next_if(|word| ["server", "agent"].contains(word));
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else {
                if let Some(unknown) = Unknown::within(word) {
                    return Err(arguments.refuse(unknown.cause()));
                }
                self.account.leave(&arguments.origin, "a word in it belongs to no flag");
                continue;
            };
            let (name, text) = match flag.split_once('=') {
                Some((name, text)) => (name, Some(text)),
                None => {
                    let needs_value =
                        flag.ends_with("-arg") || flag.ends_with("token") || flag.ends_with("-key");
                    (flag, words.next_if(|next| needs_value || !next.starts_with('-')))
                }
            };
            let value = text
                .map_or(true.into(), |text| text.parse::<bool>().map_or_else(|_| text.into(), Value::from));
            invocation.add_flag(name, Given { value, origin: arguments.origin.part(&format!("--{name}")) });
        }
        Ok(())
    }
}
