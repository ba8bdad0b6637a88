//! The thin layers that a lab lays over Debian: small files, and hard links into the cache.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Image, Parts, contained};
use crate::Run;
use crate::command::{PATH, clean};
use crate::files::{self, below};
use crate::network::HOSTS;

const UNITS: &str = "/etc/systemd/system";
/// Units that cost CPU for nothing, or that would touch what nodes share with the host.
const MASKED: &str = "apt-daily.timer apt-daily-upgrade.timer console-getty.service dpkg-db-backup.timer
    e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target ldconfig.service networking.service
    proc-sys-fs-binfmt_misc.automount swap.target systemd-binfmt.service systemd-logind.service
    systemd-journal-catalog-update.service systemd-pstore.service systemd-sysusers.service";
/// Installs the package on the root `$1`, with the changes going to `$2`.
const INSTALL: &str = r#"mkdir work root
mount -t overlay -o "lowerdir=$1,upperdir=$2,workdir=work,volatile" overlay root
mount --bind . root/mnt
chroot root sh -c 'dpkg --install /mnt/nodeseed_*.deb'"#;

/// The directory that has the `nodeseed` and `nodeseed-server` under test.
pub fn product_dir() -> PathBuf {
    repository().join(env::var_os("NODESEED_LAB_BIN").unwrap_or("dist".into()))
}

/// The real k3s that `tests/run --k3s` was given.
pub fn real_k3s() -> Option<PathBuf> {
    env::var_os("NODESEED_LAB_K3S").map(PathBuf::from)
}

/// That, and otherwise the double, from where cargo builds it.
pub fn k3s_program() -> PathBuf {
    real_k3s().unwrap_or_else(|| debug_program("k3s-double"))
}

pub fn debug_program(name: &str) -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join("debug").join(name)
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Fills `root` with what makes Debian into `image`.
pub(crate) fn system(root: &Path, image: Image, parts: &Parts) -> Result<()> {
    let write = |path: &str, text: &str| files::write(&below(root, path), 0o644, text);
    let link = |folder: &str, names: &[&str]| {
        let folder = below(root, folder);
        names.iter().try_for_each(|name| files::hard_link(&parts.programs.join(name), &folder.join(name)))
    };
    files::write(&below(root, "/usr/sbin/lab-init"), 0o755, include_str!("../../files/lab-init"))?;
    write("/etc/hostname", "debian\n")?;
    write("/etc/hosts", HOSTS)?;
    write("/etc/resolv.conf", &format!("nameserver {}\n", crate::HOST))?;
    if image == Image::OpenRc {
        write("/etc/inittab", "::sysinit:/sbin/openrc sysinit\n::wait:/sbin/openrc default\n")?;
        write("/etc/rc.conf", "rc_sys=\"systemd-nspawn\"\n")?;
    } else {
        write("/etc/machine-id", "")?;
        write("/etc/cloud/cloud.cfg.d/90-lab.cfg", include_str!("../../files/cloud.cfg"))?;
        for unit in MASKED.split_whitespace() {
            files::symlink("/dev/null", &below(root, UNITS).join(unit))?;
        }
    }
    match image {
        Image::Kubeadm => {
            link("/usr/bin", &["kubeadm", "kubelet", "kubectl"])?;
            link("/usr/bin", &["containerd", "containerd-shim-runc-v2", "ctr", "runc"])?;
            link_all(&parts.programs.join("cni"), &below(root, "/opt/cni/bin"))?;
            write("/etc/containerd/config.toml", include_str!("../../files/containerd.toml"))?;
            enable(root, "containerd.service", include_str!("../../files/containerd.service"))?;
            write("/usr/lib/systemd/system/kubelet.service", include_str!("../../files/kubelet.service"))?;
            let drop_in = include_str!("../../files/10-kubeadm.conf");
            write("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", drop_in)
        }
        Image::Bare => link_all(&parts.archives, &below(root, "/opt/images")),
        Image::K3s | Image::OpenRc => {
            link("/opt/k3s-double/bin", &["kube-apiserver", "etcd", "etcdutl", "kubectl"])
        }
    }
}

/// Fills `root` with nodeseed and its enabled service: under systemd, with what installing the .deb changes.
pub(crate) fn product(root: &Path, image: Image, nodeseed: &Path) -> Result<()> {
    if image == Image::OpenRc {
        files::hard_link(nodeseed, &below(root, "/usr/local/bin/nodeseed"))?;
        let script = include_str!("../../../../images/openrc/nodeseed");
        files::write(&below(root, "/etc/init.d/nodeseed"), 0o755, script)?;
        return files::symlink("/etc/init.d/nodeseed", &below(root, "/etc/runlevels/default/nodeseed"));
    }
    files::make_dir(root)?;
    let scratch = tempfile::tempdir_in(root.parent().context("the layer has no directory")?)?;
    let mut pack = clean(repository().join("images/build-packages"));
    pack.args(["--fast", "deb", "--from"])
        .arg(nodeseed.with_file_name(""))
        .arg("--out")
        .arg(scratch.path())
        .run()?;
    let mut install = contained("sh");
    install.args(["-ec", INSTALL, "sh"]).args([&Parts::build()?.systemd_root, root]);
    install.env_clear().env("PATH", PATH).current_dir(scratch.path()).run().map(drop)
}

pub(crate) fn k3s(root: &Path) -> Result<()> {
    files::copy(&k3s_program(), &below(root, "/usr/local/bin/k3s"))
        .context("run `cargo build --package k3s-double`, or name a real k3s in NODESEED_LAB_K3S")
}

fn enable(root: &Path, unit: &str, text: &str) -> Result<()> {
    let path = format!("/usr/lib/systemd/system/{unit}");
    files::write(&below(root, &path), 0o644, text)?;
    files::symlink(&path, &below(root, UNITS).join("multi-user.target.wants").join(unit))
}

fn link_all(from: &Path, to: &Path) -> Result<()> {
    files::list(from)?.iter().try_for_each(|file| files::hard_link(file, &to.join(file.strip_prefix(from)?)))
}
