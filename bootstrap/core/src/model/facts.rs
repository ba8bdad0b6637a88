//! What planning needs to know of a machine.

use std::net::IpAddr;
use std::path::PathBuf;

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
    /// The `resolv.conf` whose name servers a pod can reach.
    pub pod_resolver: PathBuf,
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
    /// By the kernel's name for it, or by Go's.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "amd64" => Some(Self::Amd64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            "arm" | "armhf" => Some(Self::Arm),
            _ => name.starts_with("armv").then_some(Self::Arm),
        }
    }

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
            pod_resolver: "/etc/resolv.conf".into(),
        }
    }
}
