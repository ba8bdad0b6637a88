//! A founded cluster as the operator changes it: through its API, with the kubeconfig that the servers sealed.

use crate::keeper::cluster_state;
use crate::kube::failover::{FailoverApi, endpoints};
use crate::kube::{Api, Credentials, nodes, status_of};
use crate::net::Retry;
use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::node::{Node, Nodes};
use nodeseed_core::model::records::{self, OpenedRecords};
use nodeseed_core::model::roster::Roster;
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::rules::{enrolment, orders};
use nodeseed_protocol::{Record, RoleKey};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// An only server's API is away while it changes.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Admin {
    failover: FailoverApi,
    server_key: RoleKey,
    pub credentials: Credentials,
}

impl Admin {
    pub(crate) fn new(records: &[Record], server_key: &RoleKey) -> Result<Self> {
        let early = || anyhow::anyhow!("the records are not those of a cluster");
        let kubeconfig = records::kubeconfig(records, server_key)?.ok_or_else(early)?;
        let OpenedRecords { spec, ticket, .. } =
            OpenedRecords::open(records, server_key)?.ok_or_else(early)?;
        let credentials = Credentials::of(&kubeconfig, |_| Ok(None)).context("the cluster's kubeconfig")?;
        let failover =
            FailoverApi::with(&credentials, &endpoints(&spec, &ticket.ok_or_else(early)?.servers))?;
        Ok(Self { failover, server_key: server_key.clone(), credentials })
    }

    pub(crate) async fn state(&self) -> Result<ClusterState> {
        self.insist(async |api| cluster_state::get(api, &self.server_key).await).await
    }

    /// As `cluster_state::change`.
    pub(crate) async fn change_state<T>(&self, edit: impl Fn(&mut ClusterState) -> Result<T>) -> Result<T> {
        self.call(async |api| cluster_state::change(api, &self.server_key, &edit).await).await
    }

    async fn read(&self, api: &Api) -> Result<(ClusterState, Nodes)> {
        let mut state = cluster_state::get(api, &self.server_key).await?;
        let (nodes, _) = nodes::list(api, |node| nodes::verified(node, self.server_key.verifier())).await?;
        enrolment::read_inherited(&mut state.roster, &nodes);
        Ok((state, nodes))
    }

    pub(crate) async fn state_and_nodes(&self) -> Result<(ClusterState, Nodes)> {
        self.insist(async |api| self.read(api).await).await
    }

    /// Fails at once if no server answers.
    pub(crate) async fn check_api(&self) -> Result<()> {
        self.call(async |api| nodes::of(api).list_metadata(&ListParams::default().limit(1)).await.map(drop))
            .await
    }

    /// Gives orders about nodes. A keeper of the first release gets them as labels.
    pub(crate) async fn change_roster<T>(&self, edit: impl Fn(&mut Roster, &Nodes) -> T) -> Result<T> {
        self.insist(async |api| {
            let (before, nodes) = self.read(api).await?;
            if !before.roster.is_inherited {
                return cluster_state::change(api, &self.server_key, |state| {
                    Ok(edit(&mut state.roster, &nodes))
                })
                .await;
            }
            let mut state = before.clone();
            let answer = edit(&mut state.roster, &nodes);
            let is_changed =
                |node: &&Node| state.roster.nodes.get(&node.name) != before.roster.nodes.get(&node.name);
            for node in Vec::from_iter(nodes.values().map(AsRef::as_ref).filter(is_changed)) {
                state.roster.budget = Some(node.name.clone());
                let Some(update) = orders::update(&mut state, node) else { continue };
                let is_written =
                    nodes::update(api, &NodeVersion::as_seen(node), &update, &self.server_key).await?;
                ensure!(is_written, "the Node {} has changed meanwhile", node.name);
            }
            Ok(answer)
        })
        .await
    }

    /// Fails at once if no server answers.
    pub(crate) async fn call<T>(&self, request: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        self.failover.call(request).await
    }

    /// For the time in which servers restart.
    pub(crate) async fn insist<T>(&self, request: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        let (since, mut retry) = (Instant::now(), Retry::new());
        loop {
            match self.failover.call(&request).await {
                Err(error)
                    if since.elapsed() < PATIENCE
                        && status_of(&error).is_none_or(|status| status.as_u16() != 401) =>
                {
                    sleep(retry.next_delay()).await;
                }
                answer => return answer,
            }
        }
    }
}
