//! Answers CertificateSigningRequests, of whichever signer.

use super::Api;
use anyhow::Result;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

/// Keeps what has been answered, which stays for an hour, out of every later list.
const SEEN: &str = "nodeseed/seen";

/// The next of these that have been neither answered nor passed over.
pub(crate) fn unseen(which: ListParams) -> ListParams {
    which.labels(&format!("!{SEEN}")).limit(50)
}

pub(crate) async fn pass_over(api: &Api, request: &CertificateSigningRequest) -> Result<()> {
    let patch = json!({"metadata": {"labels": {SEEN: "true"}}});
    api.all::<CertificateSigningRequest>().patch(&request.name_any(), &patch).await.map(drop)
}

pub(crate) fn is_unanswered(request: &CertificateSigningRequest) -> bool {
    request.status.as_ref().is_none_or(|status| status.conditions.is_none())
}

/// Fails if somebody else has answered meanwhile.
pub(crate) async fn answer(
    api: &Api,
    request: &CertificateSigningRequest,
    is_approved: bool,
    message: &str,
) -> Result<()> {
    let condition = CertificateSigningRequestCondition {
        type_: if is_approved { "Approved" } else { "Denied" }.into(),
        status: "True".into(),
        reason: Some("NodeseedKeeper".into()),
        message: Some(message.into()),
        ..Default::default()
    };
    let metadata = json!({"resourceVersion": request.resource_version(), "labels": {SEEN: "true"}});
    let patch = json!({"metadata": metadata, "status": {"conditions": [condition]}});
    api.all::<CertificateSigningRequest>()
        .patch_subresource(&request.name_any(), "approval", &patch)
        .await
        .map(drop)
}
