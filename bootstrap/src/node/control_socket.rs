//! The socket through which `node leave` reaches the resident process.

use anyhow::{Context, Result, bail};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::departures;
use nodeseed_core::spec::Span;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::cell::{OnceCell, RefCell};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

const SOCKET: &str = "/run/nodeseed/leave.sock";
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);

/// What `node leave` sends to the resident process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub deadline: Option<Span>,
    pub returns: bool,
}

#[derive(Default)]
pub(crate) struct ControlSocket {
    listener: OnceCell<UnixListener>,
    /// Gets a line if the cluster refuses.
    asker: RefCell<Option<UnixStream>>,
}

impl ControlSocket {
    pub(crate) async fn refuse(&self, reason: &str) {
        if let Some(mut asker) = self.asker.take() {
            let _ = asker.write_all(format!("{reason}\n").as_bytes()).await;
        }
    }

    pub(crate) fn open(&self) -> Result<()> {
        if self.listener.get().is_none() {
            let _ = std::fs::remove_file(SOCKET);
            let listener =
                UnixListener::bind(SOCKET).with_context(|| format!("cannot listen at {SOCKET}"))?;
            std::fs::set_permissions(SOCKET, PermissionsExt::from_mode(0o600))?;
            let _ = self.listener.set(listener);
        }
        Ok(())
    }

    pub(crate) async fn await_request(&self) -> Request {
        let Some(listener) = self.listener.get() else { return std::future::pending().await };
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                sleep(PAUSE).await;
                continue;
            };
            let mut line = String::new();
            let _ = timeout(PATIENCE, BufReader::new((&mut stream).take(1024)).read_line(&mut line)).await;
            let is_root = stream.peer_cred().is_ok_and(|peer| peer.uid() == 0);
            if let Some(request) = serde_json::from_str(&line).ok().filter(|_| is_root) {
                self.asker.replace(Some(stream));
                return request;
            }
        }
    }
}

/// Asks the resident process to leave. Returns only with the reason why it will not.
pub(crate) async fn ask(request: &Request) -> Result<std::convert::Infallible> {
    let deaf = || {
        Problem::new(
            "this node is not a running member of a cluster that has a seed",
            "run this as root, with the nodeseed service up; without a seed, use `kubectl drain` and `nodeseed node reset`",
        )
    };
    let mut stream = UnixStream::connect(SOCKET).await.with_context(deaf)?;
    stream.write_all(format!("{}\n", json!(request)).as_bytes()).await?;
    match BufReader::new(stream).lines().next_line().await {
        Ok(Some(reason)) => bail!(departures::explain("this node may not leave", &reason)),
        _ => std::future::pending().await,
    }
}
