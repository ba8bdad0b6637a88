//! The types of a cluster's keys. kubeadm's default is RSA, and making ten such keys is much of a server's join.

use super::config::{argument, has_v1beta4};
use super::{PKI, settings, ticket};
use crate::distro::LocalNode;
use crate::host::Host;
use anyhow::Result;
use rsa::PrivateKey;
use rsa::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use rsa::rand_core::UnwrapErr;
use serde_json::json;

pub(super) const KEY: &str = "encryptionAlgorithm";
const RSA_BITS: usize = 2048;

/// For certificates, unless the user has chosen one, or allows only cipher suites that need RSA.
pub(super) fn algorithm(node: &LocalNode) -> Option<&'static str> {
    let cluster = json!(settings(node).cluster);
    let suites = ["apiServer", "controllerManager", "scheduler"]
        .map(|component| argument(&cluster[component], "tls-cipher-suites"))
        .into_iter()
        .chain([argument(&cluster["etcd"]["local"], "cipher-suites")])
        .chain([node.spec.kubeadm.kubelet.get("tlsCipherSuites").map(ToString::to_string)]);
    let is_allowed = suites.flatten().all(|list| list.contains("_ECDSA_"));
    (has_v1beta4(node.version) && cluster.get(KEY).is_none() && is_allowed).then_some("ECDSA-P256")
}

/// Service accounts' tokens stay signed with RSA, as some clouds take no others. kubeadm keeps a key that it finds.
pub(super) async fn make_service_account_key(host: &Host, node: &LocalNode) -> Result<()> {
    if algorithm(node).is_none() || host.exists(format!("{PKI}/sa.key")) {
        return Ok(());
    }
    let generate = || PrivateKey::new(&mut UnwrapErr(getrandom::SysRng), RSA_BITS);
    let key = tokio::task::spawn_blocking(generate).await??;
    let public = ticket::key_file("sa.pub", &key.to_public_key().to_public_key_pem(LineEnding::LF)?);
    host.apply(&[public, ticket::key_file("sa.key", &key.to_pkcs8_pem(LineEnding::LF)?)]).await.map(drop)
}
