//! What nodes boot from. The costly parts are built once and cached; the rest is laid over them per lab.

mod containers;
mod debian;
pub(crate) mod layers;
pub(crate) mod older;
mod programs;
mod provisioners;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::{Run, files};

pub const KUBERNETES_VERSION: &str = "v1.34.3";
pub(crate) const CACHE: &str = "/var/cache/nodeseed-lab";

/// What a node has on its disk before its first boot. None has an SSH server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    /// systemd, cloud-init, a running containerd with every image, kubeadm, kubectl, a disabled kubelet.
    Kubeadm,
    /// systemd and cloud-init alone, and the container images as archives in `/opt/images`.
    Bare,
    /// systemd, cloud-init, and what the k3s double runs in `/opt/k3s-double/bin`.
    K3s,
    /// As `K3s`, but booted by OpenRC, with neither systemd nor cloud-init.
    OpenRc,
}

/// The cached directories that images are made of.
#[derive(Clone)]
pub struct Parts {
    pub(crate) systemd_root: PathBuf,
    pub(crate) openrc_root: PathBuf,
    /// Kubernetes, Helm, etcd, CoreDNS, containerd, runc and busybox, with the CNI plugins in `cni/`.
    pub programs: PathBuf,
    /// The container images, one archive each.
    pub archives: PathBuf,
    /// A `/var/lib/containerd` that has those images unpacked.
    pub(crate) containerd_store: PathBuf,
    /// A layer with Ignition, isoinfo and Debian 13's cloud-init.
    pub(crate) provisioners: PathBuf,
}

impl Parts {
    /// Builds what the cache lacks. That needs the network, so it happens before a lab is entered.
    pub fn build() -> Result<Self> {
        ensure!(nix::unistd::geteuid().is_root(), "the lab needs root: use `sudo tests/run`");
        let _lock = lock("build.lock")?;
        let debian = cached("debian", &[include_str!("debian.rs")], debian::build)?;
        let systemd_root = debian.join("systemd");
        let given = std::env::var("NODESEED_LAB_KUBERNETES").ok();
        let source = given.as_deref().unwrap_or_default();
        let recipe = [include_str!("programs.rs"), &debian.to_string_lossy(), KUBERNETES_VERSION, source];
        let programs = cached("programs", &recipe, |dir| programs::build(dir, &debian, given.as_deref()))?;
        let recipe = [include_str!("containers.rs"), &programs.to_string_lossy()];
        let containers =
            cached("containers", &recipe, |dir| containers::build(dir, &systemd_root, &programs))?;
        let recipe = [include_str!("provisioners.rs")];
        let provisioners = cached("provisioners", &recipe, |dir| provisioners::build(dir, &systemd_root))?;
        Ok(Self {
            provisioners,
            systemd_root,
            openrc_root: debian.join("openrc"),
            programs,
            archives: containers.join("archives"),
            containerd_store: containers.join("store"),
        })
    }

    /// A layer with OpenSSH's server. Needs the network the first time, so call it before entering a lab, too.
    pub fn ssh_server(&self) -> Result<PathBuf> {
        let _lock = lock("build.lock")?;
        cached("ssh", &["openssh-server"], |dir| {
            files::make_dir(&dir.join("opt"))?;
            let keyring = self.systemd_root.join("usr/share/keyrings/debian-archive-keyring.gpg");
            let mut unpack = contained("mmdebstrap");
            unpack.arg(format!("--keyring={}", keyring.display()));
            unpack
                .args(["--variant=extract", "--include=openssh-server", "bookworm"])
                .arg(dir.join("opt/ssh"));
            unpack.arg("http://deb.debian.org/debian").run().map(drop)
        })
    }

    /// MinIO's program, from conda-forge. As `ssh_server`, call it before entering a lab, too.
    pub fn s3_server(&self) -> Result<PathBuf> {
        let _lock = lock("build.lock")?;
        let built = cached("s3", &["minio-server"], |dir| {
            let mut create = Command::new("micromamba");
            create.args(["create", "--yes", "--quiet", "--channel=conda-forge", "minio-server", "--prefix"]);
            create.arg(dir.join("conda")).run().context("the tests of S3 need micromamba").map(drop)
        })?;
        Ok(built.join("conda/bin/minio"))
    }

    /// A layer with ufw and firewalld installed. As `ssh_server`, call it before entering a lab, too.
    pub fn firewalls(&self) -> Result<PathBuf> {
        self.installed("firewalls", "ufw firewalld", "systemctl disable firewalld")
    }

    /// The same for systemd-resolved, which asks the lab's host.
    pub fn resolved(&self) -> Result<PathBuf> {
        self.installed(
            "resolved",
            "systemd-resolved",
            &format!("echo DNS={} >>/etc/systemd/resolved.conf", crate::HOST),
        )
    }

    fn installed(&self, name: &str, packages: &str, finish: &str) -> Result<PathBuf> {
        const INSTALL: &str = r#"mkdir layer work root
            mount -t overlay -o "lowerdir=$1,upperdir=layer,workdir=work" overlay root
            mount --bind /etc/resolv.conf root/etc/resolv.conf; mount --bind /dev root/dev; mount -t proc proc root/proc
            DEBIAN_FRONTEND=noninteractive chroot root sh -ec "apt-get update
              apt-get install --yes --no-install-recommends $2; apt-get clean; $3""#;
        let _lock = lock("build.lock")?;
        let built =
            cached(name, &[INSTALL, packages, finish, &self.systemd_root.to_string_lossy()], |dir| {
                let mut install = contained("sh");
                install
                    .args(["-ec", INSTALL, "sh"])
                    .arg(&self.systemd_root)
                    .args([packages, finish])
                    .current_dir(dir)
                    .run()
                    .map(drop)
            })?;
        Ok(built.join("layer"))
    }

    /// Makes a node's `/var/lib/containerd`. containerd never rewrites a blob or an image's snapshot, so
    /// nodes share those by hard link; only its databases are copied.
    pub(crate) fn clone_containerd_store(&self, to: &Path) -> Result<()> {
        Command::new("cp").args(["--archive", "--link", "-T"]).args([&self.containerd_store, to]).run()?;
        for database in
            ["io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db"]
        {
            fs::remove_file(to.join(database))?;
            files::copy(&self.containerd_store.join(database), &to.join(database))?;
        }
        Ok(())
    }
}

/// Waits for one of the cache's locks, which is held until the file is dropped.
pub(crate) fn lock(name: &str) -> Result<File> {
    files::make_dir(Path::new(CACHE))?;
    let file = File::create(Path::new(CACHE).join(name))?;
    file.lock()?;
    Ok(file)
}

fn cached(name: &str, recipe: &[&str], build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let key = hex::encode(&Sha256::digest(recipe.join("\0"))[..6]);
    let done = Path::new(CACHE).join(format!("{name}-{key}"));
    if !done.exists() {
        eprintln!("building {}", done.display());
        let partial = Path::new(CACHE).join("partial");
        Command::new("rm").args(["-rf", "--one-file-system"]).arg(&partial).run()?;
        files::make_dir(&partial)?;
        build(&partial).with_context(|| format!("cannot build the lab's {name}"))?;
        fs::rename(&partial, &done)?;
    }
    Ok(done)
}

/// Runs `program` in PID and mount namespaces of its own, so that it leaves no process or mount behind.
fn contained(program: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig=KILL", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", program]);
    command
}
