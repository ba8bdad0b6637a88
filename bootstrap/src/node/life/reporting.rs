//! What a member knows of itself, and how it tells the keeper.

use super::certificates;
use super::local::LocalMachine;
use crate::distro::LocalNode;
use crate::kube::failover::FailoverApi;
use crate::kube::nodes;
use anyhow::Result;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::node::Node;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::rules::certificates::renewal;
use nodeseed_core::rules::member::Member;
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::spec::Cni;
use serde_json::json;
use tokio::time::Instant;

pub(super) fn member<'a>(
    machine: &LocalMachine,
    node: &'a LocalNode,
    opened: &'a OpenedRecords,
    journal: &'a Journal,
) -> Result<Member<'a>> {
    let validity = certificates::renewable(machine)?.filter(|_| !journal.adopted);
    let pause = machine.check.no_renewal_before.get().map(|time| time - Instant::now());
    Ok(Member {
        name: &node.name,
        id: &node.id,
        pool: &node.pool_name,
        is_server: node.is_server(),
        has_seed: !opened.records.is_empty(),
        journal,
        orders: &opened.orders,
        version: Some(node.version),
        expires: validity.map(|validity| validity.until),
        renewal: renewal(validity, pause.unwrap_or_default(), certificates::now(machine)),
        has_pod_network: opened.spec.cni != Some(Cni::None),
        reboots: machine.check.wants_reboot.get(),
        keys: super::jobs::keys_in_force(&machine.host, node),
    })
}

/// The Node of the member's name, with what is signed on it.
pub(super) async fn find_node(
    machine: &LocalMachine,
    failover: &FailoverApi,
    name: &str,
) -> Result<Option<Node>> {
    let verifier = machine.key()?.verifier();
    failover.call(async |api| nodes::find_verified(api, name, verifier).await).await
}

/// Does nothing if the Node has changed since it was read.
pub(super) async fn report(
    machine: &LocalMachine,
    failover: &FailoverApi,
    member: &Member<'_>,
    own: &Node,
) -> Result<()> {
    let report = member.report(own);
    let mut patch = nodes::progress_labels(&member.labels_for_keeper(own));
    let metadata = &mut patch["metadata"];
    metadata["annotations"][node_labels::REPORT] =
        json!(report.sign(&own.uid, &member.journal.key, machine.key()?));
    metadata["labels"][node_labels::ID] = json!(member.id);
    metadata["labels"][node_labels::SERIAL] = json!(member.shown_serial().to_string());
    metadata["labels"][node_labels::RENEWS] = json!(report.renews.then_some("true"));
    metadata["labels"][node_labels::AGREES] = json!(report.agrees.then_some("true"));
    let seen = NodeVersion::as_seen(own);
    failover.call(async |api| nodes::patch(api, &seen, patch.clone()).await).await.map(drop)
}
