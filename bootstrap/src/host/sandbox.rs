//! Has the container runtime start a pod's sandbox, as the kubelet would. A Node is Ready without ever trying that.

use super::Host;
use crate::net::grpc::{Channel, Refusal, UNIMPLEMENTED};
use anyhow::{Context, Result};
use nodeseed_core::problem::Problem;
use nodeseed_protocol::random_id;
use prost::Message;
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::time::timeout;

/// The runtime may have to pull its sandbox image.
const PATIENCE: Duration = Duration::from_secs(180);
/// The sandbox is on the node's own network, since the pod network may come later.
const NODE_NETWORK: i32 = 2;

#[derive(Clone, PartialEq, Message)]
struct Run {
    #[prost(message, optional, tag = "1")]
    config: Option<Config>,
}

#[derive(Clone, PartialEq, Message)]
struct Config {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "8")]
    linux: Option<Linux>,
}

#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(Clone, PartialEq, Message)]
struct Linux {
    #[prost(string, tag = "1")]
    cgroup_parent: String,
    #[prost(message, optional, tag = "2")]
    security: Option<Security>,
}

#[derive(Clone, PartialEq, Message)]
struct Security {
    #[prost(message, optional, tag = "1")]
    namespaces: Option<Namespaces>,
}

#[derive(Clone, PartialEq, Message)]
struct Namespaces {
    #[prost(int32, tag = "1")]
    network: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
}

impl Host {
    pub(crate) async fn try_sandbox(&self, socket: &str, has_systemd_cgroups: bool) -> Result<()> {
        let _task = self.begin("starting a pod sandbox".into());
        let tried = timeout(PATIENCE, self.run_sandbox(socket, has_systemd_cgroups)).await;
        match tried.context("the container runtime does not answer").and_then(|tried| tried) {
            // A runtime from before Kubernetes 1.23 speaks another version of the interface.
            Err(error) if error.downcast_ref::<Refusal>().is_none_or(|it| it.status != UNIMPLEMENTED) => {
                Err(Problem::new(
                    format!("no pod can start on this node: {error:#}"),
                    "check that the runtime's sandbox image is in the image or can be pulled, and the pool's `containerd`",
                ))?
            }
            _ => Ok(()),
        }
    }

    async fn run_sandbox(&self, socket: &str, has_systemd_cgroups: bool) -> Result<()> {
        let stream = UnixStream::connect(self.locate(socket.trim_start_matches("unix://"))?).await;
        let stream = stream.with_context(|| format!("cannot reach {socket}"))?;
        let runtime =
            Channel::over(stream, "the container runtime", "http://localhost/runtime.v1".into()).await?;
        let metadata =
            Metadata { name: "nodeseed-check".into(), uid: random_id(), namespace: "kube-system".into() };
        let linux = Linux {
            cgroup_parent: if has_systemd_cgroups { "system.slice" } else { "" }.into(),
            security: Some(Security { namespaces: Some(Namespaces { network: NODE_NETWORK }) }),
        };
        let request = Run { config: Some(Config { metadata: Some(metadata), linux: Some(linux) }) };
        let sandbox = Sandbox::decode(&runtime.call("RuntimeService/RunPodSandbox", &request).await?[..])?;
        // The kubelet removes a sandbox that it does not know, and may be first.
        for method in ["RuntimeService/StopPodSandbox", "RuntimeService/RemovePodSandbox"] {
            let _ = runtime.call(method, &sandbox).await;
        }
        Ok(())
    }
}
