//! What a pass-through may not say: what nodeseed must decide, and what its reader would ignore or exit on.

use super::field::Field;
use super::spec::pool_role;
use crate::spec::labels::kubelet_may_set;
use crate::spec::pass_through::{SOURCES_OF_THE_CLUSTER, arguments, k3s_flag};
use crate::spec::{Release, Role};
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::IpAddr;

const NAME: &str = "use `name`, in the pool or under `node`";
const ADDRESS: &str = "use `address`, in the pool or under `node`";
const TAINTS: &str = "use `taints`, in the pool or under `node`";
const LABELS: &str = "use `labels`, in the pool or under `node`";
const SOCKET: &str = "use `kubeadm.criSocket`";
const DATASTORE: &str = "use `datastore`";
const WHOLE_SERVER: &str = "remove it: every server runs a Node, an API server and its datastore";

/// Keys, and after a space a flag among those at that key, with what to do instead.
const REFUSED: [(&str, &str); 35] = [
    ("k3s.config.config", "write the settings into `k3s.config`"),
    ("k3s.config.supervisor-port", "use `apiPort`"),
    ("k3s.config.apiserver-port", "use `apiPort`; the API server itself listens on the port after it"),
    ("k3s.config.cluster-reset", "run `k3s server --cluster-reset --server=` once, by hand"),
    ("k3s.config.disable-agent", "leave it out, and taint the servers to keep pods off them"),
    ("k3s.config.disable-apiserver", WHOLE_SERVER),
    ("k3s.config.disable-etcd", WHOLE_SERVER),
    ("k3s.config.kube-apiserver-arg etcd-servers", DATASTORE),
    ("k3s.config.kube-apiserver-arg secure-port", "use `apiPort`"),
    ("k3s.config.kubelet-arg hostname-override", NAME),
    ("k3s.config.kubelet-arg node-ip", ADDRESS),
    ("k3s.config.kubelet-arg node-labels", LABELS),
    ("k3s.config.kubelet-arg register-with-taints", TAINTS),
    ("env.K3S_AGENT_TOKEN_FILE", "use `k3s.agentToken: {file: PATH}`"),
    ("env.K3S_CLUSTER_INIT", "remove it: the servers elect their founder"),
    ("env.K3S_CLUSTER_RESET", "run `k3s server --cluster-reset --server=` once, by hand"),
    ("env.K3S_CONFIG_FILE", "write the settings into `k3s.config`"),
    ("env.K3S_NODE_NAME", NAME),
    ("env.K3S_TOKEN", "use `k3s.token`, or `join.token`"),
    ("env.K3S_TOKEN_FILE", "use `k3s.token: {file: PATH}`, or `join.token`"),
    ("env.K3S_URL", "use `endpoint`, or `join.endpoint` for a cluster that exists"),
    ("kubeadm.cluster.etcd.external", DATASTORE),
    ("kubeadm.cluster.apiServer.extraArgs etcd-servers", DATASTORE),
    ("kubeadm.cluster.apiServer.extraArgs advertise-address", ADDRESS),
    ("kubeadm.init.localAPIEndpoint.advertiseAddress", ADDRESS),
    ("kubeadm.init.dryRun", "use `nodeseed plan`"),
    ("kubeadm.join.dryRun", "use `nodeseed plan`"),
    ("kubeadm.join.controlPlane.localAPIEndpoint.advertiseAddress", ADDRESS),
    ("kubeadm.join.controlPlane.certificateKey", "use `join.certificateKey`; with a seed, none is needed"),
    ("kubeadm.join.discovery.bootstrapToken", "use `join`; with a seed, nodes get their token there"),
    ("kubeadm.join.discovery.file", "use `join`; with a seed, nodes get their token there"),
    ("kubeadm.join.discovery.tlsBootstrapToken", "use `join`; with a seed, nodes get their token there"),
    ("kubeadm.kubelet.containerRuntimeEndpoint", SOCKET),
    ("kubeadm.kubelet.registerWithTaints", TAINTS),
    ("kubeadm.proxy.hostnameOverride", NAME),
];
/// The same within the `nodeRegistration` of `init` and of `join`.
const REFUSED_IN_REGISTRATION: [(&str, &str); 8] = [
    ("name", NAME),
    ("criSocket", SOCKET),
    ("taints", TAINTS),
    ("kubeletExtraArgs hostname-override", NAME),
    ("kubeletExtraArgs node-ip", ADDRESS),
    ("kubeletExtraArgs register-with-taints", TAINTS),
    ("kubeletExtraArgs container-runtime-endpoint", SOCKET),
    ("kubeletExtraArgs cgroup-driver", "use `kubeadm.kubelet.cgroupDriver`"),
];
/// Keys that may have only this value.
const FIXED: [(&str, &str); 3] = [
    ("kubeadm.cluster.certificatesDir", "/etc/kubernetes/pki"),
    ("kubeadm.kubelet.staticPodPath", "/etc/kubernetes/manifests"),
    ("kubeadm.join.caCertPath", "/etc/kubernetes/pki/ca.crt"),
];
/// What must be the same on every server. k3s refuses a server that differs, and kubeadm keeps one copy for all.
const SHARED: [&str; 15] = [
    "k3s.config.cluster-dns",
    "k3s.config.cluster-domain",
    "k3s.config.disable-cloud-controller",
    "k3s.config.disable-helm-controller",
    "k3s.config.disable-network-policy",
    "k3s.config.egress-selector-mode",
    "k3s.config.embedded-registry",
    "k3s.config.flannel-external-ip",
    "k3s.config.flannel-ipv6-masq",
    "k3s.config.secrets-encryption",
    "k3s.config.secrets-encryption-provider",
    "k3s.config.supervisor-metrics",
    "kubeadm.cluster",
    "kubeadm.proxy",
    "kubeadm.imageRepository",
];
/// From this minor version kubeadm's flags are a list, in which one may come twice.
const FLAG_LISTS: u32 = 31;

