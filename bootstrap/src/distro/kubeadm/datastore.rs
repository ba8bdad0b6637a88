//! How the API server reaches an external etcd, and what a founder brings to a cluster that is there.

use super::{ADMIN_CONF, EXTERNAL_ETCD, config, external_etcd_files};
use crate::datastore::Target;
use crate::distro::LocalNode;
use crate::host::Host;
use anyhow::{Context, Result};
use nodeseed_core::rules::datastore::Founder;
use serde_json::Value;

pub(crate) fn target(host: &Host, node: &LocalNode) -> Result<Option<Target>> {
    let cluster = config::cluster_in_force(node);
    let external = &cluster["etcd"]["external"];
    let Some(endpoints) = external["endpoints"].as_array() else { return Ok(None) };
    let pem = |key: &str| {
        let Some(path) = external[key].as_str() else { return Ok(None) };
        // Ours are not written until founding begins.
        let mut ours = node.spec.datastore.iter().flat_map(external_etcd_files);
        match ours.find(|(_, file, _)| path == format!("{EXTERNAL_ETCD}/{file}")) {
            Some((_, _, text)) => Ok(Some(text.to_owned())),
            None => host.read(path)?.with_context(|| format!("{path} is missing")).map(Some),
        }
    };
    Ok(Some(Target {
        endpoint: Vec::from_iter(endpoints.iter().filter_map(Value::as_str)).join(","),
        ca: pem("caFile")?,
        cert: pem("certFile")?,
        key: pem("keyFile")?,
        prefix: config::argument(&cluster["apiServer"], "etcd-prefix"),
        ..Target::default()
    }))
}

pub(crate) fn founder(host: &Host) -> Founder<'static> {
    Founder { key: None, is_k3s: false, token: None, has_begun: host.exists(ADMIN_CONF) }
}
