//! `node reset`: back to a blank image.

use super::board::say;
use super::journal::{JOURNAL_PATH, Journal};
use super::pool;
use super::run::known_brief;
use crate::config::{DistributionName, NodeDocument, Pool, Role, Spec, yaml};
use crate::distro::{self, Setup};
use crate::host::{Host, Needs, ServiceState, Step};
use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;
use std::path::Path;

/// Tells the cluster nothing. A damaged journal or document is no obstacle: this is their remedy.
pub async fn reset(host: &Host, document: Option<&NodeDocument>) -> Result<()> {
    host.apply(&[Step::service("nodeseed", ServiceState::Stopped)]).await?;
    let _lock = super::run::lock(host)?;
    let journal = host.read(JOURNAL_PATH).ok().flatten().and_then(|text| Journal::parse(&text).ok());
    let journal = journal.unwrap_or_else(|| Journal::new(String::new()));
    let known =
        document.and_then(|document| Setup::new(document, &known_brief(document, &journal).ok()??.spec).ok());
    let setups = match known {
        Some(setup) => vec![setup],
        None => installed_setups(host).await?,
    };
    for setup in &setups {
        let distro = distro::of(&setup.spec);
        distro.wipe(host, setup).await?;
        host.apply(&[distro.reset_steps(setup), users_files(host, setup)].concat()).await?;
    }
    // The journal goes last, so that a reset cut short still knows what the node was.
    host.apply(
        &[
            Needs::removal(),
            super::leaving::power_off_removal(),
            [super::status::STATUS_PATH, "/var/lib/nodeseed"].map(Step::remove).into(),
        ]
        .concat(),
    )
    .await?;
    Ok(())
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