pub(super) fn at<'a>(holder: &Field<'a>, path: &str) -> Field<'a> {
    let mut names = path.split('.');
    let first = holder.at(names.next().unwrap_or_default());
    names.fold(first, |field, name| field.at(name))
}

pub(super) fn flags(field: &Field) -> Vec<(String, String)> {
    let all = field.get::<Value>().as_ref().and_then(arguments).unwrap_or_default();
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The key that `source` names, if it is set.
pub(super) fn find<'a>(holder: &Field<'a>, source: &str) -> Option<Field<'a>> {
    let (path, flag) = source.split_once(' ').map_or((source, None), |(path, flag)| (path, Some(flag)));
    [at(holder, path), at(holder, &format!("{path}+"))].into_iter().find(|field| match flag {
        Some(flag) => flags(field).iter().any(|(name, _)| name == flag),
        None => field.has_value() && field.get() != Some(false),
    })
}

fn refuse_all(holder: &Field, sources: &[(&str, &str)]) {
    for (source, fix) in sources {
        let cause = source.split_once(' ').map_or("nodeseed decides this itself".into(), |(_, flag)| {
            format!("nodeseed decides `{flag}` itself")
        });
        find(holder, source).inspect(|field| field.refuse(&cause, fix));
    }
}

/// The top level of a spec, a pool, or a machine's `node`. The first has no `role`.
pub(super) fn holder(holder: &Field, role: Option<Role>, release: Option<&Release>) {
    refuse_all(holder, &REFUSED);
    for (path, only) in FIXED {
        if at(holder, path).text().is_some_and(|text| text.trim_end_matches('/') != only) {
            at(holder, path).refuse(&format!("nodeseed needs this at {only}"), "remove it");
        }
    }
    let version = at(holder, "kubeadm.cluster.kubernetesVersion");
    if version.text().is_some_and(|text| text.parse().ok().as_ref() != release) {
        version.refuse("differs from `version`", "use `version` alone");
    }
    let mut lists = Vec::from(
        ["apiServer", "controllerManager", "scheduler", "etcd.local"]
            .map(|part| at(holder, &format!("kubeadm.cluster.{part}.extraArgs"))),
    );
    for registration in ["init", "join"].map(|part| at(holder, &format!("kubeadm.{part}.nodeRegistration"))) {
        refuse_all(&registration, &REFUSED_IN_REGISTRATION);
        let list = registration.at("kubeletExtraArgs");
        flags(&list)
            .iter()
            .filter(|(name, _)| name == "node-labels")
            .for_each(|(_, text)| labels(&list, text));
        lists.push(list);
    }
    if matches!(release, Some(Release::Exact(version)) if version.minor < FLAG_LISTS) {
        for list in lists {
            let mut seen = BTreeSet::new();
            if let Some((name, _)) = flags(&list).into_iter().find(|(name, _)| !seen.insert(name.clone())) {
                let fix = format!("give it once, or use v1.{FLAG_LISTS} or later");
                list.refuse(&format!("this kubeadm keeps only the last `{name}`"), &fix);
            }
        }
    }
    for (key, setting) in at(holder, "k3s.config").entries() {
        let texts = || {
            setting.items().into_iter().chain([at(holder, "k3s.config").at(key)]).filter_map(|it| it.text())
        };
        match key.trim_end_matches('+') {
            "node-label" => texts().for_each(|text| labels(&setting, text)),
            "node-ip" if role.is_none() => setting.forbid("every node would have this address", ADDRESS),
            "node-ip" => {
                let first =
                    texts().next().and_then(|text| text.split(',').next()?.trim().parse::<IpAddr>().ok());
                if first.zip(holder.at("address").get::<IpAddr>()).is_some_and(|(first, ours)| first != ours)
                {
                    setting.refuse("differs from `address`", "write it once, as `address`");
                }
            }
            name if name.ends_with("-arg") && texts().any(|text| arguments(&text.into()).is_none()) => {
                setting.refuse("not a program's flags", "write each like max-pods=50");
            }
            _ => {}
        }
        if let Some(other) =
            k3s_flag(key).and_then(|flag| flag.role).filter(|it| role.is_some_and(|role| role != *it))
        {
            let other = other.name();
            setting.forbid(
                &format!("only k3s {other}s take this"),
                &format!("move it to the top level, or to a pool of {other}s"),
            );
        }
    }
    if role == Some(Role::Agent) {
        for part in ["cluster", "init", "proxy", "join.controlPlane"] {
            at(holder, &format!("kubeadm.{part}"))
                .forbid("an agent never reads this", "move it to the top level");
        }
    }
}

