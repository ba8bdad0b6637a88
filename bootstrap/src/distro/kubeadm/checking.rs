//! Has kubeadm judge a pass-through that may have keys which `validate` does not know.

use super::ticket::JoinCredentials;
use super::{config, install, settings};
use crate::distro::LocalNode;
use crate::distro::node::SCRATCH;
use crate::host::Host;
use anyhow::{Result, bail};
use nodeseed_core::model::step::{Command, Placement, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Kubeadm;
use nodeseed_protocol::text;

pub(super) async fn check(host: &Host, node: &LocalNode) -> Result<()> {
    let Kubeadm { cluster, init, join, kubelet, proxy, .. } = settings(node);
    if [&cluster, &init, &join, &kubelet, &proxy].iter().all(|section| section.is_empty()) {
        return Ok(());
    }
    // A pool's part is otherwise a patch, which kubeadm does not look at.
    let mut whole = node.clone();
    whole.setup.spec.kubeadm.kubelet = kubelet;
    let (file, mut program) = (format!("{SCRATCH}/kubeadm.yaml"), "kubeadm".to_owned());
    let joining = config::join(node, &JoinCredentials::placeholder(nodeseed_core::spec::Role::Agent));
    let mut steps = vec![Step::private_file(&file, format!("{}---\n{joining}", config::init(&whole, false)))];
    if install::inspect(host).await?.version.is_none_or(|present| present.minor != node.version.minor) {
        program = format!("{SCRATCH}/kubeadm");
        steps.push(install::kubernetes_program(
            node,
            "kubeadm",
            Placement::File { path: program.clone().into(), mode: 0o755 },
        ));
    }
    host.apply(&steps).await?;
    // Unlike `config validate`, every release has this, and it asks for no file that a join would write.
    let output = host.output(&Command::new(&program, &["config", "images", "list", "--config", &file])).await;
    host.apply(&[Step::remove(SCRATCH)]).await?;
    let output = output?;
    match objection(&text::lossy(&output.stderr), output.status.success()) {
        Some(said) => bail!(Problem::new(
            format!("kubeadm {} says: {said}", node.version),
            "correct that key under `kubeadm`"
        )),
        None => Ok(()),
    }
}

/// Of a key that it does not know, kubeadm only warns.
fn objection(said: &str, is_success: bool) -> Option<String> {
    let unknown =
        said.lines().find_map(|line| Some(line[line.find("unknown field")?..].trim_end_matches('"')));
    let failure =
        said.lines().rfind(|line| !line.starts_with("To see the stack trace")).filter(|_| !is_success);
    unknown.or(failure).map(|line| line.replace("\\\"", "\""))
}
