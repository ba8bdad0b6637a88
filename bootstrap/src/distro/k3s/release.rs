//! Which k3s a node runs, and where it comes from.

use super::layout;
use crate::distro::{Installed, LocalNode, Setup, supplies};
use crate::host::Host;
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::facts::Arch;
use nodeseed_core::model::step::{Artifact, Command, Placement, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Artifacts, Release, Version};
use std::path::PathBuf;

const DOWNLOADS: &str = "https://github.com/k3s-io/k3s/releases/download";
const CHANNELS: &str = "https://update.k3s.io/v1-release/channels";
/// A release has the same images in each of these forms.
pub(crate) const IMAGE_FORMATS: [&str; 3] = ["tar.zst", "tar.gz", "tar"];
const TO_LOAD: &str = "load:";

/// `parts` holds `VERSION/FILE` for the air-gap directory, `load:PATH` for other archives of images, and
/// the binary's path if it is not in its place.
pub(crate) async fn installed(host: &Host, setup: &Setup) -> Result<Installed> {
    let mut installed = Installed::default();
    if let Some(releases) = setup.spec.artifacts.directory.as_ref().map(|directory| directory.join("k3s")) {
        for version in host.list(&releases) {
            let files = host.list(releases.join(&version));
            installed.parts.extend(files.iter().map(|file| format!("{version}/{file}")));
        }
    }
    let archives = super::supplies::archives(host, setup);
    installed.parts.extend(archives.iter().map(|path| format!("{TO_LOAD}{}", path.display())));
    let placed = host.which(&host.bin_dir().join("k3s").to_string_lossy());
    let Some(path) = placed.clone().or_else(|| host.which("k3s")) else { return Ok(installed) };
    let path = path.to_string_lossy();
    let said = host.run(&Command::new(&path, &["--version"])).await;
    let version = said.and_then(|said| {
        said.split_whitespace().nth(2).and_then(|word| word.parse().ok()).context("it names no release")
    });
    let unknown = || {
        Problem::new(format!("cannot tell which k3s {path} is"), "remove it, or replace it with a release")
    };
    installed.version = Some(version.with_context(unknown)?);
    installed.parts.extend(placed.is_none().then(|| path.into()));
    Ok(installed)
}

/// For a machine that is not yet a node. A channel decides the minor version, and an image may have any patch of it.
pub(crate) async fn choose(host: &Host, setup: &Setup, installed: &Installed) -> Result<Version> {
    let (wanted, artifacts) = (&setup.spec.version, &setup.spec.artifacts);
    let Some(present) = installed.version else {
        return match wanted {
            Release::Exact(version) => Ok(*version),
            Release::Channel(name) => resolve(host, artifacts, name).await,
        };
    };
    let version = match wanted {
        Release::Exact(version) => *version,
        Release::Channel(name) => match minor_of(name) {
            Some(minor) if present.minor >= minor => Version { minor, ..present },
            _ => resolve(host, artifacts, name).await.with_context(|| {
                Problem::new(
                    format!("cannot tell whether this image's k3s {present} is of the channel {name}"),
                    format!("let this machine reach the channel, or set `version` to {present}"),
                )
            })?,
        },
    };
    ensure!(
        present.minor <= version.minor,
        Problem::new(
            format!("this image has k3s {present}, which is newer than the cluster's v1.{}", version.minor),
            format!("boot an image with k3s v1.{} or with none, or raise `version`", version.minor)
        )
    );
    // The servers' release is the cluster's. An agent may be a patch ahead of it.
    let may_stay = matches!(wanted, Release::Channel(_)) || (!setup.is_server() && present > version);
    Ok(if may_stay && present.minor == version.minor { present } else { version })
}

/// For a member, which never goes back, and follows no channel.
pub(crate) async fn choose_next(host: &Host, setup: &Setup, installed: &Installed) -> Result<Version> {
    match (installed.version, &setup.spec.version) {
        (Some(present), Release::Exact(wanted)) => Ok(present.max(*wanted)),
        (Some(present), Release::Channel(_)) => Ok(present),
        (None, _) => choose(host, setup, installed).await,
    }
}

