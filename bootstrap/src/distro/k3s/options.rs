//! The user's `k3s.config`: which keys reach a node, and how they lie over ours.

use crate::distro::Setup;
use nodeseed_core::spec::pass_through::reaches_k3s_agents;
use nodeseed_core::spec::pass_through::{arguments, k3s_flag};
use nodeseed_core::spec::{K3s, Kubeadm, PassThrough, Role, Spec};
use serde_json::Value;

/// The cluster's `k3s.config`, then the pool's.
pub(crate) struct Options(Vec<(String, Value)>);

impl Options {
    pub(crate) fn of(setup: &Setup) -> Self {
        let concerns_role = |key: &str| {
            if setup.is_server() { !is_only_for(Role::Agent, key) } else { reaches_k3s_agents(key) }
        };
        let cluster = setup.spec.k3s.config.iter().filter(|(key, _)| concerns_role(key));
        Self(cluster.chain(&setup.pool.k3s.config).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// The user's last word on a key.
    pub(crate) fn get(&self, wanted: &str) -> Option<&Value> {
        self.last_word(wanted).filter(|value| !value.is_null())
    }

    /// The same, or the null that takes ours out.
    pub(crate) fn last_word(&self, wanted: &str) -> Option<&Value> {
        self.0.iter().rfind(|(key, _)| flag(key) == wanted).map(|(_, value)| value)
    }

    /// What a list such as `etcd-arg` gives a flag.
    pub(crate) fn argument(&self, list: &str, wanted: &str) -> Option<String> {
        let mut config = PassThrough::new();
        self.lay_over(&mut config);
        arguments(config.get(list)?)?.into_iter().rfind(|(name, _)| name == wanted)?.1
    }

    /// The keys that k3s did not have when this nodeseed was made.
    pub(crate) fn unknown_keys(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(key, value)| k3s_flag(key).is_none() && !value.is_null())
            .map(|(key, _)| flag(key))
    }

    pub(crate) fn text(&self, key: &str) -> Option<String> {
        self.get(key)?.as_str().map(str::to_owned)
    }

    /// A null takes a key out, a list that can be repeated grows, and anything else replaces.
    pub(crate) fn lay_over(&self, config: &mut PassThrough) {
        for (key, value) in &self.0 {
            let name = flag(key);
            let grows = key.ends_with('+')
                || name.ends_with("-arg")
                || ["tls-san", "node-label", "node-taint", "disable"].contains(&name);
            let earlier = config.remove(name);
            if grows && !value.is_null() {
                let mut list = earlier.as_ref().map_or_else(Vec::new, |earlier| items(earlier).to_vec());
                let added: Vec<Value> =
                    items(value).iter().filter(|item| !list.contains(item)).cloned().collect();
                list.extend(added);
                config.insert(name.into(), list.into());
            } else if !value.is_null() {
                config.insert(name.into(), value.clone());
            }
        }
    }

    /// A `join` document has no keys of ours for the networks.
    pub(crate) fn adopt_networks(&self, spec: &mut Spec) {
        for (key, networks) in
            [("cluster-cidr", &mut spec.pod_cidrs), ("service-cidr", &mut spec.service_cidrs)]
        {
            let Some(value) = self.get(key) else { continue };
            let parts = items(value).iter().filter_map(Value::as_str).flat_map(|item| item.split(','));
            *networks = parts.filter_map(|part| part.trim().parse().ok()).collect();
        }
    }
}

pub(crate) fn keep_agents_part(spec: &mut Spec) {
    spec.oidc = None;
    spec.k3s.config.retain(|key, _| reaches_k3s_agents(key));
    spec.k3s = without_tokens(&spec.k3s);
    spec.kubeadm = Kubeadm::default();
    for pool in spec.pools.values_mut() {
        pool.k3s = without_tokens(&pool.k3s);
        pool.kubeadm = Kubeadm::default();
        pool.k3s.config.retain(|key, _| !is_only_for(Role::Server, key));
    }
}

fn without_tokens(settings: &K3s) -> K3s {
    K3s { token: None, agent_token: None, ..settings.clone() }
}

/// k3s reads `key+` as "add to `key`".
fn flag(key: &str) -> &str {
    key.trim_end_matches('+')
}

fn is_only_for(role: Role, key: &str) -> bool {
    k3s_flag(key).is_some_and(|flag| flag.role == Some(role))
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
