//! Starts a node that has founded or joined, and gives it its labels, kubeconfigs and hooks.

use super::local::{Held, LocalMachine};
use crate::distro::LocalNode;

use crate::kube::{kubeconfig, nodes};
use crate::net::poll;
use crate::node::{pool, power_off};
use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use nodeseed_core::list::comma_separated;
use nodeseed_core::model::journal::Journal;
use nodeseed_core::model::node_labels;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::rules::turns;
use nodeseed_core::spec::labels::kubelet_may_set;
use nodeseed_core::spec::yaml;
use serde_json::{Value, json};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn start(machine: &LocalMachine, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    machine.held.send_replace(Held::of(opened, journal));
    let ticket = opened.ticket.as_ref().filter(|_| journal.is_member() && machine.document.seed.is_some());
    if !journal.adopted {
        distro.follow_host(&host, &node).await?;
        host.apply(&distro.start_steps(&node, opened.ticket.as_ref())?).await?;
        host.apply(&power_off::api_server_steps(&node)?).await?;
    }
    if let Some(ticket) = ticket.filter(|_| !journal.adopted) {
        distro.repoint(&host, &node, ticket).await?;
        if journal.has_stale_cache {
            distro.drop_cache(&host, &node, ticket).await?;
        }
        host.apply(&power_off::power_off_steps(&host, &node)?).await?;
    }
    if ticket.is_some() {
        machine.control_socket.open()?;
    }
    machine.offer_to_keep(opened, journal)
}

pub(crate) async fn settle(machine: &LocalMachine, opened: &OpenedRecords, journal: &Journal) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    let serial = turns::shown_serial(journal, &opened.orders, &node.pool_name);
    if journal.adopted {
        // With no pool in its labels, it is given neither the pool's settings nor a turn to change.
        let labels = json!({node_labels::ID: node.id, node_labels::SERIAL: serial.to_string()});
        return nodes::mark(&machine.api()?, &node.name, labels, json!({})).await.map(drop);
    }
    tokio::try_join!(label(machine, &node, serial), distro.try_sandbox(&host, &node))?;
    distro.finish_install(&host, &node).await?;
    write_kubeconfigs(machine).await?;
    pool::run_hooks(&host, &node, "joined", &node.pool.hooks.joined).await
}

async fn label(machine: &LocalMachine, node: &LocalNode, serial: u64) -> Result<()> {
    let api = machine.api()?;
    let (mut labels, mut annotations) = (json!({}), json!({}));
    if node.is_server() {
        labels = json!(node.pool.labels);
        let current = nodes::get(&api, &node.name).await?;
        labels[node_labels::SERVER_LABEL] =
            json!(current.labels().get(node_labels::SERVER_LABEL).map_or("", String::as_str));
        // Its kubelet registers a deleted Node again without them. The keeper then puts them back.
        let is_bare = current
            .spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten())
            .all(|it| node.taints().iter().all(|own| own.key != it.key));
        if is_bare
            && !node.taints().is_empty()
            && current.labels().get(node_labels::TAINTS).is_some_and(|it| it != node_labels::OWN)
        {
            labels[node_labels::TAINTS] = Value::Null;
        }
        if node.taints().is_empty() && !node.pool.labels.contains_key(node_labels::NO_LOAD_BALANCERS) {
            labels[node_labels::NO_LOAD_BALANCERS] = Value::Null;
        }
    }
    if machine.document.seed.is_some() {
        yaml::merge(&mut labels, &json!({node_labels::ID: node.id, node_labels::SERIAL: serial.to_string()}));
        let own: Vec<&String> = machine.document.node.labels.keys().collect();
        annotations[node_labels::OWN_LABELS] = json!((!own.is_empty()).then(|| comma_separated(&own)));
    }
    ensure!(nodes::mark(&api, &node.name, labels, annotations).await?, "the Node {} is gone", node.name);
    let mut restricted = node.pool.labels.clone();
    restricted.retain(|key, _| !kubelet_may_set(key));
    if node.is_server() || restricted.is_empty() {
        return Ok(());
    }
    let awaited =
        format!("the keeper to label this node with {}", comma_separated(&Vec::from_iter(restricted.keys())));
    poll(&awaited, PATIENCE, async || nodes::await_labels(&api, &node.name, &restricted).await).await
}

pub(crate) async fn write_kubeconfigs(machine: &LocalMachine) -> Result<()> {
    let (host, node, distro) = machine.ready()?;
    for name in &node.pool.kubeconfig.users {
        let user = host.user(name)?;
        let ours = distro.credentials(&host, &node)?.aimed_at(&node.api_at(node.address()));
        let existing = host.read(pool::kubeconfig_path(&user))?;
        let (text, _) = kubeconfig::merged(
            existing.as_deref().map(str::as_bytes),
            &ours.kubeconfig(pool::context_name(&node)),
        )
        .with_context(|| format!("cannot add to {}", pool::kubeconfig_path(&user).display()))?;
        host.apply(&pool::kubeconfig(&node, name, &user, text)).await?;
    }
    Ok(())
}
