//! What the operator may ask of one node through the seed, and what it answers. There is no way to name a command
//! or a file.

use crate::problem::Problem;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const MOST_LINES: u32 = 5000;
/// Of all the text in one answer.
pub const MOST_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Nodeseed,
    Containerd,
    Kubelet,
    K3s,
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    KubeVip,
    CloudInit,
    Kernel,
}

impl Unit {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase")]
pub enum Ask {
    /// With `after`, the node waits a while for lines that follow that cursor.
    Logs {
        unit: Unit,
        lines: u32,
        after: Option<String>,
    },
    Support,
    /// With no drain and no turn. A member does that only if it is `forced`.
    Reboot {
        forced: bool,
    },
    /// It gives up its disk and reboots, so that it installs again.
    Reinstall,
    /// From a newer nodeseed.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRequest {
    pub ask: Ask,
    /// The random id that the node's nodeseed took when it started.
    pub process: String,
    /// On the node's own boot clock, so that nobody's time need be right.
    pub lapses_ms: u64,
    /// The age recipient to which the answer is sealed. Each request has its own.
    pub recipient: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAnswer {
    /// Texts by their names.
    pub parts: BTreeMap<String, String>,
    /// Where a log goes on.
    pub cursor: Option<String>,
    pub problem: Option<Problem>,
}
