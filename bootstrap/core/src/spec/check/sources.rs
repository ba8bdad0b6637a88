//! Where programs, images and secrets come from.

use super::field::Field;
use super::{Scope, syntax};
use crate::spec::DistributionName;
use crate::spec::schema::Kind;

/// Checks the `artifacts` and `registries` under `parent`.
pub(crate) fn check(parent: &Field, scope: Scope) {
    parent.at("artifacts").at("mirror").expect(&syntax::WEB_URL);
    parent.at("artifacts").at("directory").expect(&syntax::PATH);

    let mirrors = parent.at("registries").at("mirrors");
    mirrors.expect_keys(&syntax::REGISTRY);
    for (_, mirror) in mirrors.entries() {
        mirror.at("endpoints").expect_items(&syntax::WEB_URL);
        if scope.distribution == Some(DistributionName::Kubeadm) {
            mirror.at("rewrite").forbid("only k3s rewrites image names", "remove it");
        }
    }
    let configs = parent.at("registries").at("configs");
    configs.expect_keys(&syntax::REGISTRY);
    for (_, access) in configs.entries() {
        for name in ["username", "password"] {
            reference(&access.at(name), scope);
            access.at(name).expect(&syntax::ONE_LINE);
        }
        for name in ["caFile", "certFile", "keyFile"] {
            access.at(name).expect(&syntax::FILE_PATH);
        }
        both_or_neither(&access, "username", "password");
        both_or_neither(&access, "certFile", "keyFile");
    }
}

/// Checks a secret that is given as `{env}`, `{file}` or `{exec}`.
pub(crate) fn reference(secret: &Field, scope: Scope) {
    secret.at("env").expect(&syntax::VARIABLE);
    // A node has no directory that a relative path could start from.
    if scope.kind == Kind::Node {
        secret.at("file").expect(&syntax::FILE_PATH);
    }
    if secret.at("exec").get::<Vec<String>>().is_some_and(|argv| argv.first().is_none_or(String::is_empty)) {
        secret.at("exec").refuse("names no program", "write one like [pass, show, cluster/token]");
    }
}

pub(crate) fn both_or_neither(parent: &Field, one: &str, other: &str) {
    for (given, needed) in [(one, other), (other, one)] {
        if parent.at(given).has_value() {
            parent.at(needed).require("missing", &format!("give both {one} and {other}, or neither"));
        }
    }
}
