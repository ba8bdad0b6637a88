//! Asks k3s about the keys that `validate` does not know. A server would only log that it skips them.

use super::options::Options;
use super::release;
use crate::distro::LocalNode;
use crate::distro::node::SCRATCH;
use crate::host::Host;
use anyhow::{Result, bail};
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::problem::Problem;

pub(super) async fn check(host: &Host, node: &LocalNode) -> Result<()> {
    let options = Options::of(node);
    if options.unknown_keys().next().is_none() {
        return Ok(());
    }
    let mut program = "k3s".to_owned();
    if release::installed(host, node).await?.version != Some(node.version) {
        program = format!("{SCRATCH}/k3s");
        host.apply(&[release::program(node, program.clone().into())]).await?;
    }
    let help = host.run(&Command::new(&program, &[node.role.name(), "--help"])).await;
    host.apply(&[Step::remove(SCRATCH)]).await?;
    let help = help?;
    let is_listed =
        |key: &&str| help.split([' ', ',', '\n']).any(|word| word.strip_prefix("--") == Some(key));
    match options.unknown_keys().find(|key| !is_listed(key)) {
        Some(key) => bail!(Problem::new(
            format!("`k3s {}` of {} has no flag `{key}`", node.role.name(), node.version),
            "correct that key in `k3s.config`"
        )),
        None => Ok(()),
    }
}
