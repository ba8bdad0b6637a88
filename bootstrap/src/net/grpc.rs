//! Calls of a gRPC API.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use percent_encoding::percent_decode;
use prost::Message;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

/// A flag for compression, and the length.
const FRAME_HEAD: usize = 5;

/// The status of a method that the server lacks.
pub(crate) const UNIMPLEMENTED: &str = "12";

#[derive(Debug, thiserror::Error)]
#[error("{server} says: {said}")]
pub(crate) struct Refusal {
    server: &'static str,
    pub status: String,
    said: String,
}

pub(crate) struct Channel {
    sender: SendRequest<Bytes>,
    /// What to call the other end.
    server: &'static str,
    /// The URL of a method, up to its service's name.
    prefix: String,
}

impl Channel {
    pub(crate) async fn over(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        server: &'static str,
        prefix: String,
    ) -> Result<Self> {
        let (sender, connection) = h2::client::handshake(socket).await?;
        // It ends when the sender is dropped.
        tokio::spawn(connection);
        Ok(Self { sender, server, prefix })
    }

    /// Returns the answer's message.
    pub(crate) async fn call(&self, method: &str, message: &impl Message) -> Result<Vec<u8>> {
        let mut answer = None;
        self.stream(method, message, None, |message| {
            answer = Some(message.into());
            Ok(())
        })
        .await?;
        answer.with_context(|| format!("{}'s answer is empty", self.server))
    }

    /// Hands over each message of the answer. It fails if nothing comes for as long as `stall`.
    pub(crate) async fn stream(
        &self,
        method: &str,
        message: &impl Message,
        stall: Option<Duration>,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (stall, silent) =
            (stall.unwrap_or(Duration::MAX), || format!("{} has fallen silent", self.server));
        let request = http::Request::post(format!("{}.{method}", self.prefix))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        let (response, mut stream) = self.sender.clone().ready().await?.send_request(request, false)?;
        let length = u32::try_from(message.encoded_len())?.to_be_bytes();
        stream.send_data([&[0][..], &length, &message.encode_to_vec()].concat().into(), true)?;

        let (head, mut body) = timeout(stall, response).await.with_context(silent)??.into_parts();
        let mut frames = Vec::new();
        while let Some(chunk) = timeout(stall, body.data()).await.with_context(silent)?.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            frames.extend_from_slice(&chunk);
            while let Some(([_, length @ ..], rest)) = frames.split_first_chunk::<FRAME_HEAD>()
                && let Some(message) = rest.get(..u32::from_be_bytes(*length) as usize)
            {
                each(message)?;
                frames.drain(..FRAME_HEAD + message.len());
            }
        }
        // A refusal may have its status in the head.
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let said =
            trailers.get("grpc-message").map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
        let status = trailers.get("grpc-status").and_then(|status| status.to_str().ok()).unwrap_or_default();
        let said = said.as_deref().unwrap_or(head.status.as_str()).into();
        ensure!(status == "0", Refusal { server: self.server, status: status.into(), said });
        Ok(())
    }
}
