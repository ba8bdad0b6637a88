//! The settings of a pool, or of one machine.

use super::field::Field;
use super::{Fault, Scope, sources, syntax};
use crate::spec::labels::kubelet_may_set;
use crate::spec::names::CHECKS;
use crate::spec::{AddressChoice, DistributionName, Role, Taint};
use std::collections::HashSet;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Pool,
    /// The `node` of a node document.
    Machine,
}

const SERVER_LABELS: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
];

/// Keys of k3s's config.yaml on which founding and joining depend, and what to do instead.
const OWNED_K3S_KEYS: [(&str, &str); 10] = [
    ("server", "use `endpoint`, or `join.endpoint` for a cluster that exists"),
    ("cluster-init", "remove it: the servers elect their founder"),
    ("token", "use `k3s.token`, or `join.token`"),
    ("token-file", "use `k3s.token: {file: PATH}`, or `join.token`"),
    ("agent-token", "use `k3s.agentToken`"),
    ("agent-token-file", "use `k3s.agentToken: {file: PATH}`"),
    ("datastore-endpoint", "use `datastore.endpoint`"),
    ("node-name", "use `name`, in the pool or under `node`"),
    ("with-node-id", "use `name: \"{hostname}-{id}\"`, in the pool or under `node`"),
    ("https-listen-port", "use `apiPort`"),
];

pub(crate) fn check(pool: &Field, scope: Scope, role: Option<Role>, place: Place) {
    if place == Place::Machine {
        pool.at("role").forbid("not a setting of one machine", "use `role` at the top of the document");
        pool.at("count").forbid("not a setting of one machine", "put it in the pool, in cluster.yaml");
    }
    identity(pool);
    labels(&pool.at("labels"), role, place);
    taints(&pool.at("taints"));
    let users = pool.at("kubeconfig").at("users");
    users.expect_items(&syntax::USER);
    if role == Some(Role::Agent) {
        users.forbid("an agent holds no admin credentials", "name users on servers only");
    }
    pool.at("kubeconfig").at("context").expect(&syntax::CONTEXT);
    pool.at("kubectl").expect(&syntax::PROGRAM);
    pool.at("env").expect_keys(&syntax::VARIABLE);
    for (_, value) in pool.at("env").entries() {
        sources::reference(&value, scope);
        value.expect(&syntax::ONE_LINE);
    }
    files(&pool.at("files"), scope);
    for hook in pool.at("hooks").entries().iter().flat_map(|(_, hooks)| hooks.items()) {
        hook.judge(|command| command.contains('\0').then_some(("holds a NUL character", "remove it")));
    }
    host(&pool.at("host"));
    super::upkeep::check(pool, role, place);
    distribution_settings(pool, scope);
    for name in ["token", "agentToken"] {
        let fix = "put it under `k3s` at the top of the cluster's spec, or use `join.token`";
        pool.at("k3s").at(name).forbid("a token belongs to the whole cluster", fix);
    }
}

fn identity(pool: &Field) {
    pool.at("name").expect(&syntax::NODE_NAME);
    pool.at("providerId").expect(&syntax::PROVIDER_ID);
    if pool.at("count").get::<u32>().is_some_and(|count| count > 1) {
        let same_name =
            ("every node of the pool would have this name", "add {hostname}, {id}, {ip} or {mac}");
        pool.at("name").judge(|name| (!name.contains('{')).then_some(same_name));
        if let Some(AddressChoice::Address(_)) = pool.at("address").get() {
            pool.at("address")
                .refuse("every node of the pool would have this address", "give a CIDR or an interface");
        }
    }
}

fn labels(labels: &Field, role: Option<Role>, place: Place) {
    labels.expect_keys(&syntax::LABEL_KEY);
    for (key, label) in labels.entries() {
        label.expect(&syntax::LABEL_VALUE);
        if let Some((cause, fix)) = label_fault(key, role == Some(Role::Agent), place) {
            label.refuse(cause, fix);
        }
    }
}

fn label_fault(key: &str, is_agent: bool, place: Place) -> Option<Fault> {
    if key.starts_with("nodeseed/") {
        Some(("the prefix nodeseed/ is reserved", "use another prefix"))
    } else if is_agent && SERVER_LABELS.contains(&key) {
        Some(("this label marks servers", "remove it from agents"))
    } else if is_agent && place == Place::Machine && !kubelet_may_set(key) {
        let fix = "put it in the pool, in cluster.yaml; with `join`, set it afterwards with `kubectl label`";
        Some(("an agent may not give itself this label", fix))
    } else {
        None
    }
}

fn taints(taints: &Field) {
    let mut seen = HashSet::new();
    for item in taints.items() {
        item.judge(|text| {
            let taint: Taint = text.parse().ok()?;
            let fault = syntax::LABEL_KEY.fault(&taint.key).or(syntax::LABEL_VALUE.fault(&taint.value));
            let repeated = ("a second taint with this key and effect", "keep one of the two");
            fault.or((!seen.insert((taint.key, taint.effect))).then_some(repeated))
        });
    }
}

fn files(files: &Field, scope: Scope) {
    let mut seen = HashSet::new();
    for file in files.items() {
        file.at("path").expect(&syntax::FILE_PATH);
        if file.at("path").text().is_some_and(|path| !seen.insert(Path::new(path))) {
            file.at("path").refuse("a second file with this path", "keep one of the two");
        }
        sources::reference(&file.at("content"), scope);
        file.at("owner").expect(&syntax::USER);
    }
}

fn host(host: &Field) {
    host.at("requireMounts").expect_items(&syntax::PATH);
    host.at("modules").expect_items(&syntax::MODULE);
    for check in host.at("ignoreChecks").items() {
        if check.text().is_some_and(|name| !CHECKS.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            check.refuse("no such check", &format!("the checks are {}", CHECKS.join(", ")));
        }
    }
    host.at("sysctls").expect_keys(&syntax::SYSCTL);
    for (_, value) in host.at("sysctls").entries() {
        value.judge(|text| {
            text.is_empty().then_some(("has no value", "give it one")).or(syntax::ONE_LINE.fault(text))
        });
    }
}

/// Checks the `k3s` and `kubeadm` under `parent`.
pub(crate) fn distribution_settings(parent: &Field, scope: Scope) {
    let (k3s, kubeadm) = (parent.at("k3s"), parent.at("kubeadm"));
    match scope.distribution {
        Some(DistributionName::K3s) => kubeadm.forbid("the distribution is k3s", "remove it"),
        Some(DistributionName::Kubeadm) => k3s.forbid("the distribution is kubeadm", "remove it"),
        None => {}
    }
    for (key, setting) in k3s.at("config").entries() {
        let owned =
            OWNED_K3S_KEYS.iter().find(|(owned, _)| owned.eq_ignore_ascii_case(key.trim_end_matches('+')));
        if let Some((_, fix)) = owned {
            setting.refuse("nodeseed sets this itself", fix);
        } else if setting.items().iter().chain([&setting]).any(|value| !value.entries().is_empty()) {
            let fix = "write text or a list of texts, like `name=value`; for a secret, use the pool's `env`";
            setting.refuse("k3s takes no map here, and no reference is resolved", fix);
        }
    }
    kubeadm.at("criSocket").expect(&syntax::SOCKET);
    kubeadm.at("imageRepository").expect(&syntax::IMAGE_REPOSITORY);
}
