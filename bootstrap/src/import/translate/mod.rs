//! Turns the playbooks' variables into settings.

mod balancers;
mod cluster;
mod flags;
mod machines;
mod networks;
mod node;
mod pools;
mod registries;

use super::draft::Setting;
use super::inventory::Inventory;
use super::jinja::{Evaluator, way_out};
use super::playbook::Playbook;
use super::report::{Account, Origin};
use super::secrets::Secrets;
use super::unknown::Unknown;
use super::values;
use nodeseed_core::spec::{Mistake, Role};
use serde_json::{Map, Value};
use std::sync::Arc;

type Result<T> = std::result::Result<T, Mistake>;

/// With the wrong one of two values, the cluster would be another one.
const SHARED: [&str; 2] = ["api_port", "cluster_cidr"];

/// An evaluated variable, or a part of one.
#[derive(Clone)]
struct Given {
    value: Value,
    origin: Origin,
}

impl Given {
    fn text(&self) -> String {
        values::text(&self.value)
    }

    fn is_true(&self) -> bool {
        values::is_true(&self.value)
    }

    fn refuse(&self, cause: impl Into<String>) -> Mistake {
        self.origin.mistake(cause, way_out(&self.origin.variable))
    }

    /// For what must carry over as it is.
    fn known(self) -> Result<Self> {
        match Unknown::within(&self.value.to_string()) {
            Some(unknown) => Err(self.refuse(unknown.cause())),
            None => Ok(self),
        }
    }

    /// A map, or YAML text that holds one.
    fn map(&self) -> Result<Map<String, Value>> {
        let parsed = match &self.value {
            Value::String(text) => values::from_yaml(text).map_err(|inner| {
                self.refuse(format!("{}, in line {} of its value", inner.cause, inner.line.unwrap_or(1)))
            })?,
            other => other.clone(),
        };
        match parsed {
            Value::Object(map) => Ok(map),
            Value::Null => Ok(Map::new()),
            _ => Err(self.clone().known()?.refuse("not a map of keys and values")),
        }
    }
}

#[derive(Clone)]
struct Member {
    host: String,
    role: Role,
}

pub(crate) struct Translator {
    evaluator: Arc<Evaluator>,
    playbook: Playbook,
    /// The servers come first.
    members: Vec<Member>,
    settings: Vec<Setting>,
    secrets: Secrets,
    account: Account,
}

impl Translator {
    pub(crate) fn new(inventory: Inventory) -> Result<Self> {
        let playbook = Playbook::of(&inventory);
        let mut translator = Self {
            account: Account::new(inventory.variables.clone()),
            evaluator: Evaluator::new(inventory, playbook.defaults()),
            playbook,
            members: Vec::new(),
            settings: Vec::new(),
            secrets: Secrets::default(),
        };
        translator.find_members()?;
        Ok(translator)
    }

    pub(crate) fn translate(&mut self) -> Result<()> {
        self.version()?;
        self.token()?;
        let endpoint = self.endpoint()?;
        self.registries()?;
        self.files()?;
        let mut nodes =
            self.members.clone().iter().map(|member| self.node(member)).collect::<Result<Vec<_>>>()?;
        let holder = endpoint.as_ref().and_then(|endpoint| self.server_at(&endpoint.text(), &nodes));
        if self.playbook == Playbook::TechnoTim {
            self.pod_network()?;
            self.kube_vip(endpoint.filter(|_| holder.is_none()))?;
            self.metallb()?;
        }
        self.share_server_keys(&mut nodes);
        self.pools(nodes);
        Ok(())
    }

    pub(crate) fn finish(self) -> (Vec<Setting>, Secrets, Account) {
        (self.settings, self.secrets, self.account)
    }

    fn set(&mut self, path: &str, value: impl Into<Value>, given: &Given) {
        self.settings.push(Setting::new(path, value, &given.origin));
    }

    /// A reference in place of the text.
    fn secret(&mut self, name: &str, text: &str, origin: &Origin) -> Value {
        let (reference, to_export) = self.secrets.reference(name, text);
        if let Some((variable, unknown)) = to_export.zip(Unknown::within(text)) {
            let cause = unknown.cause();
            self.account.note(format!(
                "{origin} {cause}: export the whole value as {variable} before `up` and `apply`."
            ));
        }
        reference
    }

