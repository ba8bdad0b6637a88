//! A founder's look at an external datastore.

use super::local::LocalMachine;
use crate::datastore::{self, Target};
use anyhow::Result;
use nodeseed_core::model::records::Brief;
use nodeseed_core::rules::datastore::{Founder, Verdict};

impl LocalMachine {
    fn external_datastore<'a>(&self, brief: &'a Brief) -> Result<Option<(Target, Founder<'a>)>> {
        let (host, node, distro) = self.ready()?;
        let Some(target) = distro.external_datastore(&host, &node)? else { return Ok(None) };
        let key = brief.keys.as_ref().map(|keys| &keys.server);
        Ok(Some((target, Founder { key, ..distro.founder(&host, &node)? })))
    }

    pub(super) async fn refuse_foreign_datastore(&self, brief: &Brief) -> Result<()> {
        let Some((target, founder)) = self.external_datastore(brief)? else { return Ok(()) };
        datastore::check(&target, &founder).await.map(drop)
    }

    pub(super) async fn reserve_datastore(&self, brief: &Brief) -> Result<Verdict> {
        let Some((target, founder)) = self.external_datastore(brief)? else { return Ok(Verdict::Empty) };
        datastore::reserve(&target, &founder).await
    }
}
