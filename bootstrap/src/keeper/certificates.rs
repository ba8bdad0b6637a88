//! Answers the certificate requests that agents make with a ticket's token: only a free name is given.

use super::LONGEST_WATCH;
use crate::kube::tokens::{GUESTS, SYSTEM_SECRETS};
use crate::kube::{Api, nodes};
use crate::log::say;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::model::node;
use nodeseed_core::rules::certificates::Reservations;
use serde_json::{Value, json};
use tokio::time::Instant;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const OF_KUBELETS: (&str, &str) =
    ("fieldSelector", "spec.signerName=kubernetes.io/kube-apiserver-client-kubelet");
/// Keeps what has been answered, which stays for an hour, out of every later list.
const SEEN: &str = "nodeseed/seen";

pub async fn answer_requests(api: &Api, reservations: &mut Reservations) -> Result<()> {
    let list =
        api.list(REQUESTS, &[OF_KUBELETS, ("labelSelector", &format!("!{SEEN}")), ("limit", "50")]).await?;
    for request in nodes::items(&list) {
        let path = format!("{REQUESTS}/{}", nodes::name(request));
        let is_ours =
            request["spec"]["groups"].as_array().is_some_and(|groups| groups.contains(&json!(GUESTS)));
        if is_ours && request["status"]["conditions"].is_null() {
            let (kind, message) = match judge(api, request, reservations).await? {
                Ok(name) => ("Approved", format!("the name {name} is free")),
                Err(reason) => {
                    say(&format!("keeper: refusing a certificate: {reason}"));
                    ("Denied", reason)
                }
            };
            let condition =
                json!({"type": kind, "status": "True", "reason": "NodeseedKeeper", "message": message});
            api.patch(&format!("{path}/approval"), &json!({"status": {"conditions": [condition]}})).await?;
        }
        api.patch(&path, &json!({"metadata": {"labels": {SEEN: "true"}}})).await?;
    }
    if nodes::items(&list).is_empty() {
        api.await_event(REQUESTS, OF_KUBELETS, &list, LONGEST_WATCH).await?;
    }
    Ok(())
}

async fn judge(
    api: &Api,
    request: &Value,
    reservations: &mut Reservations,
) -> Result<Result<String, String>> {
    let name = request["spec"]["request"].as_str().and_then(node_named);
    let token = request["spec"]["username"].as_str().and_then(|user| user.strip_prefix("system:bootstrap:"));
    let has_token =
        api.get(&format!("{SYSTEM_SECRETS}/bootstrap-token-{}", token.unwrap_or_default())).await?.is_some();
    let holder = match &name {
        Some(name) => nodes::find(api, name).await?,
        None => None,
    };
    Ok(reservations.judge(name, has_token, holder.as_ref(), Instant::now().into_std()))
}

/// The signer checks the rest: the organisation, the usages, and that there are no other names.
fn node_named(request: &str) -> Option<String> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(request).ok()?).ok()?;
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

    fn request(names: &[&str]) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        if let Some(second) = names.get(1) {
            params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 3]), *second);
        }
        BASE64_STANDARD
            .encode(params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap())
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
