//! A client of etcd's JSON gateway.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client::{Client, elements};

/// One client for each endpoint, tried in order.
pub struct Etcd(pub Vec<Client>);

/// Serialises as Go marshals etcd's own type: a numeric id, and no empty fields.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: u64,
    /// Empty until the member has started.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs", skip_serializing_if = "Vec::is_empty")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner", skip_serializing_if = "std::ops::Not::not")]
    pub is_learner: bool,
}

impl Etcd {
    pub async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let mut outcome = Err(anyhow!("no etcd endpoint"));
        for endpoint in &self.0 {
            outcome = endpoint.post(&format!("/v3/{method}"), &request).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Needs a quorum, and fails on a learner.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let answer = self.call("cluster/member/list", json!({"linearizable": true})).await?;
        let parse = |member: &Value| {
            let mut member = member.clone();
            member["ID"] = member["ID"].as_str().unwrap_or_default().parse::<u64>()?.into();
            Ok(serde_json::from_value(member)?)
        };
        elements(&answer["members"]).iter().map(parse).collect()
    }

    /// `action` is `promote` or `remove`.
    pub async fn change_member(&self, action: &str, member: &Member) -> Result<()> {
        self.call(&format!("cluster/member/{action}"), json!({"ID": member.id.to_string()})).await.map(drop)
    }

    pub async fn is_leader(&self) -> Result<bool> {
        let status = self.call("maintenance/status", json!({})).await?;
        Ok(status["leader"] == status["header"]["member_id"])
    }
}
