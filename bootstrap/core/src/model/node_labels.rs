//! The labels and annotations that nodeseed puts on a Node. Any agent may be able to write those of any Node, so
//! only `REPORT` and `ORDER` are believed, and only if their signatures hold.

use crate::spec::Taint;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};

/// k3s and kubeadm both mark servers so.
pub const SERVER_LABEL: &str = "node-role.kubernetes.io/control-plane";
/// kubeadm sets it on servers, and load balancers then pass them over.
pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// A label on the Node of a machine with a firewall, and an annotation there with that machine's own networks.
pub const FIREWALL: &str = "nodeseed/firewall";
pub const POOL: &str = "nodeseed/pool";
pub const ID: &str = "nodeseed/id";
/// Digests of the pool's labels and taints that the Node has been given.
pub const LABELS: &str = "nodeseed/labels";
pub const TAINTS: &str = "nodeseed/taints";
/// In place of a digest: the machine's own document sets its taints.
pub const OWN: &str = "own";
/// It registers with this, which tells it from a node of the first release before it has reported.
pub const SIGNS: &str = "nodeseed/signs";
/// The configuration that it runs. Set when it has settled.
pub const SERIAL: &str = "nodeseed/serial";
pub const RENEWS: &str = "nodeseed/renews";
pub const TURN: &str = "nodeseed/turn";
pub const RESERVED: &str = "reserved";
pub const GRANTED: &str = "granted";
/// The keeper cordoned it.
pub const CORDONED: &str = "nodeseed/cordoned";
/// Holds the deadline after which it goes, whatever its pods' disruption budgets say.
pub const LEAVING: &str = "nodeseed/leaving";
/// The node has journalled that it leaves.
pub const AGREES: &str = "nodeseed/agrees";

/// Annotation: the node's signed `Report`.
pub const REPORT: &str = "nodeseed/report";
/// Annotation: the keeper's signed `Order`.
pub const ORDER: &str = "nodeseed/order";
/// Annotation: the keys of labels that the machine's own document sets.
pub const OWN_LABELS: &str = "nodeseed/own-labels";
/// Annotation: why its turn failed. It halts the rollout.
pub const FAILURE: &str = "nodeseed/failure";
/// Annotation: why it may not leave.
pub const REFUSAL: &str = "nodeseed/refusal";
/// Annotation: with no deadline, how long its drain may be held before it is told to stay.
pub const PATIENCE: &str = "nodeseed/patience";
/// Annotation: the addresses of its machine's network cards, with spaces between.
pub const CARDS: &str = "nodeseed/cards";

pub fn digest(pool: &str, settings: Value) -> String {
    sha256_hex(json!([pool, settings]).to_string())[..16].into()
}

/// What tells a taint from others on its Node.
pub fn taint_name(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}
