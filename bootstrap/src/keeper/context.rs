//! What a server needs to act as keeper.

use crate::distro::{self, Node};
use crate::host::Host;
use crate::kube::Api;
use crate::report::Board;
use crate::seed::News;
use anyhow::Result;
use nodeseed_core::model::records::Brief;
use nodeseed_protocol::View;
use std::rc::Rc;
use std::time::Duration;

/// How often to look for what sends no event: a server gone quiet, a token growing old.
pub const ROUND: Duration = Duration::from_secs(10);
/// The same while something is under way.
pub const BRISK: Duration = Duration::from_millis(500);
pub const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// What a confirmed server needs to act as keeper.
#[derive(Clone)]
pub struct Duty {
    pub host: Host,
    pub node: Rc<Node>,
    pub brief: Brief,
    pub board: Rc<Board>,
}

impl Duty {
    pub fn api(&self) -> Result<Api> {
        Api::new(&distro::of(&self.node.spec).credentials(&self.host, &self.node)?)
    }
}

pub fn view_in(news: &News) -> Option<&View> {
    news.as_ref()?.as_ref().ok()
}
