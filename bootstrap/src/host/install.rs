//! Puts released files in place, whole and verified or not at all.

use super::Host;
use super::apply::Intent;
use super::atomic::{commit, stage};
use super::paths::LastLink;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::step::{Artifact, Placement};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::without_credentials;
use nodeseed_protocol::text;
use reqwest::Client;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;
use tokio::task::spawn_blocking;

const DOWNLOADS: &str = "/var/lib/nodeseed/downloads";
/// What each artifact left where, so that a second run needs neither network nor archive.
/// A receipt that cannot be read costs only a download.
const RECEIPTS: &str = "/var/lib/nodeseed/installed";
const STAGED: &str = ".nodeseed-install-";
pub(super) const LARGEST_LIST: u64 = 1 << 20;
const LARGEST_ARTIFACT: u64 = 16 << 30;

/// Files on the machine, with the SHA-256 and mode of each.
type Receipt = BTreeMap<PathBuf, (String, u32)>;

/// The real path of an artifact's file, which has the published checksum.
pub(super) struct Fetched(PathBuf);

impl Host {
    /// None if it is installed already. Changes nothing outside the folder of downloads.
    pub(super) async fn fetch(&self, artifact: &Artifact) -> Result<Option<Fetched>> {
        let mut receipt: Receipt =
            serde_json::from_str(&self.text(receipt_path(artifact))).unwrap_or_default();
        if let Placement::File { mode, .. } = artifact.placement {
            receipt.values_mut().for_each(|(_, recorded)| *recorded = mode);
        }
        if self.holds(&receipt).await {
            return Ok(None);
        }
        let checksum = self.published_checksum(artifact).await?;
        if let Placement::File { path, mode } = &artifact.placement
            && self.holds(&[(path.clone(), (checksum.clone(), *mode))].into()).await
        {
            return Ok(None);
        }

        Ok(Some(Fetched(self.obtain(artifact, &checksum).await?)))
    }

    pub(super) async fn install(
        &self,
        artifact: &Artifact,
        Fetched(verified): Fetched,
        intent: Intent<'_>,
    ) -> Result<bool> {
        let (mut receipt, mut changed) = (Receipt::new(), false);
        for (path, staged) in self.stage_all(&verified, &artifact.placement).await? {
            let file = Receipt::from([(path.clone(), identify(&staged).await?)]);
            if !self.holds(&file).await {
                intent()?;
                commit(staged, &self.resolve(&path, LastLink::Keep)?)?;
                changed = true;
            }
            receipt.extend(file);
        }
        self.put_file(&receipt_path(artifact), 0o644, None, &serde_json::to_string(&receipt)?, &|| Ok(()))?;
        if is_url(&artifact.source) {
            fs::remove_file(verified)?;
        }
        Ok(changed)
    }

    /// Spares a later download of `same`, which is `installed` from another source.
    pub(crate) fn count_as_installed(&self, installed: &Artifact, same: &Artifact) -> Result<()> {
        let Some(receipt) = self.read(receipt_path(installed))? else { return Ok(()) };
        self.put_file(&receipt_path(same), 0o644, None, &receipt, &|| Ok(())).map(drop)
    }

    async fn holds(&self, receipt: &Receipt) -> bool {
        for (path, expected) in receipt {
            let Ok(real) = self.resolve(path, LastLink::Follow) else { return false };
            if identify(&real).await.ok().as_ref() != Some(expected) {
                return false;
            }
        }
        !receipt.is_empty()
    }

    pub(crate) async fn published_checksum(
        &self,
        Artifact { source, checksums, .. }: &Artifact,
    ) -> Result<String> {
        let mut file = if is_url(checksums) {
            self.put_directory(DOWNLOADS.as_ref(), 0o700, None)?;
            let mut file = tempfile::tempfile_in(self.resolve(DOWNLOADS, LastLink::Follow)?)?;
            self.download(&self.downloader()?, checksums, &mut file, LARGEST_LIST).await?;
            file
        } else {
            File::open(self.local(checksums)?)?
        };
        let mut list = Vec::new();
        file.rewind()?;
        file.take(LARGEST_LIST).read_to_end(&mut list)?;
        let source = without_credentials(source);
        let name = source.rsplit('/').next().unwrap_or_default();
        Ok(checksum_in(&text::lossy(&list), name).ok_or_else(|| {
            Problem::new(
                format!("{} holds no SHA-256 for {name}", without_credentials(checksums)),
                "put the publisher's checksum file for this release there",
            )
        })?)
    }

    fn local(&self, path: &str) -> Result<PathBuf> {
        let real = self.resolve(path, LastLink::Follow)?;
        ensure!(
            real.is_file(),
            Problem::new(format!("{path} is missing"), "add it to the artifacts directory")
        );
        Ok(real)
    }

