//! The programs and services that kubeadm needs, where the image lacks them.

use super::config::cri_socket;
use super::supplies::baked_archives;
use super::{KUBELET, containerd, settings};
use crate::distro::supplies::{archives_in, artifact_source};
use crate::distro::{Installed, LocalNode, Setup};
use crate::host::{Host, units};
use anyhow::{Result, ensure};
use nodeseed_core::model::facts::{Arch, Init};
use nodeseed_core::model::step::{Artifact, Command, Placement, ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Cni, Version, is_containerd_socket};
use std::path::PathBuf;

const RUNC: &str = "v1.4.3";
const CNI_PLUGINS: &str = "v1.9.1";
const UNITS: &str = "/etc/systemd/system";
const ENV_FILE: &str = "/etc/kubernetes/nodeseed.env";
const ENV_DROP_IN: &str = "20-nodeseed-env.conf";

pub(crate) async fn inspect(host: &Host) -> Result<Installed> {
    let has = |program: &str| host.which(program).is_some();
    let mut version = None;
    if has("kubeadm") {
        version = host.run(&Command::new("kubeadm", &["version", "-o", "short"])).await?.parse().ok();
    }
    let parts = [
        ("kubelet", has("kubelet")),
        ("kubectl", has("kubectl")),
        ("crictl", has("crictl")),
        ("runc", has("runc")),
        ("containerd", has("containerd") && has("containerd-shim-runc-v2") && has("ctr")),
        ("cni", host.exists("/opt/cni/bin/loopback")),
        ("containerd.service", host.has_service("containerd")),
        ("kubelet.service", host.has_service(KUBELET)),
    ];
    Ok(Installed {
        version,
        files: containerd::present_files(host)?,
        parts: parts.into_iter().filter(|(_, there)| *there).map(|(part, _)| part.into()).collect(),
    })
}

pub(crate) fn steps(node: &LocalNode, installed: &Installed) -> Result<Vec<Step>> {
    if node.facts.init != Init::Systemd {
        return Err(Problem::new("kubeadm needs systemd, and this machine has none", "use k3s here").into());
    }
    let mut steps = Vec::new();
    if !node.pool.env.is_empty() {
        steps.push(Step::private_file(ENV_FILE, units::systemd_env_file(&node.env())));
    }
    if uses_containerd(node) {
        steps.extend(runtime(node, installed)?);
    }
    if !installed.parts.contains("cni") && !containerd::has_own_cni_plugins(node, installed) {
        let file = format!("cni-plugins-linux-{}-{CNI_PLUGINS}.tgz", node.facts.arch.name());
        let placement = Placement::Unpack { directory: "/opt/cni/bin".into() };
        let release = Release {
            project: "cni-plugins",
            repository: "containernetworking/plugins",
            version: CNI_PLUGINS,
        };
        steps.push(release.artifact(node, &file, &format!("{file}.sha256"), placement));
    }
    // Before 1.32 kubeadm talks to the runtime through crictl.
    if node.version.minor < 32 && !installed.parts.contains("crictl") {
        let version = format!("v1.{}.0", node.version.minor);
        let file = format!("crictl-{version}-linux-{}.tar.gz", node.facts.arch.name());
        let placement = Placement::Unpack { directory: node.facts.bin_dir.clone() };
        let release =
            Release { project: "crictl", repository: "kubernetes-sigs/cri-tools", version: &version };
        steps.push(release.artifact(node, &file, &format!("{file}.sha256"), placement));
    }
    steps.extend(kubernetes(node, installed));
    if let Some(name) = owner(node) {
        steps.push(Step::SystemUser { name });
        // Cilium's pods run as root without the right to write into another user's folders.
        let of_network =
            owner(node).filter(|_| !matches!(node.spec.cni, Some(Cni::Cilium(_)))).unwrap_or("root".into());
        let owned = [
            ("/etc/kubernetes", owner(node)),
            ("/etc/cni/net.d", Some(of_network.clone())),
            ("/opt/cni/bin", Some(of_network)),
        ];
        steps.extend(owned.map(|(path, owner)| Step::Directory { path: path.into(), mode: 0o755, owner }));
    }
    Ok(steps)
}

/// Who owns Kubernetes' directories, if not root.
pub(crate) fn owner(setup: &Setup) -> Option<String> {
    (settings(setup).kube_user == Some(true)).then(|| "kube".into())
}

pub(crate) fn uses_containerd(setup: &Setup) -> bool {
    is_containerd_socket(&cri_socket(setup))
}

pub(crate) fn reset_steps(setup: &Setup) -> Vec<Step> {
    let drop_ins =
        ["containerd", KUBELET].map(|service| format!("{UNITS}/{service}.service.d/{ENV_DROP_IN}"));
    let passwords =
        (uses_containerd(setup) && containerd::has_passwords(setup)).then(|| containerd::CONFIG.into());
    drop_ins.into_iter().chain([ENV_FILE.into()]).chain(passwords).map(Step::remove).collect()
}

