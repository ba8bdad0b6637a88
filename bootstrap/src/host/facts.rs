//! What planning needs to know of a machine.

use super::Host;
use super::paths::LastLink;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// In lower case.
    pub hostname: String,
    pub arch: Arch,
    pub init: Init,
    /// Where programs are installed: `/usr/local/bin`, or `/opt/bin` where that is read-only.
    pub bin_dir: PathBuf,
    /// The interface on the cluster's network, and its MAC address.
    pub interface: String,
    pub mac: String,
    /// The address that peers use, then one of the other family if the interface has one.
    pub addresses: Vec<IpAddr>,
    /// The network of the first address.
    pub network: ipnet::IpNet,
    pub selinux_enforcing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    Amd64,
    Arm64,
    Arm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Init {
    Systemd,
    OpenRc,
}

impl Arch {
    /// Go's name for it, which release files use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::Arm => "arm",
        }
    }
}

impl Facts {
    /// The machine that `plan` supposes.
    pub fn example() -> Self {
        let address = IpAddr::from([192, 0, 2, 10]);
        Self {
            hostname: "example-node".into(),
            arch: Arch::Amd64,
            init: Init::Systemd,
            bin_dir: "/usr/local/bin".into(),
            interface: "eth0".into(),
            mac: "02:00:00:00:00:10".into(),
            addresses: vec![address],
            network: ipnet::IpNet::new_assert(address, 24).trunc(),
            selinux_enforcing: false,
        }
    }
}

impl Host {
    /// What the firmware says under that name, such as `sys_vendor`; empty if nothing.
    pub fn dmi(&self, field: &str) -> String {
        self.text(format!("/sys/class/dmi/id/{field}"))
    }

    /// In a container, the firmware, the drives and the kernel's command line are the host's.
    pub fn owns_hardware(&self) -> bool {
        !self.is_container()
    }

    /// Where this process can open the machine's `path`.
    pub fn locate(&self, path: impl AsRef<Path>) -> anyhow::Result<PathBuf> {
        self.resolve(path, LastLink::Follow)
    }
}
