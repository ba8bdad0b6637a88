//! What a machine without Kubernetes downloads: the files of a mirror, and the images in a real registry.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use anyhow::Result;

use crate::{Background, HOST, KUBERNETES_VERSION, Lab, Machine, Run, eventually, minutes};

pub const REGISTRY_PORT: u16 = 5000;

/// On the lab's host, with the images of registry.k8s.io. A node is added to fill it, and is left off.
pub fn start_registry(lab: &Lab) -> Result<Background> {
    let [pusher] = lab.power_on([Machine::without_nodeseed("pusher")])?;
    let config = lab.dir().join("registry.yaml");
    let storage = format!("{{filesystem: {{rootdirectory: {:?}}}}}", lab.dir().join("registry"));
    fs::write(
        &config,
        format!("version: 0.1\nhttp: {{addr: '{HOST}:{REGISTRY_PORT}'}}\nstorage: {storage}\n"),
    )?;
    let registry = lab.spawn("registry", lab.command("docker-registry").arg("serve").arg(config))?;
    eventually("the registry and containerd", minutes(3), || {
        TcpStream::connect((HOST, REGISTRY_PORT))?;
        pusher.sh("ctr version")
    })?;
    pusher.sh(&format!(
        "for image in $(ctr -n k8s.io images list -q | grep ^registry.k8s.io/); do
            ctr -n k8s.io images push --plain-http {HOST}:{REGISTRY_PORT}/${{image#*/}} $image; done"
    ))?;
    pusher.power_cut()?;
    Ok(registry)
}

/// The lab's programs, under the names and checksum forms of the official releases.
pub fn lay_out_releases(lab: &Lab, root: &Path) -> Result<()> {
    let script = format!(
        r#"mkdir -p kubernetes/{KUBERNETES_VERSION}/amd64 runc/v1.4.3 containerd/v2.3.4 cni-plugins/v1.9.1
        (cd kubernetes/*/amd64; for name in kubeadm kubelet kubectl; do
            ln "$PROGRAMS/$name" .; sha256sum "$name" | head -c 64 >"$name.sha256"; done)
        (cd runc/*; ln "$PROGRAMS/runc" runc.amd64; sha256sum runc.amd64 >runc.sha256sum)
        # Copies, because tar fails when another lab links to a file that it is reading.
        mkdir bin; for name in containerd containerd-shim-runc-v2 ctr; do cp "$PROGRAMS/$name" bin; done
        cp -r "$PROGRAMS/cni" plugins
        (cd containerd/*; name=containerd-static-2.3.4-linux-amd64.tar.gz
            tar -I 'gzip -1' -cf $name -C ../.. bin
            sha256sum $name >$name.sha256sum)
        (cd cni-plugins/*; name=cni-plugins-linux-amd64-v1.9.1.tgz
            tar -I 'gzip -1' -cf $name -C ../../plugins .; sha256sum $name >$name.sha256)"#
    );
    fs::create_dir(root)?;
    lab.command("sh")
        .args(["-ec", &script])
        .env("PROGRAMS", &lab.parts().programs)
        .current_dir(root)
        .run()
        .map(drop)
}
