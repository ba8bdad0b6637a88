//! An external etcd, by gRPC as the API server reaches it. Its JSON gateway may be off, and takes no login by certificate.

use super::tls::{self, Verify};
use super::{Store, Target, connect, first_to_answer};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use h2::client::SendRequest;
use percent_encoding::percent_decode;
use prost::Message;
use rustls::pki_types::ServerName;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};

/// A flag for compression, and the length.
const FRAME_HEAD: usize = 5;
const COMPARE_MOD_REVISION: i32 = 2;

pub(crate) struct Etcd {
    sender: SendRequest<Bytes>,
    origin: String,
    marker_key: String,
}

/// At the first endpoint that has a quorum.
pub(crate) async fn open(target: &Target) -> Result<Etcd> {
    first_to_answer(target.endpoint.split(',').map(str::trim), async |endpoint| {
        let url = url::Url::parse(endpoint)?;
        let host = url.host_str().context("a URL names no host")?.trim_matches(['[', ']']);
        let socket = connect(host, url.port_or_known_default().context("a URL names no port")?).await?;
        let sender = if url.scheme() == "https" {
            let identity = target.cert.as_deref().zip(target.key.as_deref());
            let mut config = tls::config(Verify::AuthorityAndName, target.ca.as_deref(), identity)?;
            config.alpn_protocols = vec![b"h2".into()];
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            greet(connector.connect(ServerName::try_from(host.to_owned())?, socket).await?).await?
        } else {
            greet(socket).await?
        };
        // Under the prefix, so that clusters can share an etcd, and emptying one's keys removes its marker.
        let marker_key = target.key("nodeseed/owner");
        let mut etcd = Etcd { sender, origin: url.origin().ascii_serialization(), marker_key };
        etcd.marker().await?;
        Ok(etcd)
    })
    .await
}

async fn greet(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<Bytes>> {
    let (sender, connection) = h2::client::handshake(socket).await?;
    // It ends when the sender is dropped.
    tokio::spawn(connection);
    Ok(sender)
}

impl Etcd {
    /// Returns the answer's message.
    async fn call(&self, method: &str, message: &impl Message) -> Result<Vec<u8>> {
        let request = http::Request::post(format!("{}/etcdserverpb.KV/{method}", self.origin))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        let (response, mut stream) = self.sender.clone().ready().await?.send_request(request, false)?;
        let length = u32::try_from(message.encoded_len())?.to_be_bytes();
        stream.send_data([&[0][..], &length, &message.encode_to_vec()].concat().into(), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut frame = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            frame.extend(chunk);
        }
        // A refusal may have its status in the head.
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let said =
            trailers.get("grpc-message").map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
        let is_done = trailers.get("grpc-status").is_some_and(|status| status == "0");
        ensure!(is_done, "etcd says: {}", said.as_deref().unwrap_or(head.status.as_str()));
        Ok(frame.get(FRAME_HEAD..).context("etcd's answer is empty")?.into())
    }

    async fn range(&self, request: Range) -> Result<Vec<Vec<u8>>> {
        let found = Found::decode(&self.call("Range", &request).await?[..])?;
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
        self.call("Txn", &Transaction { compare: vec![absent], success: vec![put] }).await.map(drop)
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
