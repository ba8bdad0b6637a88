//! Kubelets' requests for their serving certificates.

use super::signing_requests::{answer, is_unanswered};
use super::{Api, nodes, with_field};
use anyhow::Result;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::ListParams;
use nodeseed_core::rules::serving::Request;
use std::collections::BTreeSet;
use std::net::IpAddr;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

pub(crate) fn all() -> ListParams {
    with_field("spec.signerName", "kubernetes.io/kubelet-serving")
}

/// The node that a request is for, and its other names. The signer checks the organisation and the usages.
pub(crate) fn subject(request: &[u8]) -> Option<(String, BTreeSet<String>)> {
    let (_, pem) = parse_x509_pem(request).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let [only] = Vec::from_iter(request.certification_request_info.subject.iter_common_name())[..] else {
        return None;
    };
    let node = only
        .as_str()
        .ok()?
        .strip_prefix("system:node:")
        .filter(|name| nodeseed_core::model::node::is_name(name))?;
    let mut names = BTreeSet::new();
    for attribute in request.certification_request_info.iter_attributes() {
        let x509_parser::cri_attributes::ParsedCriAttribute::ExtensionRequest(asked) =
            attribute.parsed_attribute()
        else {
            return None;
        };
        for extension in &asked.extensions {
            let alternatives = match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(alternatives) => &alternatives.general_names,
                // A name that we cannot read, the signer may.
                ParsedExtension::ParseError { .. } | ParsedExtension::Unparsed => return None,
                _ => continue,
            };
            names.extend(alternatives.iter().map(name).collect::<Option<Vec<_>>>()?);
        }
    }
    Some((node.into(), names))
}

fn name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_canonical().to_string())
        }
        _ => None,
    }
}

/// None unless a node asks for itself.
pub(crate) async fn read(api: &Api, request: &CertificateSigningRequest) -> Result<Option<Request>> {
    let is_own = |(node, _): &(String, _)| request.spec.username == Some(format!("system:node:{node}"));
    let Some((node, names)) = subject(&request.spec.request.0).filter(is_own) else { return Ok(None) };
    let own = nodes::of(api).get(&node).await?.unwrap_or_default();
    let listed = nodes::addresses(&own)
        .map(|it| it.address.parse::<IpAddr>().map_or(it.address.to_lowercase(), |it| it.to_string()));
    Ok(Some(Request { node, names, listed: listed.collect() }))
}

/// For a server, which holds the authority's key anyway.
pub(crate) async fn approve_own(api: &Api, server: &str) -> Result<()> {
    let requests = api.all::<CertificateSigningRequest>().list(&all()).await?;
    let is_own = |it: &&CertificateSigningRequest| it.spec.username == Some(format!("system:node:{server}"));
    for request in requests.iter().filter(is_own).filter(|it| is_unanswered(it)) {
        if read(api, request).await?.is_some_and(|asked| asked.names.is_subset(&asked.listed)) {
            answer(api, request, true, "a server's own names").await?;
        }
    }
    Ok(())
}
