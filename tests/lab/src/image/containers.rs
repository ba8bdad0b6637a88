//! Container images made from local programs under the names that kubeadm asks for: the lab has no registry.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{KUBERNETES_VERSION, contained};
use crate::{Run, files};

/// CoreDNS 1.8, the one in conda-forge, refuses two cache options in kubeadm's Corefile.
const START_COREDNS: &str = "grep -Ev 'disable (success|denial)' /etc/coredns/Corefile >/dev/shm/Corefile
exec coredns -conf /dev/shm/Corefile";

/// As the real one does, it ends when it is asked to. A plain `sleep` as process 1 would hold every shutdown up.
const PAUSE: &str = "trap exit TERM INT; sleep 2147483647 & wait";

const IMPORT: &str = r#"
mount -t tmpfs tmpfs /run
printf '%s\n' 'version = 2' \
  'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' >/run/config.toml
"$1/containerd" --config /run/config.toml --root "$PWD/store" &
until "$1/ctr" version; do kill -0 $!; sleep 0.1; done
for archive in archives/*.tar; do "$1/ctr" --namespace k8s.io images import "$archive"; done
kill $!
wait
"#;

/// What kubeadm asks for.
pub(super) struct Tags {
    pub kubernetes: &'static str,
    pub coredns: &'static str,
    pub pause: &'static str,
}

/// Leaves `archives`, and `store`, into which containerd has imported them.
pub(super) fn build(dir: &Path, debian: &Path, programs: &Path) -> Result<()> {
    let tags = Tags { kubernetes: KUBERNETES_VERSION, coredns: "v1.12.1", pause: "3.10.1" };
    write_archives(&dir.join("archives"), debian, programs, &tags)?;
    import(dir, programs)
}

/// Imports `archives` into `store`.
pub(super) fn import(dir: &Path, programs: &Path) -> Result<()> {
    contained("sh").args(["-ec", IMPORT, "sh"]).arg(programs).current_dir(dir).run().map(drop)
}

pub(super) fn write_archives(dir: &Path, debian: &Path, programs: &Path, tags: &Tags) -> Result<()> {
    let base = base_layer(debian, programs)?;
    let image = |name: &str, tag: &str, own: &[&str], entrypoint: &[&str]| {
        let mut layers = vec![base.clone()];
        for program in own {
            let mut layer = tar::Builder::new(Vec::new());
            layer.append_path_with_name(programs.join(program), format!("usr/local/bin/{program}"))?;
            layers.push(layer.into_inner()?);
        }
        files::write(&dir.join(format!("{name}.tar")), 0o644, archive(tag, layers, entrypoint)?)
    };
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"] {
        image(name, &format!("registry.k8s.io/{name}:{}", tags.kubernetes), &[name], &[name])?;
    }
    image("etcd", "registry.k8s.io/etcd:3.5.16-0", &["etcd", "etcdutl"], &["etcd"])?;
    image(
        "coredns",
        &format!("registry.k8s.io/coredns/coredns:{}", tags.coredns),
        &["coredns"],
        &["sh", "-ec", START_COREDNS],
    )?;
    image("pause", &format!("registry.k8s.io/pause:{}", tags.pause), &[], &["sh", "-c", PAUSE])?;
    image("busybox", "docker.io/library/busybox:lab", &[], &["sh"])
}

/// busybox, and `nft` for kube-proxy, whose libraries are also all that the other programs need.
fn base_layer(debian: &Path, programs: &Path) -> Result<Vec<u8>> {
    let mut layer = tar::Builder::new(Vec::new());
    let chroot = |words: &[&str]| Command::new("chroot").arg(debian).args(words).run();
    let linked = chroot(&["ldd", "/usr/sbin/nft"])?;
    for path in linked.split_whitespace().filter(|word| word.starts_with('/')).chain(["/usr/sbin/nft"]) {
        let real = chroot(&["realpath", path])?;
        layer.append_path_with_name(files::below(debian, real.trim()), &path[1..])?;
    }
    // Without it nft lists TCP as 6, and kube-proxy then deletes its own entries as strangers whenever it starts.
    layer.append_path_with_name(files::below(debian, "/etc/protocols"), "etc/protocols")?;
    let busybox = programs.join("busybox");
    layer.append_path_with_name(&busybox, "bin/busybox")?;
    for applet in Command::new(&busybox).arg("--list").run()?.lines().filter(|applet| *applet != "busybox") {
        let mut header = header(0);
        header.set_entry_type(tar::EntryType::Symlink);
        layer.append_link(&mut header, format!("bin/{applet}"), "busybox")?;
    }
    Ok(layer.into_inner()?)
}

/// An image in the format of `docker save`.
fn archive(tag: &str, layers: Vec<Vec<u8>>, entrypoint: &[&str]) -> Result<Vec<u8>> {
    let digests: Vec<_> = layers.iter().map(|layer| hex::encode(Sha256::digest(layer))).collect();
    let diff_ids: Vec<_> = digests.iter().map(|digest| format!("sha256:{digest}")).collect();
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        // Collecting garbage less often trades memory for CPU, which a lab is shorter of.
        "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin", "GOGC=200"], "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": digests}]);
    let documents = [("config.json", config), ("manifest.json", manifest)]
        .map(|(name, document)| (name.to_owned(), document.to_string().into_bytes()));

    let mut archive = tar::Builder::new(Vec::new());
    for (name, data) in digests.into_iter().zip(layers).chain(documents) {
        archive.append_data(&mut header(data.len()), name, data.as_slice())?;
    }
    Ok(archive.into_inner()?)
}

fn header(size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}
