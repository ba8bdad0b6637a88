//! The container runtime's interface, as far as nodeseed uses it where no kubelet does the work.

use super::Host;
use crate::net::grpc::Channel;
use anyhow::{Context, Result};
use nodeseed_protocol::random_id;
use prost::Message;
use std::path::Path;
use std::time::Duration;
use tokio::net::UnixStream;

/// The sandbox is on the node's own network, since the pod network may come later.
const NODE_NETWORK: i32 = 2;
const EXITED: i32 = 2;
const POLL: Duration = Duration::from_millis(50);
/// SELinux's type for a container that may write the host's files.
const UNCONFINED: &str = "spc_t";

pub(super) async fn connect(host: &Host, socket: &str) -> Result<Channel> {
    let stream = UnixStream::connect(host.locate(socket.trim_start_matches("unix://"))?).await;
    let stream = stream.with_context(|| format!("cannot reach {socket}"))?;
    Channel::over(stream, "the container runtime", "http://localhost/runtime.v1".into()).await
}

pub(super) async fn pull_if_absent(runtime: &Channel, image: &str) -> Result<()> {
    let wanted = WithImage { image: Some(Id { id: image.into() }) };
    if WithImage::decode(&runtime.call("ImageService/ImageStatus", &wanted).await?[..])?.image.is_none() {
        runtime.call("ImageService/PullImage", &wanted).await?;
    }
    Ok(())
}

pub(super) struct Sandbox {
    runtime: Channel,
    id: Id,
    config: SandboxConfig,
}

impl Sandbox {
    /// Its containers' logs go into `logs`.
    pub(super) async fn start(
        host: &Host,
        socket: &str,
        has_systemd_cgroups: bool,
        logs: &Path,
    ) -> Result<Self> {
        let runtime = connect(host, socket).await?;
        let metadata =
            Metadata { name: "nodeseed".into(), uid: random_id(), namespace: "kube-system".into() };
        let linux = SandboxLinux {
            cgroup_parent: if has_systemd_cgroups { "system.slice" } else { "" }.into(),
            security: Some(SandboxSecurity { namespaces: Some(Namespaces { network: NODE_NETWORK }) }),
        };
        let config =
            SandboxConfig { metadata: Some(metadata), logs: logs.display().to_string(), linux: Some(linux) };
        let answer =
            runtime.call("RuntimeService/RunPodSandbox", &Run { config: Some(config.clone()) }).await?;
        Ok(Self { id: Id::decode(&answer[..])?, runtime, config })
    }

    /// The kubelet removes a sandbox that it does not know, and may be first.
    pub(super) async fn remove(self) {
        for method in ["RuntimeService/StopPodSandbox", "RuntimeService/RemovePodSandbox"] {
            let _ = self.runtime.call(method, &self.id).await;
        }
    }

    /// Runs a command as root, with `folders` at their own paths, and returns its exit code. Its log is `name`.
    pub(super) async fn run(
        &self,
        name: &str,
        image: &str,
        command: &[String],
        folders: &[&Path],
    ) -> Result<i32> {
        pull_if_absent(&self.runtime, image).await?;
        let image = Some(Id { id: image.into() });
        let mount = |folder: &&Path| Mount {
            inside: folder.display().to_string(),
            outside: folder.display().to_string(),
        };
        let security = ContainerSecurity {
            namespaces: Some(Namespaces { network: NODE_NETWORK }),
            selinux: Some(Selinux { kind: UNCONFINED.into() }),
            user: Some(0),
        };
        let config = ContainerConfig {
            metadata: Some(Id { id: name.into() }),
            image,
            command: command.into(),
            mounts: folders.iter().map(mount).collect(),
            log: name.into(),
            linux: Some(ContainerLinux { security: Some(security) }),
        };
        let create = Create {
            sandbox: self.id.id.clone(),
            config: Some(config),
            sandbox_config: Some(self.config.clone()),
        };
        let container = Id::decode(&self.runtime.call("RuntimeService/CreateContainer", &create).await?[..])?;
        self.runtime.call("RuntimeService/StartContainer", &container).await?;
        loop {
            let answer = self.runtime.call("RuntimeService/ContainerStatus", &container).await?;
            match WithStatus::decode(&answer[..])?.status {
                Some(Status { state: EXITED, exit_code }) => return Ok(exit_code),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
}

// The fields that are needed of the runtime's api.proto.

/// Any message whose first field is an id or a name.
#[derive(Clone, PartialEq, Message)]
struct Id {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Clone, PartialEq, Message)]
struct Run {
    #[prost(message, optional, tag = "1")]
    config: Option<SandboxConfig>,
}

#[derive(Clone, PartialEq, Message)]
struct SandboxConfig {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(string, tag = "3")]
    logs: String,
    #[prost(message, optional, tag = "8")]
    linux: Option<SandboxLinux>,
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
struct SandboxLinux {
    #[prost(string, tag = "1")]
    cgroup_parent: String,
    #[prost(message, optional, tag = "2")]
    security: Option<SandboxSecurity>,
}

#[derive(Clone, PartialEq, Message)]
struct SandboxSecurity {
    #[prost(message, optional, tag = "1")]
    namespaces: Option<Namespaces>,
}

#[derive(Clone, PartialEq, Message)]
struct Namespaces {
    #[prost(int32, tag = "1")]
    network: i32,
}

#[derive(Clone, PartialEq, Message)]
struct WithImage {
    #[prost(message, optional, tag = "1")]
    image: Option<Id>,
}

#[derive(Clone, PartialEq, Message)]
struct Create {
    #[prost(string, tag = "1")]
    sandbox: String,
    #[prost(message, optional, tag = "2")]
    config: Option<ContainerConfig>,
    #[prost(message, optional, tag = "3")]
    sandbox_config: Option<SandboxConfig>,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerConfig {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Id>,
    #[prost(message, optional, tag = "2")]
    image: Option<Id>,
    #[prost(string, repeated, tag = "3")]
    command: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    mounts: Vec<Mount>,
    #[prost(string, tag = "11")]
    log: String,
    #[prost(message, optional, tag = "15")]
    linux: Option<ContainerLinux>,
}

#[derive(Clone, PartialEq, Message)]
struct Mount {
    #[prost(string, tag = "1")]
    inside: String,
    #[prost(string, tag = "2")]
    outside: String,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerLinux {
    #[prost(message, optional, tag = "2")]
    security: Option<ContainerSecurity>,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerSecurity {
    #[prost(message, optional, tag = "3")]
    namespaces: Option<Namespaces>,
    #[prost(message, optional, tag = "4")]
    selinux: Option<Selinux>,
    #[prost(message, optional, tag = "5")]
    user: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
struct Selinux {
    #[prost(string, tag = "3")]
    kind: String,
}

#[derive(Clone, PartialEq, Message)]
struct WithStatus {
    #[prost(message, optional, tag = "1")]
    status: Option<Status>,
}

#[derive(Clone, PartialEq, Message)]
struct Status {
    #[prost(int32, tag = "3")]
    state: i32,
    #[prost(int32, tag = "7")]
    exit_code: i32,
}
