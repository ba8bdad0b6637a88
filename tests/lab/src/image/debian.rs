//! Everything that comes from Debian.

use std::path::Path;

use anyhow::Result;

use super::contained;
use crate::Run;

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";
const EVERY_ROOT: &str = "ca-certificates,curl,debian-archive-keyring,iproute2,iptables,kmod,procps";
const SYSTEMD_ROOT: &str =
    "systemd,systemd-sysv,dbus,libnss-systemd,cloud-init,nftables,conntrack,ethtool,socat";
const OPENRC_ROOT: &str = "openrc,busybox-static";
const RUNTIME: &str = "containerd,runc,containernetworking-plugins,busybox-static";

/// Leaves the root file systems `systemd` and `openrc`, and the unpacked packages `runtime` and `etcd`.
pub(super) fn build(dir: &Path) -> Result<()> {
    let mmdebstrap = |keyring: &Path, suite: &str, name: &str, options: &[&str]| {
        contained("mmdebstrap")
            .arg(format!("--keyring={}", keyring.display()))
            .args(options)
            .args([suite.as_ref(), dir.join(name).as_path(), "http://deb.debian.org/debian".as_ref()])
            .run()
    };
    let host_keyring = Path::new("/").join(KEYRING);
    for (name, packages) in [("systemd", SYSTEMD_ROOT), ("openrc", OPENRC_ROOT)] {
        let options = [
            "--variant=minbase",
            &format!("--include={EVERY_ROOT},{packages}"),
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            r#"--customize-hook=chroot "$1" useradd --create-home --uid 1000 --shell /bin/bash pi"#,
            // Debian's boot scripts are for hardware, which nodes share with the host.
            r#"--customize-hook=rm -f "$1"/etc/runlevels/*/* "$1"/etc/rc?.d/*"#,
        ];
        mmdebstrap(&host_keyring, "bookworm", name, &options)?;
    }
    mmdebstrap(
        &host_keyring,
        "bookworm",
        "runtime",
        &["--variant=extract", &format!("--include={RUNTIME}")],
    )?;
    // Debian 12's etcd is too old for kubeadm. Debian 13's runs on 12, whose keyring knows its signature.
    let keyring = dir.join("systemd").join(KEYRING);
    mmdebstrap(&keyring, "trixie", "etcd", &["--variant=extract", "--include=etcd-server,etcd-client"])?;
    Ok(())
}
