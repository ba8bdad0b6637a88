//! Carries an install out, with as little as can be between power-on and the first pod.

use super::{CONFIG, KUBELET_CONF, Kubeadm, PATIENCE, config, containerd, install, supplies};
use crate::distro::traits::Install;
use crate::distro::{Installed, LocalNode};
use crate::host::Host;
use crate::net::poll;
use anyhow::Result;
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::spec::CONTAINERD_SOCKET;
use tokio::net::UnixStream;

pub(super) async fn install(host: &Host, node: &LocalNode, installed: &Installed) -> Result<()> {
    // A version that is remembered from an earlier boot comes without these.
    let installed = Installed { files: containerd::present_files(host)?, ..installed.clone() };
    let (mut steps, imports) = (Kubeadm.install_steps(node, &installed)?, install::import_steps(host, node));
    // A hook may use kubectl.
    if node.pool.hooks.pre_join.is_empty() && !host.exists(KUBELET_CONF) && !node.is_server() {
        // It is a quarter of the downloads, and an agent joins without it.
        let later = install::missing_kubectl(host, node);
        steps.retain(|step| Some(step) != later.as_ref());
    }
    host.apply(&steps).await?;
    if !install::uses_containerd(node) {
        return Ok(());
    }
    await_containerd(host).await?;
    let _task = (!imports.is_empty()).then(|| host.begin("importing images".into()));
    host.apply(&imports).await.map(drop)
}

async fn await_containerd(host: &Host) -> Result<()> {
    let socket = CONTAINERD_SOCKET.trim_start_matches("unix://");
    poll("containerd", PATIENCE, async || Ok(UnixStream::connect(host.locate(socket)?).await?))
        .await
        .map(drop)
}

/// A join leaves the network idle, and needs no image of these until it has ended.
pub(super) async fn pull_during(
    host: &Host,
    node: &LocalNode,
    join: impl Future<Output = Result<()>>,
) -> Result<()> {
    let pulling = async {
        if install::uses_containerd(node) {
            // The kubelet tries again, and a pod that cannot start is then reported.
            let _ = pull_for_every_node(host, node).await;
        }
        Ok(())
    };
    tokio::try_join!(join, pulling).map(drop)
}

async fn pull_for_every_node(host: &Host, node: &LocalNode) -> Result<()> {
    host.pull_images(&config::cri_socket(node), &supplies::of_every_node(node)).await
}

pub(super) async fn pull_ahead(host: &Host, node: &LocalNode) -> Result<()> {
    if !install::uses_containerd(node) {
        return Ok(());
    } else if !node.is_server() {
        return pull_for_every_node(host, node).await;
    }
    // kubeadm would ask the registry even for images that are here.
    let present = host.run(&Command::new("ctr", &["-n", "k8s.io", "images", "list", "--quiet"])).await?;
    if !present.contains(&format!("/kube-apiserver:{}", node.version)) {
        let pull = Step::Run(Command::new("kubeadm", &["config", "images", "pull", "--config", CONFIG]));
        host.apply(&[Step::private_file(CONFIG, config::init(node, false)), pull, Step::remove(CONFIG)])
            .await?;
    }
    Ok(())
}
