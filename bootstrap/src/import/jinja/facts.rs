//! A machine's facts. Those that a node finds out for itself are markers; any other is refused.

use super::Evaluator;
use crate::import::unknown::Unknown;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, Serde};
use serde_json::json;
use std::sync::Arc;

/// How the names of other facts start. The rest of `ansible_*` are settings of the connection.
const OTHER_FACTS: &str = "all_ipv architecture date_time devices distribution dns domain env fqdn interfaces \
    kernel local lsb machine mem mounts os_family pkg_mgr processor product selinux service_mgr swap system \
    user_ virtualization";

/// The variable `ansible_NAME`.
pub(crate) fn variable(evaluator: &Arc<Evaluator>, host: &str, name: &str) -> Option<Value> {
    if name == "facts" {
        return Some(Value::from_object(Facts { evaluator: evaluator.clone(), host: host.into() }));
    }
    let is_other = OTHER_FACTS.split(' ').any(|start| name.starts_with(start));
    if is_other { Some(refusal(evaluator)) } else { symbolic(host, name) }
}

fn symbolic(host: &str, name: &str) -> Option<Value> {
    let address = |interface: Option<&str>| {
        Unknown::Address { host: host.into(), interface: interface.map(Into::into) }.marker()
    };
    let interface = |address: String| json!({"device": name, "ipv4": {"address": address}, "ipv6": [{"address": address}]});
    let is_interface = name.contains(|c: char| c.is_ascii_digit())
        || ["br", "lan", "zt"].iter().any(|it| name.starts_with(it));
    let value = match name {
        "hostname" | "nodename" => Unknown::Hostname { host: host.into() }.marker().into(),
        "default_ipv4" | "default_ipv6" => {
            json!({"interface": Unknown::DefaultInterface.marker(), "address": address(None)})
        }
        _ if Unknown::exactly(name) == Some(Unknown::DefaultInterface) => interface(address(None)),
        _ if is_interface && !name.contains("ipv") && Unknown::within(name).is_none() => {
            interface(address(Some(name)))
        }
        _ => return None,
    };
    Some(Serde(value).into())
}

fn refusal(evaluator: &Evaluator) -> Value {
    evaluator.refuse(Unknown::DefaultInterface.cause()).into()
}

#[derive(Debug)]
struct Facts {
    evaluator: Arc<Evaluator>,
    host: String,
}

impl Object for Facts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(symbolic(&self.host, key.as_str()?).unwrap_or_else(|| refusal(&self.evaluator)))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}
