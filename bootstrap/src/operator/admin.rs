//! A founded cluster as the operator changes it: through its API, with the kubeconfig that the servers sealed.

use crate::keeper::ledger;
use crate::kube::reach::{Reach, endpoints};
use crate::kube::{Api, Credentials, status_of};
use crate::net::Retry;
use anyhow::{Context, Result};
use nodeseed_core::model::ledger::Ledger;
use nodeseed_core::model::records::{self, Brief};
use nodeseed_core::problem::Problem;
use nodeseed_protocol::{Record, RoleKey};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// An only server's API is away while it changes.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Admin {
    reach: Reach,
    server_key: RoleKey,
}

impl Admin {
    pub fn new(records: &[Record], server_key: &RoleKey) -> Result<Self> {
        let early = || {
            Problem::new(
                "the cluster is not established",
                "`nodeseed up` founds it with the spec as it is now",
            )
        };
        let kubeconfig = records::kubeconfig(records, server_key)?.ok_or_else(early)?;
        let Brief { spec, ticket, .. } = Brief::open(records, server_key)?.ok_or_else(early)?;
        let credentials = Credentials::of(&kubeconfig, |_| Ok(None)).context("the cluster's kubeconfig")?;
        let reach = Reach::with(&credentials, &endpoints(&spec, &ticket.ok_or_else(early)?.servers))?;
        Ok(Self { reach, server_key: server_key.clone() })
    }

    pub async fn ledger(&self) -> Result<Ledger> {
        self.insist(async |api| ledger::get(api, &self.server_key).await).await
    }

    /// As `ledger::change`.
    pub async fn change_ledger(&self, edit: impl Fn(&mut Ledger) -> Result<bool>) -> Result<()> {
        self.call(async |api| ledger::change(api, &self.server_key, &edit).await).await
    }

    /// Fails at once if no server answers.
    pub async fn call<T>(&self, request: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        self.reach.call(request).await
    }

    /// For the time in which servers restart.
    pub async fn insist<T>(&self, request: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        let (since, mut retry) = (Instant::now(), Retry::new());
        loop {
            match self.reach.call(&request).await {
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
