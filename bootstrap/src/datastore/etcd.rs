//! An external etcd, by gRPC as the API server reaches it. Its JSON gateway may be off, and takes no login by certificate.

use super::{Store, Target, first_to_answer};
use crate::net::grpc::Channel;
use anyhow::{Context, Result};
use async_trait::async_trait;
use prost::Message;

const COMPARE_MOD_REVISION: i32 = 2;

pub(crate) struct Etcd {
    channel: Channel,
    marker_key: String,
}

/// At the first endpoint that has a quorum.
pub(crate) async fn open(target: &Target) -> Result<Etcd> {
    first_to_answer(target.endpoint.split(',').map(str::trim), async |endpoint| {
        let identity = target.cert.as_deref().zip(target.key.as_deref());
        let channel = super::grpc::open(endpoint, target.ca.as_deref(), identity).await?;
        // Under the prefix, so that clusters can share an etcd, and emptying one's keys removes its marker.
        let marker_key = target.key("nodeseed/owner");
        let mut etcd = Etcd { channel, marker_key };
        etcd.marker().await?;
        Ok(etcd)
    })
    .await
}

impl Etcd {
    async fn range(&self, request: Range) -> Result<Vec<Vec<u8>>> {
        let found = Found::decode(&self.channel.call("KV/Range", &request).await?[..])?;
        Ok(found.entries.into_iter().map(|entry| entry.value).collect())
    }
}

#[async_trait(?Send)]
impl Store for Etcd {
    async fn values(&mut self, prefix: &str, limit: u32) -> Result<Vec<Vec<u8>>> {
        let mut end = prefix.as_bytes().to_vec();
        // UTF-8 has no byte 255.
        *end.last_mut().context("no prefix")? += 1;
        self.range(Range { key: prefix.into(), end, limit: limit.into() }).await
    }

    async fn marker(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.range(Range { key: self.marker_key.clone(), ..Range::default() }).await?.pop())
    }

    async fn create_marker(&mut self, marker: &str) -> Result<()> {
        let key = self.marker_key.clone();
        let absent = Compare { target: COMPARE_MOD_REVISION, key: key.clone(), mod_revision: Some(0) };
        let put = Operation { put: Some(Put { key, value: marker.into() }) };
        self.channel
            .call("KV/Txn", &Transaction { compare: vec![absent], success: vec![put] })
            .await
            .map(drop)
    }

    fn markers_place(&self) -> String {
        format!("the key {}", self.marker_key)
    }
}

// The fields that are needed of etcd's rpc.proto and kv.proto.

#[derive(Message)]
struct Range {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", tag = "2")]
    end: Vec<u8>,
    #[prost(int64, tag = "3")]
    limit: i64,
}

#[derive(Message)]
struct Found {
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = "1")]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
}

#[derive(Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
}

#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}
