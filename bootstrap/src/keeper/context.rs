//! What a server needs to act as keeper.

use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::Api;
use crate::report::StatusReporter;
use crate::seed::News;
use anyhow::Result;
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::node::Node;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_protocol::View;
use std::rc::Rc;
use std::time::Duration;

/// How often to look for what sends no event: a server gone quiet, a token growing old.
pub(crate) const INTERVAL: Duration = Duration::from_secs(10);
/// The same while something is under way.
pub(crate) const BUSY_INTERVAL: Duration = Duration::from_millis(500);
pub(crate) const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// What a confirmed server needs to act as keeper.
#[derive(Clone)]
pub(crate) struct KeeperContext {
    pub host: Host,
    pub node: Rc<LocalNode>,
    pub opened: OpenedRecords,
    pub reporter: Rc<StatusReporter>,
}

impl KeeperContext {
    pub(crate) fn api(&self) -> Result<Api> {
        Api::new(&distro::of(&self.node.spec).credentials(&self.host, &self.node)?)
    }

    /// The members of etcd, if `node` is a server that may be one.
    pub(crate) async fn etcd_around(&self, node: &Node) -> Result<Vec<EtcdMember>> {
        if !node.is_server || !self.node.spec.has_embedded_etcd() {
            return Ok(Vec::new());
        }
        distro::of(&self.node.spec).etcd_members(&self.host, &self.node, None).await
    }
}

pub(crate) fn view_in(news: &News) -> Option<&View> {
    news.as_ref()?.as_ref().ok()
}
