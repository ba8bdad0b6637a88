//! Answers the certificate requests that agents make with a ticket's token: only a free name is given.

use super::context::LONGEST_WATCH;
use super::term::Term;
use super::{events, name_owners};
use crate::kube::{nodes, tokens, with_field};
use anyhow::Result;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition, CertificateSigningRequestSpec,
};
use kube::ResourceExt;
use nodeseed_core::model::node;
use nodeseed_core::rules::certificates::Reservations;
use nodeseed_core::rules::round::Reason;
use serde_json::json;
use tokio::time::Instant;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

const KUBELETS_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// Keeps what has been answered, which stays for an hour, out of every later list.
const SEEN: &str = "nodeseed/seen";

pub(super) async fn answer_requests(term: &Term<'_>, reservations: &mut Reservations) -> Result<()> {
    let api = term.api;
    let (requests, of_kubelets) =
        (api.all::<CertificateSigningRequest>(), with_field("spec.signerName", KUBELETS_SIGNER));
    let list = requests.list(&of_kubelets.clone().labels(&format!("!{SEEN}")).limit(50)).await?;
    for request in &list {
        let is_ours = request.spec.groups.iter().flatten().any(|group| group == tokens::JOINERS);
        if is_ours && request.status.as_ref().is_none_or(|status| status.conditions.is_none()) {
            let name = node_named(&request.spec.request.0);
            let (kind, reason, message) = match judge(term, &request.spec, name.clone(), reservations).await?
            {
                Ok(name) => ("Approved", Reason::CertificateApproved, format!("the name {name} is free")),
                Err(cause) => ("Denied", Reason::CertificateDenied, cause),
            };
            let told = format!("{} a certificate: {message}", kind.to_lowercase());
            let condition = CertificateSigningRequestCondition {
                type_: kind.into(),
                status: "True".into(),
                reason: Some("NodeseedKeeper".into()),
                message: Some(message),
                ..Default::default()
            };
            requests
                .patch_subresource(
                    &request.name_any(),
                    "approval",
                    &json!({"metadata": {"resourceVersion": request.resource_version()}, "status": {"conditions": [condition]}}), ).await?;
            events::tell(api, name.as_deref().unwrap_or_default(), None, reason, &told).await;
        }
        requests.patch(&request.name_any(), &json!({"metadata": {"labels": {SEEN: "true"}}})).await?;
    }
    if list.items.is_empty() {
        requests.await_change(&of_kubelets, &list.metadata, LONGEST_WATCH).await?;
    }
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
    let (_, pem) = parse_x509_pem(request).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let names: Vec<_> = request.certification_request_info.subject.iter_common_name().collect();
    let [only] = names[..] else { return None };
    let name = only.as_str().ok()?.strip_prefix("system:node:")?;
    node::is_name(name).then(|| name.into())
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
