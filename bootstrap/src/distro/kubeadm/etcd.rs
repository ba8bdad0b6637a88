//! Stacked etcd's membership, through its JSON gateway.

use super::ticket::read_pki;
use crate::distro::etcd::{ETCD_CLIENT_PORT, peer_address};
use crate::host::Host;
use crate::net::{self, Trust};
use anyhow::{Context, Result, anyhow, ensure};
use nodeseed_core::model::etcd::EtcdMember;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(3);
const KEPT_OPEN: Duration = Duration::from_secs(30);
const NOT_FOUND: u64 = 5;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EtcdClient {
    authority: String,
    /// A certificate and its key.
    identity: String,
}

impl EtcdClient {
    pub(crate) fn of_this_server(host: &Host) -> Result<Self> {
        let identity =
            read_pki(host, "etcd/healthcheck-client.crt")? + &read_pki(host, "etcd/healthcheck-client.key")?;
        Ok(Self { authority: read_pki(host, "etcd/ca.crt")?, identity })
    }

    /// The members, as the first of `servers` that has a quorum knows them.
    pub(crate) async fn roster(&self, servers: &[IpAddr]) -> Result<Vec<EtcdMember>> {
        let list = self.call_any(servers, "cluster/member/list", &json!({"linearizable": true})).await?;
        let convert = |member: &Value| {
            Ok(EtcdMember {
                id: member["ID"]
                    .as_str()
                    .unwrap_or_default()
                    .parse()
                    .context("etcd listed a member without an id")?,
                node: member["name"].as_str().unwrap_or_default().into(),
                address: member["peerURLs"][0].as_str().and_then(peer_address),
                learner: member["isLearner"] == true,
                reachable: false,
            })
        };
        list["members"].as_array().context("etcd listed no members")?.iter().map(convert).collect()
    }

    /// The same, and whether each takes part in the cluster.
    pub(crate) async fn members(&self, servers: &[IpAddr]) -> Result<Vec<EtcdMember>> {
        let mut members = self.roster(servers).await?;
        for member in &mut members {
            let Some(address) = member.address else { continue };
            let status = self.call(address, "maintenance/status", &json!({})).await;
            member.reachable = status.is_ok_and(|status| takes_part(&status, member.id));
        }
        Ok(members)
    }

    pub(crate) async fn remove(&self, servers: &[IpAddr], id: u64) -> Result<()> {
        self.call_any(servers, "cluster/member/remove", &json!({"ID": id.to_string()})).await.map(drop)
    }

    async fn call_any(&self, servers: &[IpAddr], method: &str, body: &Value) -> Result<Value> {
        let mut last = anyhow!("the ticket names no other server");
        for &server in servers {
            match self.call(server, method, body).await {
                Ok(reply) => return Ok(reply),
                Err(error) => last = error,
            }
        }
        Err(last).context("no server's etcd answers with a quorum")
    }

    /// Servers ask every few seconds, and a handshake costs etcd far more than the answer.
    fn http(&self) -> Result<reqwest::Client> {
        thread_local!(static LAST: RefCell<Option<(EtcdClient, reqwest::Client)>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| match last {
            Some((known, http)) if known == self => Ok(http.clone()),
            _ => {
                let builder = net::builder(&Trust::Authority(self.authority.clone()), Some(&self.identity))?;
                Ok(last.insert((self.clone(), builder.pool_idle_timeout(KEPT_OPEN).build()?)).1.clone())
            }
        })
    }

    async fn call(&self, server: IpAddr, method: &str, body: &Value) -> Result<Value> {
        let base = format!("https://{}", SocketAddr::new(server, ETCD_CLIENT_PORT));
        let explain = |error| net::explain("etcd", &base, &error);
        let response = self
            .http()?
            .post(format!("{base}/v3/{method}"))
            .json(body)
            .timeout(PATIENCE)
            .send()
            .await
            .map_err(explain)?;
        let accepted = response.status().is_success();
        let reply: Value = response.json().await.map_err(explain)?;
        let already_gone = method.ends_with("remove") && reply["code"] == NOT_FOUND;
        ensure!(accepted || already_gone, "etcd at {server} refused: {}", reply["message"]);
        Ok(reply)
    }
}

/// A member that is cut off from the others still answers, but knows no leader. Its `errors` also list alarms,
/// such as a full database, under which it goes on voting.
fn takes_part(status: &Value, id: u64) -> bool {
    let number = |value: &Value| value.as_str()?.parse::<u64>().ok();
    number(&status["header"]["member_id"]) == Some(id)
        && number(&status["leader"]).is_some_and(|leader| leader != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_counts_only_under_its_own_id_and_with_a_leader() {
        let header = json!({"member_id": "7"});
        for (status, counts) in [
            (json!({"header": header, "leader": "8"}), true),
            (json!({"header": header, "leader": "8", "errors": ["memberID:7 alarm:NOSPACE"]}), true),
            (json!({"header": header, "errors": ["etcdserver: no leader"]}), false),
            (json!({"header": header, "leader": "0"}), false),
            (json!({"header": {"member_id": "9"}, "leader": "8"}), false),
        ] {
            assert_eq!(takes_part(&status, 7), counts, "{status}");
        }
    }
}
