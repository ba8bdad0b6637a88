//! `node reset`: back to a blank image.

use crate::distro::{self, Setup};
use crate::host::{Host, Needs};
use crate::log::say;
use crate::node::document::known_records;
use crate::node::{disks, pool};
use anyhow::Result;
use clap::ValueEnum;
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal};
use nodeseed_core::model::status::STATUS_PATH;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::spec::{DistributionName, NODE_DOCUMENT_PATH, NodeDocument, Pool, Role, Spec, yaml};
use serde_json::json;
use std::path::Path;

const STATE: &str = "/var/lib/nodeseed";
/// What in it is released files, perhaps baked, and so stays as the programs do.
const DOWNLOADED: [&str; 2] = ["addons", "installed"];
/// Where pod networks keep the node's name, and a token.
const POD_NETWORKS: [&str; 2] = ["/var/lib/calico", "/etc/cni/net.d/calico-kubeconfig"];
const CLOUD_INIT: &str = "/var/lib/cloud/instances";
const USER_DATA_COPIES: [&str; 4] = ["user-data", "vendor-", "cloud-config", "obj.pkl"];

/// Tells the cluster nothing. A damaged journal or document is no obstacle: this is their remedy.
pub async fn reset(host: &Host, document: Option<&NodeDocument>) -> Result<()> {
    host.apply(&[Step::service("nodeseed", ServiceState::Stopped)]).await?;
    let _lock = crate::node::lock::lock(host)?;
    let journal = host.read(JOURNAL_PATH).ok().flatten().and_then(|text| Journal::parse(&text).ok());
    let journal = journal.unwrap_or_else(|| Journal::new(String::new()));
    let known = document
        .and_then(|document| Setup::new(document, &known_records(document, &journal).ok()??.spec).ok());
    let setups = match known {
        Some(setup) => vec![setup],
        None => installed_setups(host).await?,
    };
    for setup in &setups {
        let distro = distro::of(&setup.spec);
        distro.wipe(host, setup).await?;
        host.apply(&[distro.reset_steps(setup), users_files(host, setup)].concat()).await?;
    }
    disks::forget(host).await?;
    crate::node::blocking::remove(host).await?;
    host.close_firewall().await?;
    let is_state = |name: &String| !DOWNLOADED.contains(&name.as_str());
    let state = host.list(STATE).into_iter().filter(is_state).map(|name| format!("{STATE}/{name}"));
    let mut paths: Vec<String> =
        POD_NETWORKS.into_iter().chain([STATUS_PATH]).map(String::from).chain(state).collect();
    // The journal goes last, so that a reset cut short still knows what the node was.
    paths.sort_by_key(|path| path == JOURNAL_PATH);
    let state = paths.into_iter().map(Step::remove).collect();
    host.apply(
        &[Needs::removal(), disks::removal(host), crate::node::power_off::power_off_removal(), state]
            .concat(),
    )
    .await
    .map(drop)
}

/// Removes the node document, and the copies that cloud-init keeps of the user-data which carried it.
pub fn document_removal(host: &Host) -> Vec<Step> {
    let mut steps = vec![Step::remove(NODE_DOCUMENT_PATH), Step::remove("/etc/nodeseed/config.d")];
    for instance in host.list(CLOUD_INIT) {
        let directory = format!("{CLOUD_INIT}/{instance}");
        let is_copy = |name: &String| USER_DATA_COPIES.iter().any(|beginning| name.starts_with(beginning));
        let copies = host.list(&directory).into_iter().filter(is_copy);
        steps.extend(copies.map(|name| Step::remove(format!("{directory}/{name}"))));
    }
    steps
}

/// With no spec to go by, whichever distributions are here count as the node's.
async fn installed_setups(host: &Host) -> Result<Vec<Setup>> {
    let mut setups = Vec::new();
    for distribution in DistributionName::value_variants() {
        let setup = default_setup(distribution)?;
        if distro::of(&setup.spec).installed(host, &setup).await?.version.is_some() {
            setups.push(setup);
        }
    }
    Ok(setups)
}

fn default_setup(distribution: &DistributionName) -> Result<Setup> {
    let spec: Spec = serde_json::from_value(
        json!({"name": "unknown", "distribution": distribution, "version": "v1.0.0"}),
    )?;
    Ok(Setup {
        spec,
        role: Role::Server,
        pool_name: String::new(),
        pool: Pool::default(),
        standalone: false,
        seed_host: None,
        has_approver: false,
    })
}

fn users_files(host: &Host, setup: &Setup) -> Vec<Step> {
    let mut steps: Vec<Step> = setup.pool.files.iter().map(|file| Step::remove(&file.path)).collect();
    for name in &setup.pool.kubeconfig.users {
        let Ok(user) = host.user(name) else { continue };
        steps.push(pool::profile(name, &user, String::new()));
        let path = pool::kubeconfig_path(&user);
        if holds_only(host, &path, pool::context_name(setup)) {
            steps.push(Step::remove(path));
        } else if host.exists(&path) {
            say(&format!("{} holds other clusters too, and is left as it is", path.display()));
        }
    }
    steps
}

fn holds_only(host: &Host, kubeconfig: &Path, name: &str) -> bool {
    let config = host.read(kubeconfig).ok().flatten().and_then(|text| yaml::read(text.as_bytes()).ok());
    let is_ours = |entries: &serde_json::Value| {
        entries.as_array().is_some_and(|all| all.iter().all(|entry| entry["name"] == name))
    };
    config.is_some_and(|config| ["clusters", "users", "contexts"].iter().all(|list| is_ours(&config[list])))
}
