//! NoCloud and config drives: ISO 9660 or FAT, known by their labels.

use crate::host::Host;
use anyhow::{Context, Result};
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::spec::Mistakes;

const MOUNT_POINT: &str = "/run/nodeseed/drive";
const NO_CLOUD: &[&str] = &["user-data", "vendor-data"];
const CONFIG_DRIVE: &[&str] = &["openstack/latest/user_data"];

/// Each drive's device, and the files on it to look in.
pub(super) const DRIVES: [(&str, &[&str]); 4] = [
    ("/dev/disk/by-label/cidata", NO_CLOUD),
    ("/dev/disk/by-label/CIDATA", NO_CLOUD),
    ("/dev/disk/by-label/config-2", CONFIG_DRIVE),
    ("/dev/disk/by-label/CONFIG-2", CONFIG_DRIVE),
];

/// The name and content of those of `files` that are there.
pub(super) async fn read(host: &Host, device: &str, files: &[&str]) -> Result<Vec<(String, Vec<u8>)>> {
    let point = host.locate(MOUNT_POINT)?;
    let unmount = Command::new("umount", &[&point.to_string_lossy()]);
    if host.list(MOUNT_POINT).is_empty() {
        let quiet = host.with_progress(std::rc::Rc::new(drop));
        quiet.apply(&[Step::Directory { path: MOUNT_POINT.into(), mode: 0o700, owner: None }]).await?;
    } else {
        // A run that was killed left it mounted.
        host.run(&unmount).await?;
    }
    let options = ["-t", "iso9660,vfat", "-o", "ro,nodev,noexec,nosuid", device, &point.to_string_lossy()];
    host.run(&Command::new("mount", &options)).await.with_context(|| format!("cannot mount {device}"))?;
    let read = |file: &&str| {
        let name = format!("{file} on {device}");
        super::read(&point.join(file), &name).map(|bytes| (name, bytes))
    };
    let found: Result<_, _> = files.iter().filter(|file| point.join(file).is_file()).map(read).collect();
    host.run(&unmount).await?;
    Ok(found.map_err(Mistakes::from)?)
}