fn env_drop_in(node: &LocalNode, service: &str) -> Option<Step> {
    let path = format!("{UNITS}/{service}.service.d/{ENV_DROP_IN}");
    (!node.pool.env.is_empty())
        .then(|| Step::file(path, 0o644, format!("[Service]\nEnvironmentFile={ENV_FILE}\n")))
}

fn unit(node: &LocalNode, path: &str, template: &str) -> Step {
    Step::file(
        format!("{UNITS}/{path}"),
        0o644,
        template.replace("@BIN@", &node.facts.bin_dir.display().to_string()),
    )
}

fn runtime(node: &LocalNode, installed: &Installed) -> Result<Vec<Step>> {
    let lacks = |part: &str| !installed.parts.contains(part);
    let mut steps: Vec<Step> = env_drop_in(node, "containerd").into_iter().collect();
    steps.extend(containerd::steps(node, installed)?);
    if lacks("containerd.service") {
        steps.push(unit(node, "containerd.service", include_str!("containerd.service")));
    }
    if lacks("runc") {
        let file = if node.facts.arch == Arch::Arm {
            "runc.armhf".into()
        } else {
            format!("runc.{}", node.facts.arch.name())
        };
        let release = Release { project: "runc", repository: "opencontainers/runc", version: RUNC };
        steps.push(release.artifact(node, &file, "runc.sha256sum", program(node, "runc")));
    }
    if lacks("containerd") {
        let none = Problem::new(
            "containerd publishes no programs for armhf",
            "put containerd into the image, or use k3s",
        );
        ensure!(node.facts.arch != Arch::Arm, none);
        let version = if node.version.minor < 30 { "v1.7.34" } else { "v2.3.4" };
        let file = format!("containerd-static-{}-linux-{}.tar.gz", &version[1..], node.facts.arch.name());
        let placement = Placement::Unpack { directory: node.facts.bin_dir.clone() };
        let release = Release { project: "containerd", repository: "containerd/containerd", version };
        steps.push(release.artifact(node, &file, &format!("{file}.sha256sum"), placement));
    }
    steps.extend(
        [ServiceState::Enabled, ServiceState::Current].map(|state| Step::service("containerd", state)),
    );
    Ok(steps)
}

fn kubernetes(node: &LocalNode, installed: &Installed) -> Vec<Step> {
    let wanted = node.version;
    let fits =
        installed.version.is_some_and(|present: Version| present.minor == wanted.minor && present >= wanted);
    let lacks = |part: &str| !fits || !installed.parts.contains(part);
    let mut steps: Vec<Step> = env_drop_in(node, KUBELET).into_iter().collect();
    let own_unit = !installed.parts.contains("kubelet.service");
    // The drop-in goes first and kubeadm last, so that an install cut short is seen to be unfinished.
    if own_unit || lacks("kubelet") {
        steps.push(unit(node, "kubelet.service.d/10-kubeadm.conf", include_str!("10-kubeadm.conf")));
    }
    if own_unit {
        steps.push(unit(node, "kubelet.service", include_str!("kubelet.service")));
    }
    for (name, missing) in [("kubectl", lacks("kubectl")), ("kubelet", lacks("kubelet")), ("kubeadm", !fits)]
    {
        steps.extend(missing.then(|| kubernetes_program(node, name, program(node, name))));
    }
    steps
}

pub(super) fn missing_kubectl(host: &Host, node: &LocalNode) -> Option<Step> {
    host.which("kubectl").is_none().then(|| kubernetes_program(node, "kubectl", program(node, "kubectl")))
}

pub(super) fn kubernetes_program(node: &LocalNode, name: &str, placement: Placement) -> Step {
    let (version, file) = (node.version.to_string(), format!("{}/{name}", node.facts.arch.name()));
    let official = format!("https://dl.k8s.io/release/{version}/bin/linux");
    let source = artifact_source(&node.spec.artifacts, "kubernetes", &version, &file, &official);
    Step::Install(Artifact { checksums: format!("{source}.sha256"), source, placement })
}

fn program(node: &LocalNode, name: &str) -> Placement {
    Placement::File { path: node.facts.bin_dir.join(name), mode: 0o755 }
}

struct Release<'a> {
    project: &'a str,
    repository: &'a str,
    version: &'a str,
}

impl Release<'_> {
    fn artifact(&self, node: &LocalNode, file: &str, checksums: &str, placement: Placement) -> Step {
        let official = format!("https://github.com/{}/releases/download/{}", self.repository, self.version);
        let source =
            |file| artifact_source(&node.spec.artifacts, self.project, self.version, file, &official);
        Step::Install(Artifact { source: source(file), checksums: source(checksums), placement })
    }
}

/// Loads the container images that were baked, and those of an air-gap directory.
pub(crate) fn import_steps(host: &Host, setup: &Setup) -> Vec<Step> {
    let site = setup.spec.artifacts.directory.iter().flat_map(|directory| archives_in(host, directory));
    let import = |tar: PathBuf| {
        Step::Run(Command::new("ctr", &["-n", "k8s.io", "images", "import", &tar.to_string_lossy()]))
    };
    baked_archives(host, setup).into_iter().chain(site).map(import).collect()
}