fn labels(field: &Field, text: &str) {
    for key in text.split(',').filter_map(|label| label.split('=').next()).map(str::trim) {
        if key.starts_with("nodeseed/") {
            field.refuse("the prefix nodeseed/ is reserved", "use another prefix");
        } else if !kubelet_may_set(key) {
            field.refuse(
                "a kubelet exits if it is given a label under kubernetes.io or k8s.io",
                "put that label in the pool's `labels`",
            );
        }
    }
}

/// The `node` of a document whose spec is at the seed.
pub(super) fn seeded_machine(node: &Field) {
    let cause = "a setting of the whole cluster";
    for (ours, sources) in SOURCES_OF_THE_CLUSTER {
        let found = sources.iter().filter_map(|source| find(node, source));
        found.for_each(|field| field.refuse(cause, &format!("set `{ours}` in cluster.yaml")));
    }
    SHARED.iter().for_each(|path| at(node, path).forbid(cause, "move it to cluster.yaml"));
}

/// Compares what each pool of servers would run with.
pub(super) fn servers_agree(spec: &Field) {
    let pools = spec.at("pools").entries();
    let servers =
        Vec::from_iter(pools.iter().filter(|(name, pool)| pool_role(name, pool) == Some(Role::Server)));
    let Some((first, others)) = servers.split_first() else { return };
    for path in SHARED {
        let in_force = |pool: &Field| {
            let own = Some(at(pool, path)).filter(Field::is_given);
            own.unwrap_or_else(|| at(spec, path))
                .get::<Value>()
                .filter(|value| *value != serde_json::json!({}))
        };
        if let Some((name, other)) = others.iter().find(|(_, pool)| in_force(pool) != in_force(&first.1)) {
            let blamed = if at(other, path).is_given() { other } else { &first.1 };
            at(blamed, path).refuse(
                &format!("all servers must share this, and the pools {} and {name} differ", first.0),
                "write it once, at the top level",
            );
        }
    }
}
