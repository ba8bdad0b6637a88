//! Lays narrower settings over wider ones: a machine's over its pool's, a pool's over the cluster's.

use super::{Hooks, HostSettings, K3s, Kubeadm, PassThrough, Pool, UserKubeconfigs};
use serde_json::Value;
use std::collections::BTreeMap;

impl Pool {
    /// Options and taints replace, maps merge and lists add. A file replaces one of the same path.
    pub fn overlaid(&self, over: &Self) -> Self {
        let kept_files = self.files.iter().filter(|file| over.files.iter().all(|new| new.path != file.path));
        Self {
            role: over.role.or(self.role),
            count: over.count.or(self.count),
            admit: self.admit.clone(),
            key: self.key.clone(),
            disk: self.disk.clone(),
            name: replaced(&self.name, &over.name),
            address: replaced(&self.address, &over.address),
            provider_id: replaced(&self.provider_id, &over.provider_id),
            labels: merged(&self.labels, &over.labels),
            taints: replaced(&self.taints, &over.taints),
            kubeconfig: UserKubeconfigs {
                users: united(&self.kubeconfig.users, &over.kubeconfig.users),
                context: replaced(&self.kubeconfig.context, &over.kubeconfig.context),
                export: over.kubeconfig.export.or(self.kubeconfig.export),
                completion: over.kubeconfig.completion.or(self.kubeconfig.completion),
            },
            kubectl: replaced(&self.kubectl, &over.kubectl),
            env: merged(&self.env, &over.env),
            files: kept_files.chain(&over.files).cloned().collect(),
            hooks: Hooks {
                boot: [&self.hooks.boot[..], &over.hooks.boot].concat(),
                pre_join: [&self.hooks.pre_join[..], &over.hooks.pre_join].concat(),
                joined: [&self.hooks.joined[..], &over.hooks.joined].concat(),
                pre_reboot: [&self.hooks.pre_reboot[..], &over.hooks.pre_reboot].concat(),
            },
            host: HostSettings {
                modules: united(&self.host.modules, &over.host.modules),
                sysctls: merged(&self.host.sysctls, &over.host.sysctls),
                require_mounts: united(&self.host.require_mounts, &over.host.require_mounts),
                swap: over.host.swap.or(self.host.swap),
                firewall: over.host.firewall.or(self.host.firewall),
                node_networks: united(&self.host.node_networks, &over.host.node_networks),
                pods_may_reach: united(&self.host.pods_may_reach, &over.host.pods_may_reach),
                allow_reboot: over.host.allow_reboot.or(self.host.allow_reboot),
                ignore_checks: united(&self.host.ignore_checks, &over.host.ignore_checks),
            },
            remove_after: over.remove_after.or(self.remove_after),
            replace_after: over.replace_after.or(self.replace_after),
            leave_on: replaced(&self.leave_on, &over.leave_on),
            drain_deadline: over.drain_deadline.or(self.drain_deadline),
            batch: over.batch.or(self.batch),
            reboot: replaced(&self.reboot, &over.reboot),
            ready_port: over.ready_port.or(self.ready_port),
            containerd: deep_merged(&self.containerd, &over.containerd),
            k3s: self.k3s.overlaid(&over.k3s),
            kubeadm: self.kubeadm.overlaid(&over.kubeadm),
        }
    }
}

impl K3s {
    pub fn overlaid(&self, over: &Self) -> Self {
        Self {
            config: deep_merged(&self.config, &over.config),
            config_mode: over.config_mode.or(self.config_mode),
            token: replaced(&self.token, &over.token),
            agent_token: replaced(&self.agent_token, &over.agent_token),
        }
    }
}

impl Kubeadm {
    pub fn overlaid(&self, over: &Self) -> Self {
        Self {
            cluster: deep_merged(&self.cluster, &over.cluster),
            init: deep_merged(&self.init, &over.init),
            join: deep_merged(&self.join, &over.join),
            kubelet: deep_merged(&self.kubelet, &over.kubelet),
            proxy: deep_merged(&self.proxy, &over.proxy),
            cri_socket: replaced(&self.cri_socket, &over.cri_socket),
            image_repository: replaced(&self.image_repository, &over.image_repository),
            ignore_preflight_errors: united(&self.ignore_preflight_errors, &over.ignore_preflight_errors),
            kube_user: over.kube_user.or(self.kube_user),
        }
    }
}

fn replaced<T: Clone>(base: &Option<T>, over: &Option<T>) -> Option<T> {
    over.as_ref().or(base.as_ref()).cloned()
}

fn merged<T: Clone>(base: &BTreeMap<String, T>, over: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    base.clone().into_iter().chain(over.clone()).collect()
}

fn united<T: Clone + PartialEq>(base: &[T], over: &[T]) -> Vec<T> {
    base.iter().chain(over.iter().filter(|item| !base.contains(item))).cloned().collect()
}

/// Nulls stay, since they have yet to remove a key from nodeseed's own settings.
fn deep_merged(base: &PassThrough, over: &PassThrough) -> PassThrough {
    let mut merged = base.clone();
    merged.extend(over.iter().map(|(key, value)| match (base.get(key), value) {
        (Some(Value::Object(base)), Value::Object(over)) => (key.clone(), deep_merged(base, over).into()),
        _ => (key.clone(), value.clone()),
    }));
    merged
}
