//! The documents that lab clusters are made from.

use anyhow::{Context, Result};
use serde_yaml::Value;

use crate::command::clean;
use crate::{Image, KUBERNETES_VERSION, Machine, Run, cloud_config};

/// That of the lab's k3s, be it the double or a real one.
fn k3s_version() -> String {
    let Some(k3s) = crate::real_k3s() else { return format!("{KUBERNETES_VERSION}+k3s1") };
    let said = clean(k3s).arg("--version").run().expect("the given k3s runs");
    said.split(' ').nth(2).expect("k3s names its version").into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Distribution {
    Kubeadm,
    K3s,
}

impl Distribution {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm",
            Self::K3s => "k3s",
        }
    }

    /// A machine whose image has this distribution baked in.
    pub fn machine(self, name: &str, user_data: &str) -> Machine {
        match self {
            Self::Kubeadm => Machine::new(name, user_data),
            Self::K3s => Machine::new(name, user_data).image(Image::K3s).with_k3s(),
        }
    }

    /// What every lab cluster's spec has, as YAML.
    pub fn lab_settings(self) -> String {
        match self {
            Self::Kubeadm => {
                format!("version: {KUBERNETES_VERSION}\n{}", include_str!("../files/kubeadm.yaml"))
            }
            Self::K3s => format!("version: {}\ndistribution: k3s\n", k3s_version()),
        }
    }

    /// The text of a `cluster.yaml`: the lab's settings, with the YAML in `settings` merged over them.
    pub fn cluster_yaml(self, name: &str, seed_url: &str, settings: &str) -> Result<String> {
        let head = format!(
            "{{apiVersion: nodeseed/v1, kind: Cluster, name: {name:?}, seed: {{url: {seed_url:?}}}}}"
        );
        Ok(serde_yaml::to_string(&merged(&[&head, &self.lab_settings(), settings])?)?)
    }

    /// The document of a server that needs no seed, with `settings` (`cluster:`, `node:`) merged over it.
    pub fn standalone_document(self, name: &str, settings: &str) -> Result<String> {
        let mut document = merged(&["{apiVersion: nodeseed/v1, kind: Node, role: server}"])?;
        document["cluster"] = merged(&[&format!("name: {name:?}"), &self.lab_settings()])?;
        merge(&mut document, merged(&[settings])?);
        Ok(serde_yaml::to_string(&document)?)
    }

    /// The same as user-data.
    pub fn standalone_user_data(self, name: &str, settings: &str) -> Result<String> {
        Ok(cloud_config(&self.standalone_document(name, settings)?))
    }
}

pub(crate) fn merged(documents: &[&str]) -> Result<Value> {
    let mut result = Value::Mapping(Default::default());
    for text in documents.iter().filter(|text| !text.trim().is_empty()) {
        merge(&mut result, serde_yaml::from_str(text).with_context(|| format!("not YAML: {text}"))?);
    }
    Ok(result)
}

/// Maps merge key by key, `null` removes a key, and anything else replaces what was there.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Mapping(base), Value::Mapping(over)) => {
            for (key, value) in over {
                if value.is_null() {
                    base.shift_remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, over) => *base = over,
    }
}
