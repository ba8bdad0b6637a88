//! The key with which every server of a kubeadm cluster encrypts Secrets.

use super::{API_MANIFEST, config, settings};
use crate::distro::encryption::PROVIDER_FLAG;
use crate::distro::{Encryption, Setup};
use crate::host::Host;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::yaml;
use nodeseed_protocol::random_bytes;
use serde_json::json;

/// Among the shared keys, which the API server's pod mounts already.
pub(crate) const FILE: &str = "encryption.yaml";
pub(crate) const PATH: &str = "/etc/kubernetes/pki/encryption.yaml";

pub(crate) fn is_custom(setup: &Setup) -> bool {
    config::argument(&json!(settings(setup).cluster)["apiServer"], PROVIDER_FLAG).is_some()
}

/// What a founder encrypts with: an earlier attempt's key, or else a new one.
pub(crate) fn for_founder(host: &Host) -> Result<String> {
    let text =
        host.read(PATH)?.unwrap_or_else(|| configuration(&BASE64_STANDARD.encode(random_bytes::<32>())));
    conceal_keys(&text);
    Ok(text)
}

pub(crate) fn configuration(key: &str) -> String {
    with_keys(&[Some(json!({"name": "key1", "secret": key}))])
}

/// The first writes. None stands for no encryption, which otherwise only reads what came before any key.
pub(super) fn with_keys(keys: &[Option<serde_json::Value>]) -> String {
    let listed = Vec::from_iter(keys.iter().flatten());
    let mut providers = Vec::from_iter((!listed.is_empty()).then(|| json!({"secretbox": {"keys": listed}})));
    providers.insert(if keys.first() == Some(&None) { 0 } else { providers.len() }, json!({"identity": {}}));
    yaml::write(&json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    }))
}

pub(crate) fn conceal_keys(configuration: &str) {
    let keys = configuration.lines().filter_map(|line| line.split_once("secret: "));
    keys.for_each(|(_, key)| conceal(key.trim_matches('"')));
}

pub(crate) fn of_this_server(host: &Host) -> Result<Encryption> {
    let manifest = host.read(API_MANIFEST)?.unwrap_or_default();
    Ok(if !manifest.contains(PROVIDER_FLAG) {
        Encryption::Off
    } else if manifest.contains(PATH) {
        Encryption::Default
    } else {
        Encryption::Custom
    })
}
