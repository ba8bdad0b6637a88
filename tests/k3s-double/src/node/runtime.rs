//! What the double shows of containerd: a socket that starts sandboxes, and static pods that outlive k3s.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hyper::body::Bytes;
use hyper::http::{HeaderMap, Response};
use tokio::net::{UnixListener, UnixStream};

use crate::{files, log, switches};

const DIRECTORY: &str = "/run/k3s/containerd";
const SOCKET: &str = "/run/k3s/containerd/containerd.sock";
/// A file for each static pod that runs, with the time at which it started.
const PODS: &str = "/run/k3s/double/pods";
/// A gRPC frame with the sandbox id `s`.
const SANDBOX: &[u8] = b"\0\0\0\0\x03\x0a\x01s";

pub fn start(data_dir: &Path) -> Result<()> {
    fs::create_dir_all(DIRECTORY)?;
    let _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET)?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    let manifests = data_dir.join("agent/pod-manifests");
    tokio::spawn(async move {
        loop {
            if let Err(error) = run_static_pods(&manifests) {
                log::warning(format!("Failed to sync static pods: {error:#}"));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    });
    Ok(())
}

async fn answer(stream: UnixStream) -> Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let (status, message) =
            if switches::is_on("fault-sandbox") { ("2", "failed to get sandbox image") } else { ("0", "") };
        let trailers = [("grpc-status", status), ("grpc-message", message)]
            .map(|(name, value)| Ok((name.parse()?, value.parse()?)));
        let mut body = respond
            .send_response(Response::builder().header("content-type", "application/grpc").body(())?, false)?;
        body.send_data(Bytes::from_static(SANDBOX), false)?;
        body.send_trailers(trailers.into_iter().collect::<Result<HeaderMap>>()?)?;
        // Dropped before its end, the request would reset the stream.
        tokio::spawn(async move {
            let mut body = request.into_body();
            while let Some(Ok(_)) = body.data().await {}
        });
    }
    Ok(())
}

/// A pod ends only when its manifest is seen to be gone.
fn run_static_pods(manifests: &Path) -> Result<()> {
    let wanted = files::list(manifests, &["yaml"]);
    for pod in files::list(PODS, &["yaml"]) {
        if wanted.iter().all(|manifest| manifest.file_name() != pod.file_name()) {
            fs::remove_file(pod)?;
        }
    }
    for name in wanted.iter().filter_map(|manifest| manifest.file_name()) {
        files::read_or_create(Path::new(PODS).join(name), jiff::Timestamp::now().to_string())?;
    }
    Ok(())
}
