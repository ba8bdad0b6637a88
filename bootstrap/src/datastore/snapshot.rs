//! Takes a snapshot of this server's etcd.

use super::members;
use crate::net::grpc::Channel;
use anyhow::{Context, Result, ensure};
use prost::Message;
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Etcd(Channel);

impl Etcd {
    /// A member that has lost its quorum would still give a snapshot, of data that may be old.
    pub(crate) async fn with_quorum(address: IpAddr, login: &[String; 3]) -> Result<Self> {
        let endpoint = format!("https://{}", SocketAddr::new(address, members::CLIENT_PORT));
        let ask = async {
            let channel = super::grpc::open(&endpoint, Some(&login[0]), Some((&login[1], &login[2]))).await?;
            channel.call("KV/Range", &Range { key: "nodeseed".into() }).await?;
            Ok(Self(channel))
        };
        timeout(PATIENCE / 3, ask).await.context("this server's etcd is in no quorum")?
    }

    pub(crate) async fn size(&self) -> Result<u64> {
        let status = timeout(PATIENCE, self.0.call("Maintenance/Status", &()))
            .await
            .context("etcd does not answer")??;
        Ok(Status::decode(&status[..])?.size)
    }

    /// Its last piece is the SHA-256 of the rest, and stays in the file.
    pub(crate) async fn snapshot(&self, mut file: &File) -> Result<()> {
        let (mut digest, mut last) = (Sha256::new(), Vec::new());
        let each = |message: &[u8]| {
            digest.update(&last);
            last = Piece::decode(message)?.bytes;
            Ok(file.write_all(&last)?)
        };
        self.0.stream("Maintenance/Snapshot", &(), Some(PATIENCE), each).await?;
        ensure!(digest.finalize()[..] == last, "it is cut short");
        Ok(())
    }
}

// The fields that are needed of etcd's rpc.proto.

#[derive(Message)]
struct Range {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct Status {
    #[prost(uint64, tag = "3")]
    size: u64,
}

#[derive(Message)]
struct Piece {
    #[prost(bytes = "vec", tag = "3")]
    bytes: Vec<u8>,
}
