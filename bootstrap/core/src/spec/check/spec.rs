//! `cluster.yaml`, and the spec inside a standalone server's document.

use super::field::Field;
use super::pool::{self, Place};
use super::{Fault, Scope, addons, sources, syntax};
use crate::spec::DistributionName::{self, K3s, Kubeadm};
use crate::spec::cluster::default_role;
use crate::spec::schema::Kind;
use crate::spec::{Release, Role, is_bootstrap_token};
use ipnet::IpNet;

const OLDEST_KUBEADM_MINOR: u32 = 15;

pub(crate) fn check(spec: &Field, kind: Kind) {
    let scope = Scope { kind, distribution: spec.at("distribution").get() };
    spec.at("name").expect(&syntax::NAME);
    if scope.distribution == Some(Kubeadm) && !addons::has_endpoint(spec) {
        let fault = (
            "too long for the host name NAME-cluster-endpoint",
            "use up to 46 characters, or set `endpoint`",
        );
        spec.at("name").judge(|name| (47..=63).contains(&name.len()).then_some(fault));
    }
    seed(&spec.at("seed"));
    version(&spec.at("version"), scope);
    if spec.at("apiPort").get() == Some(0) {
        spec.at("apiPort").refuse("not a port", "write 1 to 65535");
    }
    spec.at("tlsSans").expect_items(&syntax::SAN);
    networks(&spec.at("podCidrs"), &spec.at("serviceCidrs"), scope);
    datastore(&spec.at("datastore"), scope);
    spec.at("audit").at("path").expect(&syntax::FILE_PATH);
    super::effects::oidc(&spec.at("oidc"), scope);
    sources::check(spec, scope);
    super::backup::check(spec, scope);
    addons::check(spec, scope);
    pool::distribution_settings(spec, scope);
    for name in ["token", "agentToken"] {
        let token = spec.at("k3s").at(name);
        sources::reference(&token, scope);
        token.judge(password_fault);
    }
    pools(&spec.at("pools"), scope);
    super::upkeep::check_servers(spec);
    super::admission::spec(spec, kind);
}

pub(crate) fn seed(seed: &Field) {
    seed.at("url").expect(&syntax::SEED_URL);
    seed.at("fallbackUrls").expect_items(&syntax::SEED_URL);
    seed.at("pins").expect_items(&syntax::HASH);
}

pub(crate) fn version(version: &Field, scope: Scope) {
    version.judge(|text| match (scope.distribution?, text.parse().ok()?) {
        (K3s, Release::Channel(_)) => None,
        (Kubeadm, Release::Channel(_)) => {
            Some(("only k3s has channels", "write a full version, like v1.34.3"))
        }
        (_, Release::Exact(exact)) if exact.major != 1 => {
            Some(("no such version", "write one that starts with v1."))
        }
        (K3s, Release::Exact(exact)) => {
            exact.k3s.is_none().then_some(("not a release of k3s", "add its build, as in v1.34.3+k3s1"))
        }
        (Kubeadm, Release::Exact(exact)) if exact.k3s.is_some() => {
            Some(("a version of k3s, but the distribution is kubeadm", "remove the +k3s part"))
        }
        (Kubeadm, Release::Exact(exact)) => {
            (exact.minor < OLDEST_KUBEADM_MINOR).then_some(("too old", "use v1.15.0 or later"))
        }
    });
}

fn networks(pods: &Field, services: &Field, scope: Scope) {
    let mut earlier: Vec<IpNet> = Vec::new();
    let defaults = scope.distribution.map(DistributionName::default_ipv4_networks);
    let lists = [
        (pods, services, defaults.map(|[_, of_services]| of_services)),
        (services, pods, defaults.map(|[of_pods, _]| of_pods)),
    ];
    for (list, other_list, others_default) in lists {
        let others_default = others_default.filter(|_| !other_list.has_value());
        let first_of_list = earlier.len();
        for item in list.items() {
            let Some(network) = item.get::<IpNet>() else { continue };
            let overlaps = |other: &IpNet| other.contains(&network) || network.contains(other);
            if network != network.trunc() {
                item.refuse("has host bits set", &format!("write {}", network.trunc()));
            } else if earlier[first_of_list..].iter().any(|other| is_v6(other) == is_v6(&network)) {
                item.refuse("a second network of this family", "give at most one IPv4 and one IPv6 network");
            } else if earlier.iter().any(overlaps) {
                item.refuse("overlaps podCidrs", "give pods and services separate networks");
            } else if let Some(default) = others_default.filter(overlaps) {
                item.refuse(
                    &format!("overlaps {default}, the default of the other list"),
                    "give both podCidrs and serviceCidrs",
                );
            }
            earlier.push(network);
        }
    }
    // A list that is left out follows the families of the other.
    let families = |list: &Field| {
        let mut families: Vec<bool> = list.get::<Vec<IpNet>>()?.iter().map(is_v6).collect();
        families.dedup();
        (!families.is_empty()).then_some(families)
    };
    if families(pods).zip(families(services)).is_some_and(|(pods, services)| pods != services) {
        let fix = "give podCidrs and serviceCidrs the same families, in the same order";
        services.refuse("pods and services differ in IP families", fix);
    }
}

fn is_v6(network: &IpNet) -> bool {
    network.addr().is_ipv6()
}

fn datastore(store: &Field, scope: Scope) {
    sources::reference(&store.at("endpoint"), scope);
    store.at("endpoint").judge(|endpoint| store_fault(endpoint, scope.distribution?));
    for name in ["ca", "cert", "key"] {
        sources::reference(&store.at(name), scope);
        store.at(name).expect(&syntax::PEM);
    }
    sources::both_or_neither(store, "cert", "key");
}

pub(crate) fn store_fault(endpoint: &str, distribution: DistributionName) -> Option<Fault> {
    let is_etcd = endpoint.split(',').all(|url| syntax::WEB_URL.fault(url.trim()).is_none());
    let is_database =
        ["postgres://", "postgresql://", "mysql://", "nats://"].iter().any(|s| endpoint.starts_with(s));
    match distribution {
        Kubeadm if !is_etcd => {
            Some(("kubeadm works only with etcd", "write https://HOST:2379, with commas between several"))
        }
        K3s if !is_etcd && !is_database => Some((
            "not a datastore of k3s",
            "start it with postgres:// or mysql://, or with https:// for etcd",
        )),
        _ => None,
    }
}

/// k3s would not take these for passwords.
pub(crate) fn password_fault(token: &str) -> Option<Fault> {
    let token = token.trim();
    let fix = "use a plain password, such as `openssl rand -hex 32` prints, or remove the key";
    if token.is_empty() {
        Some(("empty", fix))
    } else if is_bootstrap_token(token) {
        Some(("has the form of a bootstrap token", fix))
    } else {
        token.starts_with("K10").then_some(("starts with K10, like the token of a cluster that exists", fix))
    }
}

fn pools(pools: &Field, scope: Scope) {
    pools.expect_keys(&syntax::POOL_NAME);
    let mut may_have_servers = false;
    for (name, pool) in pools.entries() {
        let role = pool_role(name, &pool);
        may_have_servers |= role != Some(Role::Agent);
        pool::check(&pool, scope, role, Place::Pool);
    }
    if pools.has_value() && !may_have_servers {
        pools.refuse("no pool has servers", "add `server: {role: server}`");
    }
}

pub(crate) fn pool_role(name: &str, pool: &Field) -> Option<Role> {
    if pool.at("role").is_given() { pool.at("role").get() } else { Some(default_role(name)) }
}
