//! Answers the certificate requests that agents make with a ticket's token: only a free name is given.

use super::batch;
use super::context::LONGEST_WATCH;
use super::term::Term;
use super::{events, name_owners};
use crate::kube::kubelet_key;
use crate::kube::{Api, nodes, serving, signing_requests, tokens, with_field};
use anyhow::Result;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use nodeseed_core::model::roster::Roster;
use std::cell::RefCell;

use nodeseed_core::rules::certificates::Reservations;
use nodeseed_core::rules::round::Reason;
use tokio::time::Instant;

/// Waits for the next request if there is none.
pub(super) async fn answer_requests(term: &Term<'_>, reservations: &RefCell<Reservations>) -> Result<()> {
    let (api, which) =
        (term.api, signing_requests::unseen(with_field("spec.signerName", kubelet_key::SIGNER)));
    let requests = api.all::<CertificateSigningRequest>();
    let list = requests.list(&which).await?;
    if list.items.is_empty() {
        return requests.await_change(&which, &list.metadata, LONGEST_WATCH).await;
    }
    let roster = &term.state().await?.roster;
    batch::for_each(&list, async |request| {
        let is_ours = request.spec.groups.iter().flatten().any(|group| group == tokens::JOINERS);
        if !is_ours || !signing_requests::is_unanswered(request) {
            return signing_requests::pass_over(api, request).await;
        }
        let name = node_named(&request.spec.request.0);
        let verdict = judge(api, roster, &request.spec, name.clone(), reservations).await?;
        let verdict = verdict.map(|name| format!("the name {name} is free"));
        tell(api, request, name.as_deref().unwrap_or_default(), "a certificate", verdict).await
    })
    .await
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
    signing_requests::answer(api, request, verdict.is_ok(), message).await?;
    events::tell(api, node, None, reason, &format!("{word} {what}: {message}")).await;
    Ok(())
}

async fn judge(
    api: &Api,
    roster: &Roster,
    request: &CertificateSigningRequestSpec,
    name: Option<String>,
    reservations: &RefCell<Reservations>,
) -> Result<Result<String, String>> {
    let token = request.username.as_ref().and_then(|user| user.strip_prefix("system:bootstrap:"));
    let has_token = tokens::exists(api, token.unwrap_or_default()).await?;
    let holder = match &name {
        Some(name) => nodes::find(api, name).await?,
        None => None,
    };
    let mut is_a_servers = false;
    if let Some(name) = name.as_deref().filter(|_| has_token) {
        is_a_servers =
            roster.is_server(name) || (holder.is_none() && !name_owners::take(api, name, false).await?);
    }
    Ok(reservations.borrow_mut().judge(
        name,
        has_token,
        holder.as_ref(),
        is_a_servers,
        Instant::now().into_std(),
    ))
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
