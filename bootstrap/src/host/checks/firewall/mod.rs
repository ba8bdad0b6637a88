//! Opens ufw and firewalld to the cluster, or turns them off.

mod rules;
mod tools;

use super::{State, listed};
use crate::host::{Host, Needs};
use anyhow::Result;
use ipnet::IpNet;
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{AddressChoice, Firewall};
use rules::{Change, Record};
use std::net::IpAddr;
use tools::RuleSet;

const RECORD_PATH: &str = "/var/lib/nodeseed/firewall.json";
/// A node follows its peers while it prepares, and both change the record.
static BUSY: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(super) async fn state(host: &Host, needs: &Needs) -> Result<State> {
    let (steps, record) = remedy(host, needs).await?;
    Ok(match &steps[..] {
        [] if needs.settings.firewall == Some(Firewall::Ignore) => State::Ok("left as it is".into()),
        [] if record.is_some_and(|record| record.open_to_all) => State::Warning(Problem::new(
            "the cluster's ports stay open to all until this node knows where the other nodes are",
            "upgrade nodeseed on every server; with no seed, set `host.nodeNetworks`",
        )),
        [] => State::Ok("neither ufw nor firewalld is in the way".into()),
        steps => State::Mendable(format!("a firewall is in the way; will {}", listed(steps))),
    })
}

impl Host {
    /// Whether a firewall is active that nodeseed is to open.
    pub(crate) async fn has_firewall(&self, needs: &Needs) -> bool {
        needs.settings.firewall.unwrap_or(Firewall::Open) == Firewall::Open
            && !RuleSet::active(self).await.is_empty()
    }

    pub(crate) fn has_had_firewall(&self) -> bool {
        self.exists(RECORD_PATH)
    }

    /// The network of this address, and that of the other family on its interface.
    pub(crate) fn subnets(&self, address: IpAddr) -> Result<Vec<IpNet>> {
        let addresses = self.addresses(Some(&AddressChoice::Address(address)), None)?;
        Ok(addresses.iter().map(|address| address.net.trunc()).collect())
    }

    pub(crate) async fn mend_firewall(&self, needs: &Needs) -> Result<()> {
        let _busy = BUSY.lock().await;
        let (steps, record) = remedy(self, needs).await?;
        let save = |record: &Record| self.write(RECORD_PATH, 0o644, &serde_json::to_string(record)?);
        // Written first, so that a run that dies halfway leaves no rule unaccounted for.
        record.iter().try_for_each(save)?;
        self.apply(&steps).await?;
        let wanted = RuleSet::ALL.into_iter().flat_map(|set| rules::wanted(set, needs)).collect();
        record.map_or(Ok(()), |record| save(&record.after(&wanted, needs.peers_known)))
    }

    /// Takes out the rules that nodeseed added.
    pub async fn close_firewall(&self) -> Result<()> {
        let Some(record) = load(self).ok().flatten() else { return Ok(()) };
        for set in RuleSet::active(self).await {
            let remove = set.present(self).await?.intersection(&record.added).cloned().collect();
            self.apply(&set.steps(&Change { add: Vec::new(), remove })).await?;
        }
        Ok(())
    }
}

fn load(host: &Host) -> Result<Option<Record>> {
    let damaged = || {
        let cause = format!("{RECORD_PATH} is damaged, or a newer nodeseed wrote it");
        Problem::new(cause, "install that nodeseed, or remove the file")
    };
    Ok(host.read(RECORD_PATH)?.map(|text| Record::parse(&text).ok_or_else(damaged)).transpose()?)
}

/// With the record that must be stored before the steps are taken.
async fn remedy(host: &Host, needs: &Needs) -> Result<(Vec<Step>, Option<Record>)> {
    match needs.settings.firewall.unwrap_or(Firewall::Open) {
        Firewall::Ignore => Ok((Vec::new(), None)),
        Firewall::Open => opening(host, needs).await,
        Firewall::Disable => Ok((disabling(host).await, None)),
    }
}

async fn opening(host: &Host, needs: &Needs) -> Result<(Vec<Step>, Option<Record>)> {
    let mut found = Vec::new();
    for set in RuleSet::active(host).await {
        found.push((set, set.present(host).await?));
    }
    if found.is_empty() {
        return Ok((Vec::new(), None));
    }
    let mut record = load(host)?.unwrap_or_else(|| Record::first(&found, needs));
    let mut steps = Vec::new();
    for (set, present) in &found {
        let mut change = record.change(*set, present, needs);
        change.add.retain(|rule| set.takes(host, rule));
        steps.extend(set.steps(&change));
        record.added.extend(change.add);
    }
    Ok((steps, Some(record)))
}

async fn disabling(host: &Host) -> Vec<Step> {
    let (active, mut steps) = (RuleSet::active(host).await, Vec::new());
    if active.contains(&RuleSet::Ufw) {
        steps.push(Step::Run(Command::new("ufw", &["disable"])));
    }
    let comes_at_boot = host.has_service("firewalld") && host.is_enabled("firewalld").await;
    if comes_at_boot || active.contains(&RuleSet::FirewalldRunning) {
        steps
            .extend([ServiceState::Disabled, ServiceState::Stopped].map(|it| Step::service("firewalld", it)));
    }
    steps
}
