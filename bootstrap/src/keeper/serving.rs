//! Answers kubelets' requests for serving certificates, so that their clients can check whom they talk to.

use super::batch;
use super::certificates::tell;
use super::context::LONGEST_WATCH;
use crate::distro::{self, LocalNode};
use crate::kube::{Api, serving, signing_requests};
use anyhow::Result;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use nodeseed_core::model::node::Nodes;
use nodeseed_core::rules::serving::{Cluster, judge};
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

/// What is known of the other nodes.
pub(super) struct Members {
    pub nodes: Rc<Nodes>,
    pub servers: BTreeSet<String>,
    pub servers_addresses: Vec<IpAddr>,
}

/// Waits for the next request if there is none.
pub(super) async fn answer_requests(
    api: &Api,
    own: &LocalNode,
    members: impl AsyncFnOnce() -> Result<Members>,
) -> Result<()> {
    let distro = distro::of(&own.spec);
    if !distro.requests_certificates() {
        return std::future::pending().await;
    }
    let requests = api.all::<CertificateSigningRequest>();
    let which = signing_requests::unseen(serving::all());
    let list = requests.list(&which).await?;
    if list.items.is_empty() {
        return requests.await_change(&which, &list.metadata, LONGEST_WATCH).await;
    }
    let (Members { nodes, mut servers, servers_addresses }, (pods, services)) =
        (members().await?, distro.networks(own));
    servers.insert(own.name.clone());
    let api_names = own.api_names().chain(servers_addresses.iter().map(IpAddr::to_string)).collect();
    let cluster = Cluster {
        nodes: &nodes,
        servers: &servers,
        api_names: &api_names,
        networks: &[pods, services].concat(),
    };
    batch::for_each(&list, async |request| {
        // What no node asks for itself is left to whoever else approves requests.
        let asked =
            if signing_requests::is_unanswered(request) { serving::read(api, request).await? } else { None };
        let Some(asked) = asked else { return signing_requests::pass_over(api, request).await };
        let verdict = judge(&asked, &cluster).map(|()| "its names and addresses are its own".into());
        tell(api, request, &asked.node, "a serving certificate", verdict).await
    })
    .await
}
