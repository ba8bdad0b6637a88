//! A file that an add-on downloads.

use crate::distro::LocalNode;
use crate::distro::supplies::artifact_source;
use crate::host::Host;
use anyhow::Result;
use nodeseed_core::model::step::{Artifact, Placement, Step};
use nodeseed_core::spec::releases::Preset;
use nodeseed_core::spec::{Artifacts, Checksums, Version};
use serde::Serialize;
use tokio::sync::Mutex;

pub(super) const STORE: &str = "/var/lib/nodeseed/addons";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Supply {
    pub project: String,
    pub version: String,
    pub file: String,
    /// The official one.
    pub url: String,
    pub checksum: Checksum,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Checksum {
    /// A SHA-256, in lower-case hex.
    Pinned(String),
    /// The publisher's checksum file has the file's own URL and path, with this suffix.
    Beside(String),
}

impl Checksum {
    pub(super) fn pinned(written: &str) -> Self {
        Self::Pinned(written.to_ascii_lowercase().trim_start_matches("sha256:").into())
    }
}

impl Supply {
    /// `validate` has seen to it that there is a checksum.
    pub(super) fn of_preset(preset: &Preset, version: Version, file: &str, given: &Checksums) -> Self {
        let digest = given.get(file).map(String::as_str).or(preset.pinned(version, file));
        Self {
            project: preset.project.into(),
            version: version.to_string(),
            file: file.into(),
            url: preset.url(version, file),
            checksum: Checksum::pinned(digest.unwrap_or_default()),
        }
    }

    /// Its place in a mirror or an air-gap directory.
    pub fn path(&self) -> String {
        format!("{}/{}/{}", self.project, self.version, self.file)
    }

    /// Its place on a server. A corrected checksum gets a place of its own, and so a fresh download.
    pub(super) fn stored(&self) -> String {
        match &self.checksum {
            Checksum::Pinned(digest) => format!("{STORE}/{digest:.16}-{}", self.file),
            Checksum::Beside(_) => format!("{STORE}/{}-{}", self.project, self.version),
        }
    }

    pub(super) fn source(&self, artifacts: &Artifacts) -> String {
        let folder = self.url.rsplit_once('/').map_or("", |(folder, _)| folder);
        artifact_source(artifacts, &self.project, &self.version, &self.file, folder)
    }

    /// Puts it on a server, unless it is there.
    pub fn steps(&self, artifacts: &Artifacts) -> Vec<Step> {
        let (source, stored) = (self.source(artifacts), self.stored());
        match &self.checksum {
            Checksum::Pinned(digest) => {
                let checksums = format!("{stored}.sha256");
                let placement = Placement::File { path: stored.into(), mode: 0o644 };
                vec![
                    Step::file(&checksums, 0o644, digest),
                    Step::Install(Artifact { source, checksums, placement }),
                ]
            }
            // Only helm comes so: a program in an archive.
            Checksum::Beside(suffix) => {
                let placement = Placement::Unpack { directory: stored.into() };
                vec![Step::Install(Artifact { checksums: format!("{source}{suffix}"), source, placement })]
            }
        }
    }
}

/// One at a time, since all of them stage their files in one directory.
pub(crate) async fn fetch(host: &Host, node: &LocalNode, supply: &Supply) -> Result<()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    host.apply(&supply.steps(&node.spec.artifacts)).await.map(drop)
}
