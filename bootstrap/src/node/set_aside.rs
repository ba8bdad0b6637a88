//! Keeps the data that a server clears by itself. After a restore elsewhere, it may be the newest copy there is.

use super::disks;
use crate::distro::{self, Setup};
use crate::host::Host;
use crate::log::say;
use anyhow::Result;
use jiff::Timestamp;
use nodeseed_core::model::step::Step;
use nodeseed_core::rules::member::{Clearing, clearing};
use nodeseed_protocol::sha256_hex;
use std::path::Path;

const FOLDER: &str = "/var/lib/nodeseed/set-aside";
const UNFINISHED: &str = "/var/lib/nodeseed/set-aside/.unfinished";

/// Oldest first.
pub fn list(host: &Host) -> Vec<String> {
    let mut copies: Vec<String> = host.list(FOLDER).iter().map(|name| format!("{FOLDER}/{name}")).collect();
    copies.retain(|copy| copy != UNFINISHED);
    copies.sort();
    copies
}

/// Copies the datastore and its keys, which nothing may be using. This copy and the latest other one stay.
pub async fn keep_datastore(host: &Host, setup: &Setup, now: Timestamp) -> Result<()> {
    let marker = disks::load(host)?.and_then(|guard| guard.datastore?.marker);
    let is_kept = clearing(marker.is_some()) == Clearing::SetAside;
    let Some((marker, datastore)) =
        marker.filter(|_| is_kept).zip(distro::of(&setup.spec).data_layout(setup).datastore)
    else {
        return Ok(());
    };
    let (id, earlier) = (&sha256_hex(marker.as_os_str().as_encoded_bytes())[..8], list(host));
    // A wipe that was cut short has left only a part of it.
    if earlier.iter().any(|copy| copy.ends_with(id)) {
        return Ok(());
    }
    host.apply(&[
        Step::Directory { path: FOLDER.into(), mode: 0o700, owner: None },
        Step::remove(UNFINISHED),
    ])
    .await?;
    host.put_directory(UNFINISHED.as_ref(), 0o700, None)?;
    let apart = datastore.contents.iter().filter(|path| !path.starts_with(&datastore.folder));
    for path in apart.chain([&datastore.folder]).chain(&datastore.keys) {
        host.copy_tree(path, &Path::new(UNFINISHED).join(path.strip_prefix("/").unwrap_or(path)))?;
    }
    host.flush(&[UNFINISHED])?;
    let copy = format!("{FOLDER}/{}-{id}", now.strftime("%Y%m%dT%H%M%SZ"));
    host.rename(UNFINISHED, &copy)?;
    say(&format!("this server's earlier data and keys are kept in {copy}"));
    host.apply(&Vec::from_iter(earlier.iter().rev().skip(1).map(Step::remove))).await.map(drop)
}
