//! The user's `k3s.config`: which keys reach a node, and how they lie over ours.

use crate::distro::Setup;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{K3s, Kubeadm, PassThrough, Spec};
use serde_json::Value;

/// An agent exits on any other key, where a server only warns.
const AGENT_KEYS: &str = "\
    airgap-extra-registry alsologtostderr bind-address container-runtime-endpoint data-dir debug \
    default-runtime disable-apiserver-lb disable-default-registry-endpoint docker enable-pprof \
    flannel-cni-conf flannel-conf flannel-iface image-credential-provider-bin-dir \
    image-credential-provider-config image-service-endpoint kube-proxy-arg kubelet-arg lb-server-port \
    log node-external-dns node-external-ip node-internal-dns node-ip node-label node-name node-taint \
    nonroot-devices pause-image prefer-bundled-bin private-registry protect-kernel-defaults resolv-conf \
    rootless selinux snapshotter v vmodule vpn-auth vpn-auth-file with-node-id";
const AGENT_ONLY_KEY: &str = "disable-apiserver-lb";

/// Keys with which a server would never be seen to come up, and what to do instead.
const UNSUPPORTED: [(&str, &str); 3] = [
    ("cluster-reset", "run `k3s server --cluster-reset` once, by hand"),
    ("disable-agent", "leave it out, and taint the servers to keep pods off them"),
    ("disable-apiserver", "leave it out: nodeseed needs an API on every server"),
];

/// The cluster's `k3s.config`, then the pool's.
pub(crate) struct Options(Vec<(String, Value)>);

impl Options {
    pub(crate) fn of(setup: &Setup) -> Self {
        let concerns_role =
            |key: &str| if setup.is_server() { key != AGENT_ONLY_KEY } else { agent_accepts(key) };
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

    /// What a list such as `etcd-arg` gives a flag; empty where that stands alone.
    pub(crate) fn argument(&self, list: &str, wanted: &str) -> Option<String> {
        let mut config = PassThrough::new();
        self.lay_over(&mut config);
        let arguments = items(config.get(list)?).iter().filter_map(Value::as_str);
        let mut pairs =
            arguments.map(|it| it.trim_start_matches('-')).map(|it| it.split_once('=').unwrap_or((it, "")));
        pairs.rfind(|(name, _)| *name == wanted).map(|(_, value)| value.into())
    }

    pub(crate) fn text(&self, key: &str) -> Option<String> {
        self.get(key)?.as_str().map(str::to_owned)
    }

    pub(crate) fn check(&self, setup: &Setup) -> Result<(), Problem> {
        for (key, value) in self.0.iter().filter(|(_, value)| !value.is_null()) {
            if let Some((_, fix)) = UNSUPPORTED.iter().find(|(name, _)| name == key && *value != false) {
                return Err(Problem::new(format!("`{key}` cannot be set in `k3s.config`"), *fix));
            }
            if !setup.is_server() && !agent_accepts(key) {
                return Err(Problem::new(
                    format!(
                        "`k3s.config` of pool {} has `{key}`, on which a k3s agent would exit",
                        setup.pool_name
                    ),
                    "correct its spelling, or move it to the servers' pool; a flag that is newer than \
                     this nodeseed can go into /etc/rancher/k3s/config.yaml.d through `files`",
                ));
            }
        }
        Ok(())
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

    /// Networks that are given the k3s way count as the spec's own.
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
    Options(spec.k3s.config.clone().into_iter().collect()).adopt_networks(spec);
    spec.k3s.config.retain(|key, _| agent_accepts(key));
    spec.k3s = without_tokens(&spec.k3s);
    spec.kubeadm = Kubeadm::default();
    for pool in spec.pools.values_mut() {
        pool.k3s = without_tokens(&pool.k3s);
        pool.kubeadm = Kubeadm::default();
        // The key stays, so that the agent can name the mistake.
        let refused =
            pool.k3s.config.iter_mut().filter(|(key, value)| !agent_accepts(key) && !value.is_null());
        refused.for_each(|(_, value)| *value = "".into());
    }
}

fn without_tokens(settings: &K3s) -> K3s {
    K3s { token: None, agent_token: None, ..settings.clone() }
}

/// k3s reads `key+` as "add to `key`".
fn flag(key: &str) -> &str {
    key.trim_end_matches('+')
}

fn agent_accepts(key: &str) -> bool {
    AGENT_KEYS.split(' ').any(|accepted| accepted == flag(key))
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
