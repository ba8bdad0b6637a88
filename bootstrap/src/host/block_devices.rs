//! The machine's whole disks.

use super::Host;
use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::sys::stat::{major, minor};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

pub(crate) struct BlockDevice {
    pub path: String,
    pub bytes: u64,
    pub sector_bytes: u64,
    /// Its model, and paths that lead to it at every boot.
    pub names: Vec<String>,
}

/// Those that are hardware and can be written to.
pub(crate) fn list(host: &Host) -> Vec<BlockDevice> {
    let device = |name: String| {
        let (path, text) =
            (format!("/dev/{name}"), |file: &str| host.text(format!("/sys/block/{name}/{file}")));
        let link_in = |folder: &str| {
            let links = host.list(folder).into_iter().map(|link| format!("{folder}/{link}"));
            links
                .filter(|link| host.real_path(Path::new(link)).is_ok_and(|real| real == Path::new(&path)))
                .min()
        };
        let model = Some(text("device/model")).filter(|model| !model.is_empty());
        let names =
            [model, link_in("/dev/disk/by-id"), link_in("/dev/disk/by-path")].into_iter().flatten().collect();
        // The kernel counts in 512 bytes, whatever the disk does.
        let bytes = 512 * text("size").parse::<u64>().ok().filter(|size| *size > 0)?;
        let is_disk =
            host.exists(format!("/sys/block/{name}/device")) && text("ro") == "0" && host.exists(&path);
        is_disk.then_some(BlockDevice {
            bytes,
            sector_bytes: text("queue/logical_block_size").parse().ok()?,
            names,
            path,
        })
    };
    host.list("/sys/block").into_iter().filter_map(device).collect()
}

impl BlockDevice {
    /// Its first and last `length` bytes.
    pub(crate) fn ends(&self, host: &Host, length: usize) -> Result<[Vec<u8>; 2]> {
        let (device, mut ends) = (File::open(host.locate(&self.path)?)?, [vec![0; length], vec![0; length]]);
        device.read_exact_at(&mut ends[0], 0)?;
        device.read_exact_at(&mut ends[1], self.bytes.saturating_sub(length as u64))?;
        Ok(ends)
    }
}

/// The kernel refuses while any of it is mounted, or is part of an array.
pub(crate) fn open_exclusively(host: &Host, path: &str) -> Result<File> {
    let opened = File::options().write(true).custom_flags(OFlag::O_EXCL.bits()).open(host.locate(path)?);
    opened.with_context(|| format!("cannot have {path} to itself"))
}

/// Whether the root file system is one of this disk's partitions.
pub(crate) fn has_root(host: &Host, path: &str) -> bool {
    let Some(root) = host.locate("/").ok().and_then(|root| root.metadata().ok()).map(|root| root.dev())
    else {
        return false;
    };
    let (folder, number) = (path.replace("/dev/", "/sys/block/"), format!("{}:{}", major(root), minor(root)));
    host.list(&folder).iter().any(|part| host.text(format!("{folder}/{part}/dev")) == number)
}
