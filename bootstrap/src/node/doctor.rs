//! `node doctor`: the host's checks, against as much as the node knows of its cluster.

use super::document::{known_records, read_document};
use super::{blocking, facts, pool};
use crate::distro::{self, LocalNode, Setup};
use crate::host::{Finding, Host, Needs};
use anyhow::Result;
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal};
use nodeseed_core::spec::{Release, Role};
use std::path::Path;

pub(crate) async fn examine(host: &Host, document: &Path) -> Result<Vec<Finding>> {
    let needs = needs(host, document).await?;
    let mut findings = host.examine(&needs).await;
    findings.extend((needs.role == Role::Server).then(|| blocking::finding(host, &needs.settings)));
    Ok(findings)
}

async fn needs(host: &Host, document: &Path) -> Result<Needs> {
    let Some(document) = read_document(document).await? else { return Ok(pool::basic_needs(Role::Server)) };
    let journal = Journal::resume(host.read(JOURNAL_PATH)?.as_deref(), host.fingerprint())?;
    let Some(opened) = known_records(&document, &journal)? else {
        return Ok(Needs { settings: document.node.host, ..pool::basic_needs(document.role) });
    };
    let mut setup = Setup::new(&document, &opened.spec)?;
    facts::instance(host, &setup, true).await?.fill(&mut setup.pool)?;
    let facts = facts::facts(host, &setup, journal.identity.as_ref()).await?;
    let version = match setup.spec.version {
        Release::Exact(version) => version,
        Release::Channel(_) => {
            let distro = distro::of(&setup.spec);
            distro.next_version(host, &setup, &distro.installed(host, &setup).await?).await?
        }
    };
    let name = journal.identity.map(|identity| identity.name);
    Ok(pool::needs(&LocalNode::new(setup, facts, journal.key.node_id(), version, name)?))
}
