//! What `node adopt` finds on a server, on either distribution.

use anyhow::Result;
use ipnet::IpNet;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Spec;
use std::net::IpAddr;

/// A server as `node adopt` finds it.
pub struct Survey {
    /// The setup's, with what new nodes must have in common with this cluster.
    pub spec: Spec,
    pub name: String,
    pub address: IpAddr,
    /// Why no further server can join it.
    pub lacks: Option<&'static str>,
}

/// Has the spec name the networks that a cluster was found with, unless it amounts to them already.
pub(crate) fn take_networks(spec: &mut Spec, found: [Vec<IpNet>; 2]) {
    let defaults = spec.distribution.default_ipv4_networks();
    for ((given, default), found) in
        [&mut spec.pod_cidrs, &mut spec.service_cidrs].into_iter().zip(defaults).zip(found)
    {
        if !given.is_empty() || found != [default] {
            *given = found;
        }
    }
}

/// A datastore's address and keys cannot be guessed, and a wrong kind would mislead every server.
pub(crate) fn check_datastore(spec: &Spec, is_external: bool) -> Result<(), Problem> {
    match (is_external, &spec.datastore) {
        (true, None) => Err(Problem::new(
            "this cluster has an external datastore, and cluster.yaml names none",
            "add `datastore`, and run `nodeseed open` again",
        )),
        (false, Some(_)) => Err(Problem::new(
            "cluster.yaml names a datastore, and this cluster keeps its state on its servers",
            "remove `datastore`, and run `nodeseed open` again",
        )),
        _ => Ok(()),
    }
}
