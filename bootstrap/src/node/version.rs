//! Which version a node has, and which it is to run.

use crate::distro::{self, Distribution, Installed, Setup};
use crate::host::Host;
use anyhow::Result;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::spec::{Release, Version};
use std::os::unix::fs::MetadataExt;

/// A cache, as asking the program would be most of what a reboot costs. One that is stale or unreadable costs only that.
const PATH: &str = "/var/lib/nodeseed/version";
/// Names the channel that led to the installed release. It stays with the programs when a node is reset.
const CHANNEL_PATH: &str = "/var/lib/nodeseed/installed/channel";

/// Changes when the program is replaced.
fn stamp(host: &Host, distro: &dyn Distribution) -> Option<String> {
    let path = host.which(distro.name())?;
    let file = host.locate(&path).ok()?.metadata().ok()?;
    Some(format!("v1 {} {} {}.{} ", path.display(), file.size(), file.mtime(), file.mtime_nsec()))
}

/// The version alone, which is all that a node needs to know once it runs.
pub(crate) async fn recall(host: &Host, distro: &dyn Distribution, setup: &Setup) -> Result<Installed> {
    let kept = host.read(PATH).ok().flatten().zip(stamp(host, distro));
    match kept.and_then(|(text, stamp)| text.strip_prefix(&stamp)?.parse::<Version>().ok()) {
        Some(version) => Ok(Installed { version: Some(version), ..Installed::default() }),
        None => ask(host, distro, setup).await,
    }
}

pub(crate) async fn ask(host: &Host, distro: &dyn Distribution, setup: &Setup) -> Result<Installed> {
    let installed = distro.installed(host, setup).await?;
    if let Some((stamp, version)) = stamp(host, distro).zip(installed.version) {
        host.write(PATH, 0o644, &format!("{stamp}{version}"))?;
    }
    Ok(installed)
}

fn channel_note(setup: &Setup, version: Version) -> Option<String> {
    matches!(setup.spec.version, Release::Channel(_)).then(|| format!("v1 {} {version}", setup.spec.version))
}

/// So that the channel is not asked again, by this machine or by those booted from its image.
pub(crate) fn note_channel(host: &Host, setup: &Setup, version: Version) -> Result<()> {
    channel_note(setup, version).map_or(Ok(()), |note| host.write(CHANNEL_PATH, 0o644, &note))
}

/// A node that runs keeps its programs: a reboot is no upgrade.
pub(crate) fn of_running(setup: &Setup, present: Version) -> Version {
    match setup.spec.version {
        Release::Exact(wanted) if present.minor == wanted.minor => present.min(wanted),
        _ => present,
    }
}

/// For a node that has yet to found or join. A channel is the founder's to resolve: its ticket tells the others.
pub(crate) async fn choose(
    host: &Host,
    setup: &Setup,
    installed: &Installed,
    ticket: Option<&Ticket>,
) -> Result<Version> {
    let (distro, present) = (distro::of(&setup.spec), installed.version);
    let note = present.and_then(|present| channel_note(setup, present));
    let is_from_channel = note.is_some() && note == host.read(CHANNEL_PATH)?;
    if let Some(cluster) = ticket.and_then(|ticket| distro.cluster_version(ticket)) {
        let follows = match setup.spec.version {
            Release::Channel(_) => true,
            // Servers may be ahead of the spec. For an agent that may be an upgrade, which only some have had.
            Release::Exact(wanted) => {
                cluster.minor > wanted.minor
                    && (setup.is_server() || present.is_some_and(|present| present.minor == cluster.minor))
            }
        };
        if follows {
            let mut setup = setup.clone();
            setup.spec.version = Release::Exact(cluster);
            // The channel may have moved since the cluster was founded, which is no fault of the image.
            let installed = if is_from_channel { &Installed::default() } else { installed };
            return distro.choose_version(host, &setup, installed).await;
        }
    }
    let may_found = setup.is_server() && ticket.is_none();
    let moves = matches!(&setup.spec.version, Release::Channel(name) if !name.starts_with('v'));
    if let Some(present) = present.filter(|_| is_from_channel || (moves && !may_found)) {
        return Ok(present);
    }
    let version = distro.choose_version(host, setup, installed).await?;
    if present != Some(version) {
        note_channel(host, setup, version)?;
    }
    Ok(version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// On a machine whose air-gap directory makes `stable` v1.35.0. Versions are written like `34.3`.
    async fn chosen(host: &Host, role: &str, wanted: &str, present: &str, cluster: &str) -> String {
        let full = |short: &str| format!("v1.{short}+k3s1").parse::<Version>().ok();
        let wanted = full(wanted).map_or(wanted.into(), |version| version.to_string());
        let spec = json!({"name": "demo", "distribution": "k3s", "version": wanted, "artifacts": {"directory": "/media"}});
        let document = serde_json::from_value(json!({"role": role})).unwrap();
        let setup = Setup::new(&document, &serde_json::from_value(spec).unwrap()).unwrap();
        let ticket = full(cluster).map(|version| Ticket {
            cluster: String::new(),
            servers: Vec::new(),
            join_credentials: json!({"token": "", "version": version}),
        });
        let installed = Installed { version: full(present), ..Installed::default() };
        let version = choose(host, &setup, &installed, ticket.as_ref()).await;
        version.map_or("refused".into(), |version| format!("{}.{}", version.minor, version.patch))
    }

    fn machine() -> (tempfile::TempDir, Host) {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("media/k3s/v1.35.0+k3s1")).unwrap();
        let host = Host::at(root.path());
        (root, host)
    }

    #[tokio::test]
    async fn the_founder_resolves_a_channel_and_the_others_run_its_release() {
        for (role, wanted, present, cluster, expected) in [
            ("server", "stable", "31.1", "", "35.0"),
            ("agent", "stable", "31.1", "", "31.1"),
            ("agent", "stable", "31.1", "34.3", "34.3"),
            ("agent", "stable", "", "34.3", "34.3"),
            ("agent", "stable", "35.0", "34.3", "refused"),
            ("server", "v1.34", "34.1", "34.3", "34.3"),
            ("server", "v1.34", "34.5", "34.3", "34.3"),
            ("server", "34.3", "", "33.9", "34.3"),
            ("server", "33.9", "", "34.3", "34.3"),
            ("agent", "33.9", "", "34.3", "33.9"),
            ("agent", "33.9", "34.3", "34.3", "34.3"),
        ] {
            let (_root, host) = machine();
            let version = chosen(&host, role, wanted, present, cluster).await;
            assert_eq!(
                version, expected,
                "a {role} with {present:?}, for {wanted} and servers on {cluster:?}"
            );
        }
    }

    #[tokio::test]
    async fn a_channel_is_asked_once_and_its_answer_gives_way_to_the_clusters() {
        let (root, host) = machine();
        assert_eq!(chosen(&host, "server", "stable", "", "").await, "35.0");
        std::fs::create_dir(root.path().join("media/k3s/v1.36.0+k3s1")).unwrap();
        assert_eq!(chosen(&host, "server", "stable", "35.0", "").await, "35.0");
        assert_eq!(chosen(&host, "server", "stable", "35.0", "34.3").await, "34.3");
    }
}