fn minor_of(channel: &str) -> Option<u32> {
    channel.strip_prefix("v1.")?.parse().ok()
}

async fn resolve(host: &Host, artifacts: &Artifacts, channel: &str) -> Result<Version> {
    let exact = "set `version` to a release, such as v1.34.3+k3s1";
    if let Some(releases) = artifacts.directory.as_ref().map(|directory| directory.join("k3s")) {
        let versions = host.list(&releases).into_iter().filter_map(|name| name.parse::<Version>().ok());
        let newest =
            versions.filter(|version| minor_of(channel).is_none_or(|minor| version.minor == minor)).max();
        let cause = format!("{} holds no release for the channel {channel}", releases.display());
        return newest.context(Problem::new(cause, "add one, in a directory named like v1.34.3+k3s1"));
    }
    let mirror =
        artifacts.mirror.as_ref().map(|mirror| format!("{}/k3s/channels", mirror.trim_end_matches('/')));
    let target =
        host.redirect_target(&format!("{}/{channel}", mirror.as_deref().unwrap_or(CHANNELS))).await?;
    let tag = target
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_lowercase()
        .replace("%2b", "+");
    let version = tag.parse().ok().filter(|version: &Version| version.k3s.is_some());
    version.with_context(|| {
        Problem::new(format!("the channel {channel} leads to {tag:?}, not to a release"), exact)
    })
}

pub(crate) fn source(node: &LocalNode, file: &str) -> String {
    let tag = node.version.to_string();
    let official = format!("{DOWNLOADS}/{}", tag.replace('+', "%2B"));
    supplies::artifact_source(&node.spec.artifacts, "k3s", &tag, file, &official)
}

pub(crate) fn install(node: &LocalNode, file: &str, placement: Placement) -> Step {
    let checksums = source(node, &format!("sha256sum-{}.txt", node.facts.arch.name()));
    Step::Install(Artifact { source: source(node, file), checksums, placement })
}

pub(super) fn program(node: &LocalNode, path: PathBuf) -> Step {
    let file = match node.facts.arch {
        Arch::Amd64 => "k3s",
        Arch::Arm64 => "k3s-arm64",
        Arch::Arm => "k3s-armhf",
    };
    install(node, file, Placement::File { path, mode: 0o755 })
}

pub(crate) fn archive_name(node: &LocalNode, format: &str) -> String {
    format!("k3s-airgap-images-{}.{format}", node.facts.arch.name())
}

/// The release's images, if the air-gap directory has them.
pub(crate) fn archive(node: &LocalNode, installed: &Installed) -> Option<String> {
    let mut files = IMAGE_FORMATS.iter().map(|format| archive_name(node, format));
    files.find(|file| installed.parts.contains(&format!("{}/{file}", node.version)))
}

pub(crate) fn steps(node: &LocalNode, installed: &Installed) -> Vec<Step> {
    let (version, binary) = (node.version, node.facts.bin_dir.join("k3s"));
    let mut steps = Vec::new();
    let elsewhere = installed.parts.iter().find(|part| part.starts_with('/'));
    let mut program = binary.clone();
    if installed.version != Some(version) {
        steps.push(self::program(node, binary.clone()));
    } else if let Some(path) = elsewhere {
        program = path.into();
    }
    if node.facts.selinux_enforcing && program == binary {
        steps.push(Step::Run(Command::new(
            "chcon",
            &["-t", "container_runtime_exec_t", &binary.to_string_lossy()],
        )));
    }
    for name in ["kubectl", "crictl", "ctr"] {
        steps.push(Step::Link { path: node.facts.bin_dir.join(name), target: program.clone() });
    }

    let images = PathBuf::from(layout::in_data_dir(node, "agent/images"));
    if let Some(file) = archive(node, installed) {
        steps.push(install(node, &file, Placement::File { path: images.join(&file), mode: 0o644 }));
    }
    for archive in installed.parts.iter().filter_map(|part| part.strip_prefix(TO_LOAD)).map(PathBuf::from) {
        steps
            .push(Step::Link { path: images.join(archive.file_name().unwrap_or_default()), target: archive });
    }
    steps.extend(super::service::steps(node, &program));
    steps
}
