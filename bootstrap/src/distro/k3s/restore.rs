//! Founds with a backup's keys and data.

use super::{config, data, launch, layout, messages, teardown};
use crate::distro::{Encryption, LocalNode, Setup, Source};
use crate::host::Host;
use crate::kube::{Api, Credentials};
use crate::net::poll;
use anyhow::{Context, Result, bail};
use nodeseed_core::model::backup::{DatastoreKind, Keys};
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::{conceal, scrub};
use nodeseed_protocol::text;
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::timeout;

const AUTHORITIES: [&str; 5] =
    ["server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca"];
const SQLITE: &str = "server/db/state.db";
/// Newer releases log it as an error, and exit with one.
const SUCCESS: &str = "Managed etcd cluster membership has been reset";
const LONGEST_RESET: Duration = Duration::from_secs(3600);

pub(super) fn database(host: &Host, setup: &Setup) -> Option<(DatastoreKind, PathBuf)> {
    let (kind, path) = match super::survey::is_on_sqlite(host, setup) {
        true => (DatastoreKind::Sqlite, SQLITE),
        false => (DatastoreKind::Etcd, "server/db/etcd/member/snap/db"),
    };
    data::layout(setup).datastore.map(|_| (kind, layout::in_data_dir(setup, path).into()))
}

pub(super) fn etcd_login(host: &Host, setup: &Setup) -> Result<[String; 3]> {
    let pem = |name| {
        let path = layout::in_data_dir(setup, &format!("server/tls/etcd/{name}"));
        host.read(&path)?.with_context(|| format!("{path} is missing"))
    };
    Ok([pem("server-ca.crt")?, pem("client.crt")?, pem("client.key")?])
}

/// The datastore holds all of them but the token, under which it does so.
pub(super) fn shared_keys(host: &Host, setup: &Setup) -> Result<Keys> {
    let pairs =
        AUTHORITIES.iter().flat_map(|name| ["crt", "key"].map(|ending| format!("tls/{name}.{ending}")));
    let mut keys = Keys::new();
    for name in pairs.chain(["token", "tls/service.key", "cred/encryption-config.json"].map(String::from)) {
        keys.extend(
            host.read(layout::in_data_dir(setup, &format!("server/{name}")))?.map(|text| (name, text)),
        );
    }
    Ok(keys)
}

fn founding_steps(host: &Host, node: &LocalNode) -> Result<Vec<Step>> {
    config::steps(node, None, data::encryption_of_this_server(host, node) == Encryption::Default)
}

pub(super) async fn restore(host: &Host, node: &LocalNode, source: &Source) -> Result<()> {
    teardown::halt(host).await?;
    let within = |path: &str| layout::in_data_dir(node, path);
    let private = |path: &str| Step::Directory { path: within(path).into(), mode: 0o700, owner: None };
    let mut prepare = vec![private("server"), private("server/db")];
    prepare.extend(
        host.list(within("server/db")).iter().map(|name| Step::remove(within(&format!("server/db/{name}")))),
    );
    // k3s refuses to start beside shared files that are newer than its datastore's.
    prepare.extend(["server/tls", "server/cred"].map(|path| Step::remove(within(path))));
    source.keys.iter().filter(|(name, _)| !name.ends_with(".crt")).for_each(|(_, text)| conceal(text.trim()));
    prepare.extend(
        source.keys.iter().map(|(name, text)| Step::private_file(within(&format!("server/{name}")), text)),
    );
    host.apply(&prepare).await?;

    // Deleting a lost server's Node must not take out the member of this one, which may have its name.
    let mut without_node = node.clone();
    without_node.setup.pool.k3s.config.insert("disable-agent".into(), true.into());
    let steps = founding_steps(host, &without_node)?;
    if source.kind == DatastoreKind::Sqlite {
        host.copy_tree(&source.database, within(SQLITE).as_ref())?;
    } else {
        host.apply(&Vec::from_iter(steps.iter().filter(|step| step.path().is_some()).cloned())).await?;
        reset(host, source).await?;
    }
    host.apply(&[Step::remove(&source.database)]).await?;
    host.apply(&steps).await?;
    let is_ready = async || Api::new(&Credentials::read(host, layout::ADMIN_KUBECONFIG)?)?.ready().await;
    let Err(error) = poll("k3s", launch::PATIENCE, is_ready).await else { return Ok(()) };
    Err(error.context(messages::explain_exit(&host.service_log(layout::service(node.role), 100).await)))
}

async fn reset(host: &Host, source: &Source) -> Result<()> {
    let _task = host.begin("restoring etcd's data".into());
    let path = format!("--cluster-reset-restore-path={}", source.database.display());
    let command = Command::new("k3s", &["server", "--cluster-reset", &path, "--etcd-s3=false"]);
    let output =
        timeout(LONGEST_RESET, host.output(&command)).await.context("k3s does not finish its restore")??;
    let said = scrub(&text::lossy(&[output.stdout, output.stderr].concat()));
    if !said.contains(SUCCESS) {
        let cause =
            format!("k3s did not restore the snapshot: {}", messages::last_word(&said).unwrap_or_default());
        bail!(Problem::new(cause, "check that `k3s.token` is the cluster's, or restore another backup"));
    }
    Ok(())
}

pub(super) async fn register(host: &Host, node: &LocalNode) -> Result<()> {
    launch::start(host, node, &founding_steps(host, node)?).await
}
