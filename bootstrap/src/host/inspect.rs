//! Finds out what kind of machine this is.

use super::Host;
use super::paths::LastLink;
use anyhow::Result;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use nodeseed_core::model::facts::{Arch, Facts, Init};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::AddressChoice;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

const CONTAINER_SIGNS: [&str; 4] =
    ["/run/systemd/container", "/run/host/container-manager", "/run/.containerenv", "/.dockerenv"];

impl Host {
    /// `toward` is the address of the seed or the endpoint; it counts only when there is no `choice`.
    pub fn facts(&self, choice: Option<&AddressChoice>, toward: Option<IpAddr>) -> Result<Facts> {
        let addresses = self.addresses(choice, toward)?;
        let interface = addresses[0].interface.clone();
        Ok(Facts {
            hostname: self.hostname(),
            arch: this_arch()?,
            init: self.init(),
            bin_dir: self.bin_dir(),
            mac: self.text(format!("/sys/class/net/{interface}/address")),
            interface,
            network: addresses[0].net.trunc(),
            addresses: addresses.iter().map(|address| address.net.addr()).collect(),
            selinux_enforcing: self.selinux_enforcing(),
            pod_resolver: self.pod_resolver(),
        })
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

impl Host {
    /// What the firmware says under that name, such as `sys_vendor`; empty if nothing.
    pub fn dmi(&self, field: &str) -> String {
        self.text(format!("/sys/class/dmi/id/{field}"))
    }

    /// In a container, the firmware, the drives and the kernel's command line are the host's.
    pub(crate) fn owns_hardware(&self) -> bool {
        !self.is_container()
    }

    /// Where this process can open the machine's `path`.
    pub(crate) fn locate(&self, path: impl AsRef<Path>) -> anyhow::Result<PathBuf> {
        self.resolve(path, LastLink::Follow)
    }
}

pub fn this_arch() -> Result<Arch> {
    let machine = nix::sys::utsname::uname()?.machine().to_string_lossy().into_owned();
    let unknown =
        || Problem::new(format!("{machine} machines are not supported"), "use amd64, arm64 or armhf");
    Ok(Arch::named(&machine).ok_or_else(unknown)?)
}
