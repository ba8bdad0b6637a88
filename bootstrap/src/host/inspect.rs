//! Finds out what kind of machine this is.

use super::paths::LastLink;
use super::{Arch, Facts, Host, Init};
use crate::config::AddressChoice;
use crate::problem::Problem;
use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use sha2::{Digest, Sha256};
use std::net::IpAddr;
use std::path::PathBuf;

/// What boards carry when their maker never set an id; so is any single repeated digit.
const PLACEHOLDER_UUIDS: [&str; 3] = [
    "03000200040005000006000700080009",
    "00020003000400050006000700080009",
    "123456781234567890abcddeefaabbcc",
];
const CONTAINER_SIGNS: [&str; 4] =
    ["/run/systemd/container", "/run/host/container-manager", "/run/.containerenv", "/.dockerenv"];

impl Host {
    /// `toward` is the address of the seed or the endpoint; it counts only when there is no `choice`.
    pub fn facts(&self, choice: Option<&AddressChoice>, toward: Option<IpAddr>) -> Result<Facts> {
        let addresses = self.addresses(choice, toward)?;
        let interface = addresses[0].interface.clone();
        Ok(Facts {
            hostname: self.hostname(),
            arch: arch()?,
            init: self.init(),
            bin_dir: self.bin_dir(),
            mac: self.text(format!("/sys/class/net/{interface}/address")),
            interface,
            network: addresses[0].net.trunc(),
            addresses: addresses.iter().map(|address| address.net.addr()).collect(),
            selinux_enforcing: self.selinux_enforcing(),
        })
    }

    /// Differs between two machines that boot copies of one disk.
    pub fn fingerprint(&self) -> String {
        let uuid = self.text("/sys/class/dmi/id/product_uuid").to_lowercase().replace('-', "");
        let is_own = uuid.len() == 32
            && hex::decode(&uuid).is_ok()
            && uuid != uuid[..1].repeat(32)
            && !PLACEHOLDER_UUIDS.contains(&uuid.as_str());
        hex::encode(Sha256::digest(if is_own { uuid } else { self.text("/etc/machine-id") }))
    }

    /// In lower case.
    pub fn hostname(&self) -> String {
        self.text("/proc/sys/kernel/hostname").to_lowercase()
    }

    pub fn init(&self) -> Init {
        let only_openrc = || self.which("rc-service").is_some() && self.which("systemctl").is_none();
        if !self.exists("/run/systemd/system") && (self.exists("/run/openrc") || only_openrc()) {
            Init::OpenRc
        } else {
            Init::Systemd
        }
    }

    pub fn bin_dir(&self) -> PathBuf {
        let read_only = self.resolve("/usr/local/bin", LastLink::Follow).is_ok_and(|real| {
            let nearest = real.ancestors().find(|path| path.exists());
            nearest.is_some_and(|path| access(path, AccessFlags::W_OK) == Err(Errno::EROFS))
        });
        if read_only { "/opt/bin" } else { "/usr/local/bin" }.into()
    }

    pub(super) fn selinux_enforcing(&self) -> bool {
        self.text("/sys/fs/selinux/enforce") == "1"
    }

    /// The kernel, and with it swap, is then somebody else's.
    pub(super) fn is_container(&self) -> bool {
        CONTAINER_SIGNS.iter().any(|sign| self.exists(sign))
            || self.text("/proc/1/environ").split('\0').any(|variable| variable.starts_with("container="))
    }
}

fn arch() -> Result<Arch> {
    Ok(match &*nix::sys::utsname::uname()?.machine().to_string_lossy() {
        "x86_64" => Arch::Amd64,
        "aarch64" | "arm64" => Arch::Arm64,
        arm if arm.starts_with("arm") => Arch::Arm,
        other => {
            bail!(Problem::new(format!("{other} machines are not supported"), "use amd64, arm64 or armhf"))
        }
    })
}