    /// The real path of a copy that has this checksum.
    async fn obtain(&self, artifact: &Artifact, checksum: &str) -> Result<PathBuf> {
        let source = &artifact.source;
        if is_url(source) {
            // Two that are fetched side by side may have the same content.
            let name = format!("{checksum}-{}", target(artifact).file_name().unwrap_or_default().display());
            let partial = self.resolve(Path::new(DOWNLOADS).join(name), LastLink::Keep)?;
            self.put_directory(DOWNLOADS.as_ref(), 0o700, None)?;
            self.report(format!("download {}", without_credentials(source)));
            return self
                .download_verified(&self.downloader()?, source, checksum, &partial)
                .await
                .map(|()| partial);
        }
        let real = self.local(source)?;
        let (found, _) = identify(&real).await?;
        ensure!(found == checksum, damaged(&found, checksum));
        Ok(real)
    }

    /// Completes the file at the real path `partial`, which is gone if its checksum turns out wrong.
    pub(crate) async fn download_verified(
        &self,
        client: &Client,
        url: &str,
        checksum: &str,
        partial: &Path,
    ) -> Result<()> {
        let mut found = String::new();
        // The second try starts from nothing: a power cut may have spoilt what was kept.
        for _ in 0..2 {
            let mut file = File::options().write(true).create(true).truncate(false).open(partial)?;
            self.download(client, url, &mut file, LARGEST_ARTIFACT).await?;
            (found, _) = identify(partial).await?;
            if found == checksum {
                return Ok(());
            }
            fs::remove_file(partial)?;
        }
        bail!(damaged(&found, checksum))
    }

    /// Every file under a temporary name beside its place, so that a bad archive changes nothing.
    async fn stage_all(&self, verified: &Path, placement: &Placement) -> Result<Vec<(PathBuf, TempPath)>> {
        let directory = match placement {
            Placement::File { path, .. } => path.parent().context("it is the root directory")?,
            Placement::Unpack { directory } => directory,
        };
        self.make_way(&directory.join(STAGED), LastLink::Keep, None)?;
        let real = self.resolve(directory, LastLink::Follow)?;
        for abandoned in self.list(directory).iter().filter(|name| name.starts_with(STAGED)) {
            super::files::unless_gone(fs::remove_file(real.join(abandoned)))?;
        }
        let (source, placement) = (File::open(verified)?, placement.clone());
        spawn_blocking(move || match placement {
            Placement::File { path, mode } => Ok(vec![(path, stage(&real, STAGED, mode, None, source)?)]),
            Placement::Unpack { directory } => unpack(source, &directory, &real).context("cannot unpack it"),
        })
        .await?
    }
}

fn target(artifact: &Artifact) -> &Path {
    let (Placement::File { path, .. } | Placement::Unpack { directory: path }) = &artifact.placement;
    path
}

fn receipt_path(artifact: &Artifact) -> PathBuf {
    let key = Sha256::digest(format!("{}\n{}", artifact.source, target(artifact).display()));
    Path::new(RECEIPTS).join(format!("v1-{}", hex::encode(key)))
}

fn damaged(found: &str, checksum: &str) -> Problem {
    Problem::new(
        format!("its SHA-256 is {found}, but the published checksum is {checksum}"),
        "replace the damaged file, or clear the proxy's cache",
    )
}

fn unpack(archive: File, directory: &Path, real: &Path) -> Result<Vec<(PathBuf, TempPath)>> {
    let mut staged = Vec::new();
    for entry in tar::Archive::new(flate2::read::MultiGzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() {
            let path = directory.join(entry.path()?.file_name().context("a file in it has no name")?);
            let mode = if entry.header().mode()? & 0o111 == 0 { 0o644 } else { 0o755 };
            staged.push((path, stage(real, STAGED, mode, None, entry)?));
        }
    }
    ensure!(!staged.is_empty(), "it holds no files");
    Ok(staged)
}

/// SHA-256 and mode, on another thread so that leases are renewed meanwhile.
pub(super) async fn identify(real: &Path) -> Result<(String, u32)> {
    let mut file = File::open(real)?;
    spawn_blocking(move || {
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        Ok((hex::encode(hash.finalize()), file.metadata()?.mode() & 0o7777))
    })
    .await?
}

fn is_url(location: &str) -> bool {
    !location.starts_with('/')
}

fn checksum_in(list: &str, name: &str) -> Option<String> {
    let is_digest = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let listed = list.lines().filter_map(|line| {
        let (digest, file) = line.trim().split_once(char::is_whitespace)?;
        (file.trim_start().trim_start_matches('*').rsplit('/').next() == Some(name)).then_some(digest)
    });
    listed.chain([list.trim()]).find(is_digest).map(str::to_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_found_by_the_whole_name() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(64));
        for (list, found) in [
            (format!("{b}  k3s-arm64\n{b}  xk3s\n{a}  k3s\n"), Some(&a)),
            (format!("{} *dist/k3s\r\n", a.to_uppercase()), Some(&a)),
            (format!("{a}\n"), Some(&a)),
            (format!("{b}  k3s-arm64\n"), None),
            (a[1..].into(), None),
            ("<html>Sign in to get k3s".into(), None),
        ] {
            assert_eq!(checksum_in(&list, "k3s").as_ref(), found, "{list}");
        }
    }
}
