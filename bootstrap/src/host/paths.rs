//! Finds files without leaving the host's root, and without being led astray by a user's link.

use super::Host;
use super::atomic::Owner;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{fchown, fsync, geteuid};
use nodeseed_core::problem::Problem;
use nodeseed_protocol::text;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const MOST_LINKS: usize = 40;
const NO_FOLLOW: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);

/// What to do when the last part of a path is a link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Keep,
}

/// A name in a directory that is held open, so that nobody can swap the directory for a link.
pub(super) struct Place {
    directory: OwnedFd,
    name: OsString,
}

impl Place {
    /// Good for as long as `self` lives.
    pub(crate) fn path(&self) -> PathBuf {
        path_of(&self.directory).join(&self.name)
    }

    /// Never follows a link, and never waits on a pipe.
    pub(crate) fn open(&self, flags: OFlag) -> nix::Result<File> {
        let flags = flags | NO_FOLLOW | OFlag::O_NONBLOCK;
        openat(&self.directory, &*self.name, flags, Mode::empty()).map(File::from)
    }

    pub(crate) fn read(&self) -> Result<Option<(Vec<u8>, fs::Metadata)>> {
        let mut file = match self.open(OFlag::O_RDONLY) {
            Err(Errno::ENOENT) => return Ok(None),
            opened => opened?,
        };
        let (mut bytes, metadata) = (Vec::new(), file.metadata()?);
        ensure!(metadata.is_file(), "it is not a regular file");
        file.read_to_end(&mut bytes)?;
        Ok(Some((bytes, metadata)))
    }
}

pub(super) fn path_of(open: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

impl Host {
    /// Where `path` really is, with no link on the way. It need not exist.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>, last: LastLink) -> Result<PathBuf> {
        let reversed = |path: &Path| -> Vec<OsString> {
            let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
            path.components().filter(named).rev().map(|part| part.as_os_str().into()).collect()
        };
        let (mut real, mut ahead, mut links) = (self.root.clone(), reversed(path.as_ref()), Vec::new());
        while let Some(part) = ahead.pop() {
            if part == ".." {
                let _ = real != self.root && real.pop();
                continue;
            }
            real.push(part);
            let follow = last == LastLink::Follow || !ahead.is_empty();
            let Some(link) = real.symlink_metadata().ok().filter(|found| follow && found.is_symlink()) else {
                continue;
            };
            ensure!(links.len() < MOST_LINKS, "{} is a loop of links", path.as_ref().display());
            let target = fs::read_link(&real)?;
            links.push((real.clone(), link.uid()));
            real.pop();
            if target.is_absolute() {
                real.clone_from(&self.root);
            }
            ahead.extend(reversed(&target));
        }
        self.refuse_planted(&links, &real)?;
        Ok(real)
    }

    /// An ordinary user's link may lead only to what that user owns.
    fn refuse_planted(&self, links: &[(PathBuf, u32)], real: &Path) -> Result<()> {
        let owner =
            || real.ancestors().find_map(|path| path.symlink_metadata().ok()).map(|found| found.uid());
        let planted = |uid: u32| uid != 0 && uid != geteuid().as_raw() && Some(uid) != owner();
        let Some((link, uid)) = links.iter().find(|(_, uid)| planted(*uid)) else { return Ok(()) };
        let (link, target) = (self.seen_as(link), self.seen_as(real));
        bail!(Problem::new(
            format!(
                "{} is a link of user {uid} to {}, which is not theirs",
                link.display(),
                target.display()
            ),
            "remove the link"
        ))
    }

    /// The reverse of `resolve`.
    pub(super) fn seen_as(&self, real: &Path) -> PathBuf {
        Path::new("/").join(real.strip_prefix(&self.root).unwrap_or(real))
    }

    /// `None` if the directory does not exist.
    pub(super) fn find(&self, path: &Path, last: LastLink) -> Result<Option<Place>> {
        match self.descend(path, last, |parent, name| enter(parent, name, OFlag::O_PATH)) {
            Err(error) if matches!(error.downcast_ref(), Some(Errno::ENOENT | Errno::ENOTDIR)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Creates the directories on the way. Those inside a directory of `owner` become theirs.
    pub(super) fn make_way(&self, path: &Path, last: LastLink, owner: Option<Owner>) -> Result<Place> {
        self.descend(path, last, |parent, name| match enter(parent, name, OFlag::O_PATH) {
            Err(Errno::ENOENT) => {
                let mode = Mode::from_bits_truncate(0o755);
                mkdirat(parent, name, mode)?;
                let made = enter(parent, name, OFlag::O_RDONLY)?;
                nix::sys::stat::fchmod(&made, mode)?;
                let parent_owner = fstat(parent)?.st_uid;
                if let Some((uid, gid)) = owner.filter(|(uid, _)| *uid == parent_owner) {
                    fchown(&made, Some(uid.into()), Some(gid.into()))?;
                }
                fsync(enter(parent, ".".as_ref(), OFlag::O_RDONLY)?)?;
                Ok(made)
            }
            entered => entered,
        })
    }

    fn descend(
        &self,
        path: &Path,
        last: LastLink,
        step: impl Fn(&OwnedFd, &OsStr) -> nix::Result<OwnedFd>,
    ) -> Result<Place> {
        ensure!(path.is_absolute(), "it is not an absolute path");
        let real = self.resolve(path, last)?;
        let mut parts = real.strip_prefix(&self.root)?.iter();
        let name = parts.next_back().context("it is the root directory")?.into();
        let root = open(&self.root, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Place { directory: parts.try_fold(root, |parent, name| step(&parent, name))?, name })
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let path = path.as_ref();
        let text = self
            .bytes(path)
            .and_then(|bytes| Ok(bytes.as_deref().map(text::decode).transpose()?.map(String::from)));
        text.with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn bytes(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(place) = self.find(path, LastLink::Follow)? else { return Ok(None) };
        Ok(place.read()?.map(|(bytes, _)| bytes))
    }

    /// For the kernel's files and others that are only looked at: empty if it cannot be read.
    pub(super) fn text(&self, path: impl AsRef<Path>) -> String {
        text::lossy(&self.bytes(path.as_ref()).ok().flatten().unwrap_or_default()).trim().into()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path, LastLink::Follow).is_ok_and(|real| real.exists())
    }

    /// The sorted names in a directory; none if it cannot be read.
    pub fn list(&self, directory: impl AsRef<Path>) -> Vec<String> {
        let entries = self.resolve(directory, LastLink::Follow).ok().and_then(|real| fs::read_dir(real).ok());
        let names =
            entries.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }
}

fn enter(parent: &OwnedFd, name: &OsStr, access: OFlag) -> nix::Result<OwnedFd> {
    openat(parent, name, access | NO_FOLLOW | OFlag::O_DIRECTORY, Mode::empty())
}