    /// The host's value, or the playbook's default.
    fn of_host(&mut self, host: &str, name: &str) -> Result<Option<Given>> {
        let Some((variable, outcome)) =
            self.evaluator.variable(host, name).zip(self.evaluator.evaluate(host, name))
        else {
            return Ok(None);
        };
        let evaluated = outcome.map_err(|failure| failure.mistake)?;
        self.account.read(name, &evaluated.reads);
        let origin =
            Origin { variable: name.into(), part: None, file: variable.file.clone(), line: variable.line };
        Ok(Some(Given { value: evaluated.value.clone(), origin }))
    }

    /// For what a cluster can do without: a failure is listed, and ends nothing.
    fn if_possible(&mut self, host: &str, name: &str) -> Option<Given> {
        let given = self.of_host(host, name).and_then(|given| given.map(Given::known).transpose());
        given.unwrap_or_else(|Mistake { file, line, cause, .. }| {
            self.account.leave(&Origin { variable: name.into(), part: None, file, line }, cause);
            None
        })
    }

    /// The members for which the inventory sets it.
    fn holders(&self, name: &str) -> Vec<String> {
        let hosts = self.members.iter().map(|member| &member.host);
        hosts.filter(|host| self.evaluator.inventory.hosts[*host].variable(name).is_some()).cloned().collect()
    }

    /// One value for the whole cluster: the first member's. An empty one counts as none.
    fn of_cluster(&mut self, name: &str) -> Result<Option<Given>> {
        let holders = self.holders(name);
        let first = holders.first().unwrap_or(&self.members[0].host).clone();
        let Some(given) = self.of_host(&first, name)? else { return Ok(None) };
        for host in holders.iter().skip(1) {
            if let Some(other) = self.of_host(host, name)?.filter(|other| other.value != given.value) {
                if SHARED.contains(&name) {
                    return Err(
                        other.refuse(format!("{host} has another value than {first}, and a cluster has one"))
                    );
                }
                let reason =
                    format!("{host} has another value than {first}, whose value the whole cluster gets");
                self.account.leave(&other.origin, reason);
                break;
            }
        }
        let is_empty = values::items(&given.value).is_empty();
        if is_empty {
            self.account.implied(&given.origin);
        }
        Ok((!is_empty).then_some(given))
    }

    fn known(&mut self, name: &str) -> Result<Option<Given>> {
        self.of_cluster(name)?.map(Given::known).transpose()
    }

    fn required(&mut self, name: &str) -> Result<Given> {
        let missing = Origin {
            variable: name.into(),
            file: self.evaluator.inventory.source.clone(),
            ..Origin::default()
        };
        let fix = format!("set it in the inventory or in group_vars beside it, or give `-e {name}=VALUE`");
        self.known(name)?.ok_or_else(|| missing.mistake("missing", fix))
    }

    /// A variable that turns something on or off, and has no key of its own.
    fn is_on(&mut self, name: &str) -> Result<bool> {
        let switch = self.known(name)?;
        switch.iter().for_each(|switch| self.account.implied(&switch.origin));
        Ok(switch.is_some_and(|switch| switch.is_true()))
    }

    /// Carries a variable, if it is there, to `path` in the form that `convert` gives it.
    fn carry(&mut self, name: &str, path: &str, convert: fn(&Value) -> Value) -> Result<()> {
        if let Some(given) = self.known(name)? {
            self.set(path, convert(&given.value), &given);
        }
        Ok(())
    }
}

fn as_text(value: &Value) -> Value {
    values::text(value).into()
}

fn as_flag(value: &Value) -> Value {
    values::is_true(value).into()
}

fn as_words(value: &Value) -> Value {
    values::words(value).into()
}

/// Without host bits, which k3s ignores and the checks refuse.
fn as_networks(value: &Value) -> Value {
    let network =
        |word: String| word.parse().map_or(word, |network: ipnet::IpNet| network.trunc().to_string());
    values::words(value).into_iter().map(network).collect()
}

/// What is no number is left for the checks to refuse.
fn as_number(value: &Value) -> Value {
    values::integer(&values::text(value)).unwrap_or_else(|| value.clone())
}
