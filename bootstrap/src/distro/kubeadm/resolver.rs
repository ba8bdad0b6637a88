//! kubeadm gives every kubelet the founder's `resolv.conf`. Which file suits pods is for each host to say.

use super::update::{self, FLAGS};
use super::{config, settings};
use crate::distro::LocalNode;
use crate::host::Host;
use anyhow::Result;
use nodeseed_core::spec::yaml;
use std::path::{Path, PathBuf};

pub(super) const FLAG: &str = "resolv-conf";

/// The user's, or else the host's. None where the user has turned it off.
pub(super) fn in_force(node: &LocalNode) -> Option<PathBuf> {
    let flag =
        config::kubelet_arguments(node).into_iter().rfind(|(name, _)| name == FLAG).map(|(_, path)| path);
    let path = flag.or_else(|| settings(node).kubelet.get("resolvConf")?.as_str().map(String::from));
    path.filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The host's resolver may have changed since the last boot. A kubelet whose file still suits pods keeps running.
pub(super) async fn follow_host(host: &Host, node: &LocalNode) -> Result<()> {
    let wanted = Vec::from_iter(config::kubelet_arguments(node).into_iter().filter(|(name, _)| name == FLAG));
    let (Some(flags), Some((_, path))) = (host.read(FLAGS)?, wanted.last()) else { return Ok(()) };
    let stored = yaml::read(host.read("/var/lib/kubelet/config.yaml")?.unwrap_or_default().as_bytes())
        .unwrap_or_default();
    let flag = flags.split(['"', ' ']).rev().find_map(|word| word.strip_prefix("--resolv-conf="));
    let running = Path::new(flag.or(stored["resolvConf"].as_str()).unwrap_or("/etc/resolv.conf"));
    if running == Path::new(path) || (host.suits_pods(running) && !Host::is_our_resolver(running)) {
        return Ok(());
    }
    host.apply(&[update::flags(host, &Vec::new(), &wanted)?]).await?;
    host.apply(&update::restart_kubelet()).await.map(drop)
}
