//! Fills a directory that nodes later install from.

use super::Host;
use super::atomic::{commit, stage};
use super::install::{LARGEST_LIST, identify};
use super::paths::LastLink;
use anyhow::{Context, Result};
use nodeseed_core::secret::without_credentials;
use std::fs::{File, Permissions};
use std::io::Seek;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::TempPath;

impl Host {
    /// Downloads to `path` unless that has the checksum already. Until it has, the file has another name.
    pub(crate) async fn stock(&self, url: &str, checksum: &str, path: &Path, mode: u32) -> Result<()> {
        self.make_way(path, LastLink::Keep, None)?;
        let real = self.resolve(path, LastLink::Keep)?;
        if !identify(&real).await.is_ok_and(|(found, _)| found == checksum) {
            let partial = real.with_added_extension("partial");
            self.report(format!("download {}", without_credentials(url)));
            self.download_verified(&self.downloader()?, url, checksum, &partial).await?;
            File::open(&partial)?.sync_all()?;
            commit(TempPath::try_from_path(partial)?, &real)?;
        }
        Ok(std::fs::set_permissions(real, Permissions::from_mode(mode))?)
    }

    /// The same for a short list, which has no checksum of its own and is always fetched again.
    pub(crate) async fn stock_list(&self, url: &str, path: &Path) -> Result<()> {
        let mut file = tempfile::tempfile()?;
        self.download(&self.downloader()?, url, &mut file, LARGEST_LIST).await?;
        file.rewind()?;
        self.put_copy(file, path)
    }

    /// Both paths are on this machine.
    pub fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.report(format!("copy {}", from.display()));
        let copied = File::open(self.resolve(from, LastLink::Follow)?).map_err(Into::into);
        copied
            .and_then(|file| self.put_copy(file, to))
            .with_context(|| format!("cannot copy {}", from.display()))
    }

    fn put_copy(&self, file: File, path: &Path) -> Result<()> {
        self.make_way(path, LastLink::Keep, None)?;
        let real = self.resolve(path, LastLink::Keep)?;
        let directory = real.parent().context("it is the root directory")?;
        Ok(commit(stage(directory, ".nodeseed-", 0o644, None, file)?, &real)?)
    }
}
