//! Lays out a directory the way k3s publishes a release.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// The version that the double reports unless told otherwise.
pub const DEFAULT_VERSION: &str = "v1.34.3+k3s1";

/// Precedes the version at the very end of a released binary, where the loader ignores it.
pub(crate) const VERSION_MARK: &str = "\nk3s-double-release=";

/// The architecture as checksum lists and image archives name it, and its binary.
const ARCHITECTURES: [(&str, &str); 3] = [("amd64", "k3s"), ("arm64", "k3s-arm64"), ("arm", "k3s-armhf")];

/// Writes `<base>/<version>/<asset>` for every architecture, and returns that directory.
///
/// This machine's architecture gets `binary`, marked so that the double reports `version`. The other
/// binaries and the image archives are placeholders, all different, so a wrong choice shows.
pub fn lay_out(base: &Path, version: &str, binary: &Path) -> Result<PathBuf> {
    let directory = base.join(version);
    fs::create_dir_all(&directory).with_context(|| format!("creating {}", directory.display()))?;
    for (architecture, binary_name) in ARCHITECTURES {
        let mut program = if architecture == native_architecture() {
            fs::read(binary).with_context(|| format!("reading {}", binary.display()))?
        } else {
            format!("placeholder for {binary_name}").into_bytes()
        };
        program.extend(format!("{VERSION_MARK}{version}").bytes());

        // The binary comes last: its name is a prefix of the others, which trips a careless match.
        let mut assets = Vec::from(["tar", "tar.gz", "tar.zst"].map(|extension| {
            let name = format!("k3s-airgap-images-{architecture}.{extension}");
            let content = format!("placeholder for {name} of {version}\n").into_bytes();
            (name, content)
        }));
        assets.push((binary_name.to_owned(), program));

        let mut checksums = String::new();
        for (name, content) in assets {
            checksums += &format!("{}  {name}\n", hex::encode(Sha256::digest(&content)));
            fs::write(directory.join(name), content)?;
        }
        fs::write(directory.join(format!("sha256sum-{architecture}.txt")), checksums)?;
    }
    Ok(directory)
}

/// Makes a mirror of `base` redirect `/channels/<name>` to `version`.
pub fn set_channel(base: &Path, name: &str, version: &str) -> Result<()> {
    fs::create_dir_all(base.join("channels"))?;
    Ok(fs::write(base.join("channels").join(name), version)?)
}

pub(crate) fn native_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
