//! What the etcd leader does for the other members: promotion, conditions and removal.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Server;
use super::etcd::Member;
use crate::client::{Client, elements, name_of};
use crate::kubeconfig::Credential;
use crate::node::{NODES, set_condition};
use crate::{log, switches};

const ROLE: &str = "node-role.kubernetes.io/etcd";
const NAME: &str = "etcd.k3s.cattle.io/node-name";
const ADDRESS: &str = "etcd.k3s.cattle.io/node-address";
const REMOVE: &str = "etcd.k3s.cattle.io/remove";
const REMOVED: &str = "etcd.k3s.cattle.io/removed-node-name";
const FINALIZER: &str = "wrangler.cattle.io/managed-etcd-controller";
const PROMOTION_DELAY: Duration = Duration::from_secs(2);
const EVICTION_DELAY: Duration = Duration::from_secs(300);

impl Server {
    /// Gives this server's Node its roles, and ties it to its etcd member.
    pub(super) async fn mark_own_node(&self) -> Result<()> {
        let path = format!("{NODES}/{}", self.host.node_name);
        let mut metadata = json!({"labels": {"node-role.kubernetes.io/control-plane": "true"}});
        let minor = switches::version().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
        if minor.is_some_and(|minor| minor < 34) {
            metadata["labels"]["node-role.kubernetes.io/master"] = "true".into();
        }
        if self.datastore.is_embedded_etcd() {
            metadata["labels"][ROLE] = "true".into();
            metadata["annotations"] = json!({NAME: self.member_name()?, ADDRESS: self.host.addresses[0]});
            metadata["finalizers"] = json!([FINALIZER]);
        }
        self.api.admin.patch(&path, &json!({"metadata": metadata})).await.map(drop)
    }

    pub(super) async fn manage_members(&self) -> Result<()> {
        if !self.datastore.is_embedded_etcd() {
            return Ok(());
        }
        let identity = Credential::read(&self.pki.0.join("etcd/peer-server-client"))?.identity();
        let peers = Client::new("", &self.pki.ca("etcd/peer-ca")?, Some(&identity))?;
        let mut learners = HashMap::new();
        log::repeat("Managing etcd members", Duration::from_secs(1), async || {
            if !self.etcd.is_leader().await? {
                return Ok(());
            }
            // Nodes first, so that every member which a Node names is in the list.
            let nodes = self.api.admin.list(&format!("{NODES}?labelSelector={ROLE}")).await?;
            let members = self.etcd.members().await?;
            let mut outcome = Ok(());
            for learner in members.iter().filter(|member| member.is_learner) {
                let waited = learners.entry(learner.id).or_insert_with(Instant::now).elapsed();
                outcome = outcome.and(self.promote(learner, waited).await);
            }
            for node in &nodes {
                outcome = outcome.and(self.reconcile(node, &members, &peers).await);
            }
            outcome
        })
        .await
    }

    async fn promote(&self, learner: &Member, waited: Duration) -> Result<()> {
        if waited < PROMOTION_DELAY || switches::is_on("hold-promotion") {
            return Ok(());
        }
        if self.etcd.change_member("promote", learner).await.is_ok() {
            log::info(format!("Promoted learner {}", learner.name));
        } else if waited > EVICTION_DELAY {
            self.etcd.change_member("remove", learner).await?;
            log::warning(format!("Removed learner {} from etcd cluster", learner.name));
        }
        Ok(())
    }

    async fn reconcile(&self, node: &Value, members: &[Member], peers: &Client) -> Result<()> {
        let api = &self.api.admin;
        let path = format!("{NODES}/{}", name_of(node));
        let (metadata, annotations) = (&node["metadata"], &node["metadata"]["annotations"]);
        let member = members.iter().find(|member| annotations[NAME] == member.name);
        let annotate =
            async |changes| api.patch(&path, &json!({"metadata": {"annotations": changes}})).await.map(drop);

        if metadata["deletionTimestamp"].is_string() {
            self.remove(member).await?;
            let kept: Vec<_> =
                elements(&metadata["finalizers"]).iter().filter(|name| *name != FINALIZER).collect();
            return api.patch(&path, &json!({"metadata": {"finalizers": kept}})).await.map(drop);
        }
        if annotations[NAME].is_string() && annotations[REMOVED].is_string() {
            return annotate(json!({REMOVE: "false", REMOVED: null})).await;
        }
        if annotations[NAME].is_string() && annotations[REMOVE] == "true" {
            if members.iter().all(|other| other.is_learner || annotations[NAME] == other.name) {
                log::warning("Refusing to remove the only voting member of the etcd cluster");
                return annotate(json!({REMOVE: null})).await;
            }
            self.remove(member).await?;
            return annotate(json!({REMOVED: annotations[NAME], NAME: null, ADDRESS: null})).await;
        }
        let (status, reason) = match member {
            None => ("False", "NotAMember"),
            Some(member) if member.is_learner => ("False", "MemberIsLearner"),
            Some(member) if !answers(peers, member).await => ("False", "Unhealthy"),
            Some(_) => ("True", "MemberNotLearner"),
        };
        set_condition(api, node, "EtcdIsVoter", status, reason).await
    }

    /// etcd itself refuses to remove the last voter, or one that the quorum needs.
    async fn remove(&self, member: Option<&Member>) -> Result<()> {
        let Some(member) = member else { return Ok(()) };
        self.etcd
            .change_member("remove", member)
            .await
            .with_context(|| format!("removing {}", member.name))?;
        log::info(format!("Removed etcd member {} from cluster", member.name));
        Ok(())
    }
}

async fn answers(peers: &Client, member: &Member) -> bool {
    let peer = peers.at(&member.peer_urls[0]);
    matches!(tokio::time::timeout(Duration::from_secs(2), peer.text("/version")).await, Ok(Ok(_)))
}
