//! Gives a joining kubelet its certificate before it starts. One that must ask for it begins as nobody, and then waits
//! out the backoff of every request that was refused.

use super::ticket::JoinCredentials;
use super::{KUBELET_CONF, Kubeadm, PATIENCE, config, settings, steps};
use crate::distro::LocalNode;
use crate::distro::traits::Tickets;
use crate::host::Host;
use crate::kube::authority::Authority;
use crate::kube::failover::{FailoverApi, endpoints};
use crate::kube::kubelet_key::KubeletKey;
use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::Step;
use serde_json::json;
use tokio::time::timeout;

/// The kubelet renews its certificate only if this is a link.
const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const FIRST: &str = "/var/lib/kubelet/pki/kubelet-client-first.pem";
/// A join that fails again and again is not to fill the cluster with requests.
const TRIED: &str = "/run/nodeseed/certificate-asked";
/// The controller manager's default.
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

pub(super) async fn provide(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<()> {
    let Some(login) = Kubeadm.token_login(ticket) else { return Ok(()) };
    if [KUBELET_CONF, CURRENT, TRIED].iter().any(|path| host.exists(path)) || !has_usual_settings(node) {
        return Ok(());
    }
    host.write(TRIED, 0o644, "")?;
    let key = KubeletKey::generate(&node.name)?;
    let certificate = if node.is_server() {
        let credentials = JoinCredentials::of(ticket)?;
        let file =
            |name| credentials.shared_files().find(|(it, _)| *it == name).context("it has no authority");
        let authority = Authority::of(file("ca.crt")?.1.into(), file("ca.key")?.1)?;
        key.signed_by(&authority, Timestamp::now() + LIFETIME)?
    } else {
        let _task = host.begin("waiting for the keeper to approve this node's certificate".into());
        let servers = endpoints(&node.spec, &steps::others(node, &ticket.servers));
        let api = FailoverApi::with_token(&login.authority, &login.token, &servers)?;
        timeout(PATIENCE, key.request(&api)).await.context("nobody has answered")??
    };
    let link = Step::Link { path: CURRENT.into(), target: FIRST.into() };
    host.apply(&[Step::private_file(FIRST, certificate + &key.pem()), link]).await.map(drop)
}

/// Whether the kubelet would use such a certificate, and the cluster would sign one like it.
fn has_usual_settings(node: &LocalNode) -> bool {
    let settings = settings(node);
    let of_signer = json!(settings.cluster)["controllerManager"].to_string();
    let moves_it =
        |(flag, _): &(String, String)| ["cert-dir", "rotate-certificates"].contains(&flag.as_str());
    settings.kubelet.get("rotateCertificates") != Some(&json!(false))
        && !config::kubelet_arguments(node).iter().any(moves_it)
        && !of_signer.contains("cluster-signing-")
}
