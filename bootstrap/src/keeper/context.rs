//! What a server needs to act as keeper.

use super::metrics::Figures;
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::Api;
use crate::report::StatusReporter;
use crate::seed::News;
use anyhow::Result;
use tokio::sync::watch;

use nodeseed_core::model::records::OpenedRecords;
use nodeseed_protocol::View;
use std::rc::Rc;
use std::time::Duration;

/// How often to look for what sends no event: a server gone quiet, a token growing old.
pub(crate) const INTERVAL: Duration = Duration::from_secs(10);
/// The same while something is under way.
pub(crate) const BUSY_INTERVAL: Duration = Duration::from_millis(500);
pub(crate) const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// Between rounds while nothing happens. A round takes time in proportion to the nodes.
pub(super) fn idle_interval(nodes: usize) -> Duration {
    INTERVAL * (1 + nodes / 2000).min(3) as u32
}

/// What a confirmed server needs to act as keeper.
#[derive(Clone)]
pub(crate) struct KeeperContext {
    pub host: Host,
    pub node: Rc<LocalNode>,
    pub opened: OpenedRecords,
    pub reporter: Rc<StatusReporter>,
    /// None unless this server is the keeper.
    pub figures: watch::Sender<Option<Figures>>,
    pub is_leaving: bool,
}

impl KeeperContext {
    pub(crate) fn api(&self) -> Result<Api> {
        Api::new(&distro::of(&self.node.spec).credentials(&self.host, &self.node)?)
    }
}

pub(crate) fn view_in(news: &News) -> Option<&View> {
    news.as_ref()?.as_ref().ok()
}
