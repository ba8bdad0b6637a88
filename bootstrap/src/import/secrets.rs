//! Keeps secrets out of `cluster.yaml`, which gets references to them.

use super::unknown::Unknown;
use crate::documents::directory::{SECRETS_DIR, as_name};
use nodeseed_core::secret::looks_secret;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Anything shorter turns up in ordinary text.
const SHORTEST_TELLING: usize = 8;

/// Variables of Go, containerd, k3s and the system that are known to hold no secret.
const PLAIN_VARIABLES: &str = "ALL_PROXY AWS_DEFAULT_REGION AWS_REGION CONTAINERD_HTTPS_PROXY CONTAINERD_HTTP_PROXY \
    CONTAINERD_LOG_LEVEL CONTAINERD_NO_PROXY GODEBUG GOGC GOMAXPROCS GOMEMLIMIT HTTPS_PROXY HTTP_PROXY K3S_CONFIG_FILE \
    K3S_DATASTORE_CAFILE K3S_DATASTORE_CERTFILE K3S_DATASTORE_KEYFILE K3S_DATA_DIR K3S_DEBUG K3S_KUBECONFIG_GROUP \
    K3S_KUBECONFIG_MODE K3S_KUBECONFIG_OUTPUT K3S_RESOLV_CONF K3S_SELINUX LANG LC_ALL NO_PROXY PATH SSL_CERT_DIR \
    SSL_CERT_FILE TZ";

/// A name shows nothing, as `DB_PWD` and `DSN` prove: a value is secret unless it is known not to be.
pub(crate) fn is_plain_variable(name: &str, text: &str) -> bool {
    let is_known = PLAIN_VARIABLES.split(' ').any(|plain| plain.eq_ignore_ascii_case(name));
    (is_known && !text.contains('@')) || ["", "true", "false"].contains(&text.to_lowercase().as_str())
}

#[derive(Default)]
pub(crate) struct Secrets {
    files: BTreeMap<String, String>,
    /// Those that the user has to export.
    variables: BTreeMap<String, String>,
}

impl Secrets {
    /// What stands for `text` in the spec. With it comes the variable that the user has yet to set, if any.
    pub(crate) fn reference(&mut self, name: &str, text: &str) -> (Value, Option<String>) {
        let name: String = as_name(name).chars().take(100).collect();
        match (Unknown::exactly(text), Unknown::within(text)) {
            (Some(Unknown::Env(variable)), _) => (json!({"env": variable}), None),
            (Some(Unknown::File(path)), _) => (json!({"file": path}), None),
            // The draft refuses it.
            (_, Some(unknown)) if unknown.is_fact() => (unknown.marker().into(), None),
            (_, Some(_)) => {
                let stem = name.to_ascii_uppercase().replace('-', "_");
                let variable = claim(&mut self.variables, &stem, '_', text);
                (json!({"env": variable}), Some(variable))
            }
            (_, None) => {
                (json!({"file": claim(&mut self.files, &format!("{SECRETS_DIR}/{name}"), '-', text)}), None)
            }
        }
    }

    /// Whether it has a password in a URL, a `name=value` that looks secret, or a secret met before.
    pub(crate) fn are_in(&self, text: &str) -> bool {
        let has_login = |word: &str| {
            let after_scheme = word.split_once("://").map(|(_, rest)| rest);
            word.rsplit_once('@').is_some_and(|(login, host)| {
                !host.starts_with("sha256:") && (after_scheme.is_some() || login.contains(':'))
            })
        };
        let assigns_one = |pair: &str| {
            pair.split_once('=').is_some_and(|(name, value)| {
                looks_secret(name)
                    && !value.starts_with('/')
                    && !["", "true", "false"].contains(&value.to_lowercase().as_str())
            })
        };
        let is_path =
            |text: &str| text.starts_with('/') && text.matches('/').count() > 1 && !text.contains(['+', '=']);
        text.split_whitespace().any(has_login)
            || text.split(['?', '&', ',', ' ']).any(assigns_one)
            || self
                .files
                .values()
                .any(|secret| secret.len() >= SHORTEST_TELLING && !is_path(secret) && text.contains(secret))
    }

    /// Without those whose setting was refused.
    pub(crate) fn referred_to_by(mut self, document: &Value) -> BTreeMap<String, String> {
        let document = document.to_string();
        self.files.retain(|path, _| document.contains(&json!({"file": path}).to_string()));
        self.files
    }
}

/// The name, numbered if another secret has it already.
fn claim(taken: &mut BTreeMap<String, String>, stem: &str, joint: char, text: &str) -> String {
    let (mut name, mut number) = (stem.to_owned(), 1);
    while taken.get(&name).is_some_and(|other| other != text) {
        number += 1;
        name = format!("{stem}{joint}{number}");
    }
    taken.insert(name.clone(), text.into());
    name
}
