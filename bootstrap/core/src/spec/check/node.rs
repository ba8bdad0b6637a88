//! The node document.

use super::admission::is_public;
use super::field::Field;
use super::pool::{self, Place};
use super::{Fault, Scope, sources, spec, syntax};
use crate::spec::DistributionName::{self, K3s, Kubeadm};
use crate::spec::schema::Kind;
use crate::spec::{Role, is_bootstrap_token};
use nodeseed_protocol::PublicKey;
use nodeseed_protocol::{KeyError, RoleKey};

pub(crate) const NO_CA_HASH: Fault = (
    "missing, so the cluster could not be told from an impostor",
    "add `caHash: sha256:...`, or with k3s use the full token that starts with K10",
);

pub(crate) fn check(document: &Field) {
    let role = document.at("role").get();
    let [seed, cluster, join] = ["seed", "cluster", "join"].map(|name| document.at(name));
    let sections: Vec<_> =
        [&seed, &cluster, &join].into_iter().filter(|section| section.is_given()).collect();
    if sections.is_empty() {
        document.refuse("does not say which cluster to be in", "add one of `seed`, `cluster` and `join`");
    }
    for extra in sections.iter().skip(1) {
        extra.refuse("a second way into a cluster", "keep only one of `seed`, `cluster` and `join`");
    }
    let has_distribution = if join.is_given() { document } else { &cluster };
    let scope = Scope { kind: Kind::Node, distribution: has_distribution.at("distribution").get() };

    document.at("pool").expect(&syntax::POOL_NAME);
    spec::seed(&seed);
    sources::reference(&seed.at("key"), scope);
    seed.at("key").judge(|key| key_fault(key, role));
    super::admission::node(document);
    if cluster.has_value() {
        standalone(document, role);
    }
    if join.is_given() {
        joining(document, scope, role);
    } else if !sections.is_empty() {
        for name in ["distribution", "version", "artifacts", "registries"] {
            document.at(name).forbid("is for `join` only", "move it to cluster.yaml, or under `cluster`");
        }
    }
    pool::check(&document.at("node"), scope, role, Place::Machine);
}

pub(crate) fn key_fault(key: &str, role: Option<Role>) -> Option<Fault> {
    let fix = "copy `seed.key`, whole, from the user-data that `nodeseed render` writes for this role";
    match key.parse::<RoleKey>() {
        _ if key.parse::<PublicKey>().is_ok() => None,
        Err(KeyError::Kind(_)) if is_public(key) => Some(("the key is cut short or mistyped", fix)),
        Ok(key) => role.is_some_and(|role| role != key.role()).then_some(("the key of the other role", fix)),
        Err(KeyError::Kind(_)) => Some(("not a server's or an agent's key", fix)),
        Err(_) => Some(("the key is cut short or mistyped", fix)),
    }
}

fn standalone(document: &Field, role: Option<Role>) {
    let cluster = document.at("cluster");
    spec::check(&cluster, Kind::Node);
    cluster.at("seed").forbid("a standalone server uses no seed", "remove it, or use a cluster directory");
    if role == Some(Role::Agent) {
        return document
            .at("role")
            .refuse("only a server can stand alone", "write server, or use `seed` or `join`");
    }
    let name = document.at("pool").text().unwrap_or(Role::Server.name());
    let (pools, pool) = (cluster.at("pools"), cluster.at("pools").at(name));
    let exists = pool.is_given() || !pools.has_value();
    if !exists || spec::pool_role(name, &pool) == Some(Role::Agent) {
        let fix = "set `pool` to a pool under `cluster.pools` whose role is server";
        document.at("pool").refuse("the cluster has no pool of servers by this name", fix);
    }
}

fn joining(document: &Field, scope: Scope, role: Option<Role>) {
    document.at("distribution").require("missing", "with `join`, add `distribution: k3s or kubeadm`");
    document.at("version").require("missing", "with `join`, add the cluster's `version`");
    spec::version(&document.at("version"), scope);
    sources::check(document, scope);
    document.at("node").at("reboot").forbid("that cluster has no keeper to give turns", "remove it");

    let [token, ca_hash, certificate_key] =
        ["token", "caHash", "certificateKey"].map(|key| document.at("join").at(key));
    sources::reference(&token, scope);
    token.judge(|token| token_fault(token, role, scope.distribution));
    ca_hash.expect(&syntax::HASH);
    // Whether a k3s token by reference holds the hash shows only on the node.
    if scope.distribution == Some(Kubeadm) || token.text().is_some_and(|token| !holds_ca_hash(token)) {
        ca_hash.require(NO_CA_HASH.0, NO_CA_HASH.1);
    }
    sources::reference(&certificate_key, scope);
    match (scope.distribution, role) {
        (Some(Kubeadm), Some(Role::Server)) => {
            let fix = "add the key that `kubeadm init phase upload-certs --upload-certs` prints";
            certificate_key.require("missing", fix);
            certificate_key.expect(&syntax::CERTIFICATE_KEY);
        }
        (Some(K3s), _) | (_, Some(Role::Agent)) => {
            certificate_key.forbid("is for kubeadm servers only", "remove it")
        }
        _ => {}
    }
}

pub(crate) fn holds_ca_hash(token: &str) -> bool {
    let hash = token.strip_prefix("K10").and_then(|rest| rest.split_once("::"));
    hash.is_some_and(|(hash, secret)| syntax::is_256_bits(hash) && !secret.is_empty())
}

pub(crate) fn token_fault(
    token: &str,
    role: Option<Role>,
    distribution: Option<DistributionName>,
) -> Option<Fault> {
    let token = token.trim_end();
    match distribution? {
        Kubeadm if !is_bootstrap_token(token) => {
            Some(("not a bootstrap token", "use what `kubeadm token create` prints"))
        }
        K3s if token.is_empty() || (token.starts_with("K10") && !holds_ca_hash(token)) => {
            Some(("the token is cut short", "copy it again, whole"))
        }
        K3s if role == Some(Role::Server) && token.rsplit("::").next().is_some_and(is_bootstrap_token) => {
            Some((
                "a bootstrap token admits only agents",
                "use /var/lib/rancher/k3s/server/token from a server",
            ))
        }
        _ => syntax::ONE_LINE.fault(token),
    }
}
