//! Calls of etcd's gRPC API.

use super::connect;
use super::tls::{self, Verify};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use percent_encoding::percent_decode;
use prost::Message;
use rustls::pki_types::ServerName;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};

/// A flag for compression, and the length.
const FRAME_HEAD: usize = 5;

pub(super) struct Channel {
    sender: SendRequest<Bytes>,
    origin: String,
}

async fn greet(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<Bytes>> {
    let (sender, connection) = h2::client::handshake(socket).await?;
    // It ends when the sender is dropped.
    tokio::spawn(connection);
    Ok(sender)
}

impl Channel {
    /// `identity` is a certificate and its key.
    pub(super) async fn open(
        endpoint: &str,
        authority: Option<&str>,
        identity: Option<(&str, &str)>,
    ) -> Result<Self> {
        let url = url::Url::parse(endpoint)?;
        let host = url.host_str().context("a URL names no host")?.trim_matches(['[', ']']);
        let socket = connect(host, url.port_or_known_default().context("a URL names no port")?).await?;
        let sender = if url.scheme() == "https" {
            let mut config = tls::config(Verify::AuthorityAndName, authority, identity)?;
            config.alpn_protocols = vec![b"h2".into()];
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            greet(connector.connect(ServerName::try_from(host.to_owned())?, socket).await?).await?
        } else {
            greet(socket).await?
        };
        Ok(Self { sender, origin: url.origin().ascii_serialization() })
    }

    /// Returns the answer's message.
    pub(super) async fn call(&self, method: &str, message: &impl Message) -> Result<Vec<u8>> {
        let request = http::Request::post(format!("{}/etcdserverpb.{method}", self.origin))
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
}
