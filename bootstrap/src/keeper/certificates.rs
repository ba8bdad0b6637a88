//! Answers the certificate requests that agents make with a ticket's token: only a free name is given.

use super::context::LONGEST_WATCH;
use super::term::Term;
use super::{events, name_owners};
use crate::kube::{Api, nodes, serving, tokens, with_field};
use anyhow::Result;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::ResourceExt;

use nodeseed_core::rules::certificates::Reservations;
use nodeseed_core::rules::round::Reason;
use serde_json::json;
use tokio::time::Instant;

const KUBELETS_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// Keeps what has been answered, which stays for an hour, out of every later list.
pub(super) const SEEN: &str = "nodeseed/seen";

pub(super) async fn answer_requests(term: &Term<'_>, reservations: &mut Reservations) -> Result<()> {
    let api = term.api;
    let (requests, of_kubelets) =
        (api.all::<CertificateSigningRequest>(), with_field("spec.signerName", KUBELETS_SIGNER));
    let list = requests.list(&of_kubelets.clone().labels(&format!("!{SEEN}")).limit(50)).await?;
    for request in &list {
        let is_ours = request.spec.groups.iter().flatten().any(|group| group == tokens::JOINERS);
        if is_ours && request.status.as_ref().is_none_or(|status| status.conditions.is_none()) {
            let name = node_named(&request.spec.request.0);
            let verdict = judge(term, &request.spec, name.clone(), reservations).await?;
            let verdict = verdict.map(|name| format!("the name {name} is free"));
            tell(api, request, name.as_deref().unwrap_or_default(), "a certificate", verdict).await?;
        }
        requests.patch(&request.name_any(), &json!({"metadata": {"labels": {SEEN: "true"}}})).await?;
    }
    if list.items.is_empty() {
        requests.await_change(&of_kubelets, &list.metadata, LONGEST_WATCH).await?;
    }
    Ok(())
}

/// Answers the request, and writes the node an Event.
pub(super) async fn tell(
    api: &Api,
    request: &CertificateSigningRequest,
    node: &str,
    what: &str,
    verdict: Result<String, String>,
) -> Result<()> {
    let (word, reason, message) = match &verdict {
        Ok(message) => ("approved", Reason::CertificateApproved, message),
        Err(cause) => ("denied", Reason::CertificateDenied, cause),
    };
    serving::answer(api, request, verdict.is_ok(), message).await?;
    events::tell(api, node, None, reason, &format!("{word} {what}: {message}")).await;
    Ok(())
}

async fn judge(
    term: &Term<'_>,
    request: &CertificateSigningRequestSpec,
    name: Option<String>,
    reservations: &mut Reservations,
) -> Result<Result<String, String>> {
    let api = term.api;
    let token = request.username.as_ref().and_then(|user| user.strip_prefix("system:bootstrap:"));
    let has_token = tokens::exists(api, token.unwrap_or_default()).await?;
    let holder = match &name {
        Some(name) => nodes::find(api, name).await?,
        None => None,
    };
    let mut is_a_servers = false;
    if let Some(name) = name.as_deref().filter(|_| has_token) {
        is_a_servers = term.state().await?.roster.is_server(name)
            || (holder.is_none() && !name_owners::take(api, name, false).await?);
    }
    Ok(reservations.judge(name, has_token, holder.as_ref(), is_a_servers, Instant::now().into_std()))
}

/// The signer checks the rest: the organisation, the usages, and that there are no other names.
fn node_named(request: &[u8]) -> Option<String> {
    serving::subject(request).map(|(node, _)| node)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{CertificateParams, DnType, KeyPair};

    fn request(names: &[&str]) -> Vec<u8> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        if let Some(second) = names.get(1) {
            params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 3]), *second);
        }
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap().into()
    }

    #[test]
    fn a_request_must_name_exactly_one_node() {
        assert_eq!(node_named(&request(&["system:node:a-1.rack"])).as_deref(), Some("a-1.rack"));
        for names in [
            &["system:node:free", "system:node:server-1"][..],
            &["system:node:server-1/../free"],
            &["system:node:server-1?x"],
            &["system:node:"],
            &["kubernetes-admin"],
        ] {
            assert_eq!(node_named(&request(names)), None, "{names:?}");
        }
    }
}
