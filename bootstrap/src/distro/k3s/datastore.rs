//! How k3s reaches an external datastore, and what it brings to a cluster that is there.

use super::options::Options;
use super::tokens::{Passwords, SERVER_CA};
use super::{config, layout};
use crate::datastore::Target;
use crate::distro::Setup;
use crate::host::Host;
use anyhow::{Context, Result};
use nodeseed_core::rules::datastore::Founder;
use nodeseed_core::spec::Secret;

pub(crate) fn target(host: &Host, setup: &Setup) -> Result<Option<Target>> {
    let Some(endpoint) = config::datastore_endpoint(setup) else { return Ok(None) };
    let (options, env, ours) = (Options::of(setup), setup.user_env(), setup.spec.datastore.as_ref());
    // The user's key lies over ours, and ours over a variable.
    let pem = |name: &str, given: Option<&Secret>| {
        let variable = env.get(&format!("K3S_DATASTORE_{}", name.to_uppercase())).filter(|_| given.is_none());
        match options.text(&format!("datastore-{name}")).or(variable.cloned()) {
            Some(path) => host.read(&path)?.with_context(|| format!("{path} is missing")).map(Some),
            None => Ok(given.map(|pem| pem.expose().to_owned())),
        }
    };
    Ok(Some(Target {
        endpoint,
        ca: pem("cafile", ours.and_then(|it| it.ca.as_ref()))?,
        cert: pem("certfile", ours.and_then(|it| it.cert.as_ref()))?,
        key: pem("keyfile", ours.and_then(|it| it.key.as_ref()))?,
        prefix: options.argument("kube-apiserver-arg", "etcd-prefix"),
        env,
    }))
}

pub(crate) fn founder(host: &Host, setup: &Setup) -> Result<Founder<'static>> {
    let has_begun = host.exists(layout::in_data_dir(setup, SERVER_CA));
    Ok(Founder { key: None, is_k3s: true, token: Passwords::of(setup)?.server, has_begun })
}
