//! The real programs that judge and apply user-data, as a layer for a node's disk.

use std::path::Path;

use anyhow::Result;

use super::contained;
use crate::{Run, files};

/// Leaves the unpacked packages in `/opt/debian12` and `/opt/debian13`. `root` is Debian 12's, for its keyring.
pub(super) fn build(dir: &Path, root: &Path) -> Result<()> {
    let keyring = root.join("usr/share/keyrings/debian-archive-keyring.gpg");
    files::make_dir(&dir.join("opt"))?;
    for (suite, name, packages) in [
        ("bookworm", "debian12", "ignition,genisoimage"),
        (
            "trixie",
            "debian13",
            "cloud-init,base-files,base-passwd,coreutils,dash,hostname,iproute2,mount,util-linux",
        ),
    ] {
        contained("mmdebstrap")
            .arg(format!("--keyring={}", keyring.display()))
            .args(["--variant=extract", &format!("--include={packages}"), suite])
            .arg(dir.join("opt").join(name))
            .arg("http://deb.debian.org/debian")
            .run()?;
    }
    Ok(())
}
