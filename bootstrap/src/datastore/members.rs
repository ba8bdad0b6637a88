//! The members of an embedded etcd, by gRPC, which is all that k3s offers on its client port.

use crate::net::grpc::Channel;
use anyhow::{Result, anyhow};
use prost::Message;
use std::time::Duration;
use tokio::time::timeout;

pub(crate) const CLIENT_PORT: u16 = 2379;
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Members {
    channel: Channel,
    listed: Vec<Member>,
}

impl Members {
    /// At the first endpoint that has a quorum, with an authority, a certificate and its key.
    pub(crate) async fn open(
        endpoints: &[String],
        [authority, certificate, key]: &[String; 3],
    ) -> Result<Self> {
        let mut found = Err(anyhow!("no server is known"));
        for endpoint in endpoints {
            let ask = async {
                let channel = super::grpc::open(endpoint, Some(authority), Some((certificate, key))).await?;
                let answer = channel.call("Cluster/MemberList", &List { linearizable: true }).await?;
                Ok(Self { listed: Listed::decode(&answer[..])?.members, channel })
            };
            found =
                timeout(PATIENCE, ask).await.unwrap_or_else(|_| Err(anyhow!("{endpoint} does not answer")));
            if found.is_ok() {
                break;
            }
        }
        found
    }

    /// Of the member whose name fits, if there is one.
    pub(crate) async fn set_peer_url(&self, fits: impl Fn(&str) -> bool, url: &str) -> Result<()> {
        match self.listed.iter().find(|member| fits(&member.name) && member.peer_urls != [url]) {
            Some(member) => self
                .channel
                .call("Cluster/MemberUpdate", &Update { id: member.id, peer_urls: vec![url.into()] })
                .await
                .map(drop),
            None => Ok(()),
        }
    }
}

// The fields that are needed of etcd's rpc.proto.

#[derive(Message)]
struct List {
    #[prost(bool, tag = "1")]
    linearizable: bool,
}

#[derive(Message)]
struct Listed {
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
}

#[derive(Message)]
struct Member {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "3")]
    peer_urls: Vec<String>,
}

#[derive(Message)]
struct Update {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, repeated, tag = "2")]
    peer_urls: Vec<String>,
}
