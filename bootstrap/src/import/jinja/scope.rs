//! The names that a template sees.

use super::{Evaluator, facts};
use crate::import::unknown::{Unknown, fingerprint};
use minijinja::value::{Enumerator, Object, Rest, ValueOrKwargs};
use minijinja::{Error, ErrorKind, Value};
use nodeseed_core::secret::looks_secret;
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct Scope {
    evaluator: Arc<Evaluator>,
    host: String,
    /// False when it is reached through `hostvars`.
    is_own: bool,
}

impl Scope {
    pub(crate) fn of(evaluator: &Arc<Evaluator>, host: &str, is_own: bool) -> Value {
        Value::from_object(Self { evaluator: evaluator.clone(), host: host.into(), is_own })
    }

    fn variable(&self, name: &str) -> Option<Value> {
        let outcome = self.evaluator.evaluate(&self.host, name)?;
        self.evaluator.in_frame(|frame| match &outcome {
            Ok(evaluated) => frame.reads.extend(evaluated.reads.iter().cloned().chain([name.into()])),
            Err(failure) => frame.last_failure = Some(failure.clone()),
        });
        Some(match outcome {
            Ok(evaluated) => evaluated.for_templates.clone(),
            // `default` may yet catch it.
            Err(failure) if failure.is_undefined => Value::UNDEFINED,
            Err(_) => Error::from(ErrorKind::InvalidOperation).into(),
        })
    }

    /// What Ansible itself defines.
    fn special(&self, name: &str) -> Option<Value> {
        let (evaluator, host) = (&self.evaluator, self.host.as_str());
        let inventory = &evaluator.inventory;
        Some(match name {
            "inventory_hostname" => host.into(),
            "ansible_host" if self.is_own => host.into(),
            "inventory_hostname_short" => host.split('.').next()?.into(),
            "inventory_dir" => inventory.dir.display().to_string().into(),
            "playbook_dir" => inventory.playbook_dir().display().to_string().into(),
            "groups" => evaluator.groups.clone(),
            "group_names" => inventory.hosts[host].groups.iter().collect(),
            "hostvars" => Value::from_object(Hosts(evaluator.clone())),
            "vars" => Self::of(evaluator, host, true),
            "omit" => "".into(),
            "lookup" => {
                let evaluator = evaluator.clone();
                Value::from_function(move |plugin: String, terms: Rest<ValueOrKwargs>| {
                    let term = terms.first().and_then(|term| term.as_str());
                    lookup(&evaluator, &plugin, term.filter(|term| Unknown::within(term).is_none())).marker()
                })
            }
            _ if !inventory.encrypted.is_empty() && (name.contains("vault") || looks_secret(name)) => {
                Unknown::Encrypted(fingerprint(name)).marker().into()
            }
            _ => facts::variable(evaluator, host, name.strip_prefix("ansible_")?)?,
        })
    }
}

fn lookup(evaluator: &Evaluator, plugin: &str, term: Option<&str>) -> Unknown {
    match (plugin.trim_start_matches("ansible.builtin."), term) {
        ("env", Some(name)) => Unknown::Env(name.into()),
        ("file", Some(path)) => Unknown::File(evaluator.inventory.locate(path).display().to_string()),
        _ => Unknown::OtherLookup(fingerprint(&format!("{plugin} {term:?}"))),
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let value = self.variable(name).or_else(|| self.special(name));
        if value.is_none() && !["range", "dict", "namespace"].contains(&name) {
            self.evaluator.in_frame(|frame| frame.last_missing = Some(name.into()));
        }
        value
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}

#[derive(Debug)]
struct Hosts(Arc<Evaluator>);

impl Object for Hosts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let host = key.as_str().filter(|host| self.0.inventory.hosts.contains_key(*host))?;
        Some(Scope::of(&self.0, host, false))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.inventory.hosts.keys().map(Value::from).collect())
    }
}
