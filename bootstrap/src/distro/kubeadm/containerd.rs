//! containerd's configuration, where the image has none that suits the kubelet.

use super::settings;
use crate::distro::{LocalNode, Setup};
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::{Registries, RegistryAccess};
use serde_json::json;
use std::collections::BTreeSet;

pub(crate) const CONFIG: &str = "/etc/containerd/config.toml";
pub(crate) const MARK: &str = "# Written by nodeseed.";
const HOSTS: &str = "/etc/containerd/certs.d";
const CRI: &str = r#"plugins."io.containerd.grpc.v1.cri""#;

/// Distributions' defaults turn CRI off, or choose a cgroup driver that makes pods restart for ever.
pub(crate) fn suits_kubelet(config: &str, systemd_cgroups: bool) -> bool {
    let lines: Vec<String> = config
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().replace([' ', '\t'], ""))
        .collect();
    let disables_cri = lines.iter().any(|line| line.starts_with("disabled_plugins") && line.contains("cri"));
    !disables_cri && lines.iter().any(|line| line.ends_with("SystemdCgroup=true")) == systemd_cgroups
}

pub(crate) fn uses_systemd_cgroups(setup: &Setup) -> bool {
    settings(setup).kubelet.get("cgroupDriver").is_none_or(|driver| driver == "systemd")
}

/// A JSON string is a TOML string too.
fn quoted(text: impl serde::Serialize) -> String {
    json!(text).to_string()
}

pub(crate) fn image_repository(setup: &Setup) -> String {
    let settings = settings(setup);
    let passed = settings.cluster.get("imageRepository").and_then(|given| given.as_str()).map(String::from);
    passed.or(settings.image_repository).unwrap_or_else(|| "registry.k8s.io".into())
}

pub(crate) fn sandbox_image(node: &LocalNode) -> String {
    let pause = match node.version.minor {
        ..26 => "3.8",
        26..31 => "3.9",
        31..34 => "3.10",
        _ => "3.10.1",
    };
    format!("{}/pause:{pause}", image_repository(node))
}

pub(crate) fn has_passwords(setup: &Setup) -> bool {
    setup.spec.registries.configs.values().any(|access| access.password.is_some())
}

pub(crate) fn steps(node: &LocalNode) -> Vec<Step> {
    let mut config = format!(
        "{MARK}\nversion = 2\n\n[{CRI}]\nsandbox_image = {}\nenable_selinux = {}\n\n\
         [{CRI}.cni]\nbin_dir = \"/opt/cni/bin\"\n\n\
         [{CRI}.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n\n\
         [{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = {}\n\n\
         [{CRI}.registry]\nconfig_path = \"{HOSTS}\"\n",
        quoted(sandbox_image(node)),
        node.facts.selinux_enforcing,
        uses_systemd_cgroups(node),
    );
    let registries = &node.spec.registries;
    for (host, access) in &registries.configs {
        if let (Some(username), Some(password)) = (&access.username, &access.password) {
            let (host, username, password) =
                (quoted(host), quoted(username.expose()), quoted(password.expose()));
            config += &format!(
                "\n[{CRI}.registry.configs.{host}.auth]\nusername = {username}\npassword = {password}\n"
            );
        }
    }
    let mut steps = vec![if has_passwords(node) {
        Step::private_file(CONFIG, config)
    } else {
        Step::file(CONFIG, 0o644, config)
    }];
    let names: BTreeSet<&String> = registries.mirrors.keys().chain(registries.configs.keys()).collect();
    for name in names {
        let folder = if name == "*" { "_default" } else { name };
        steps.push(Step::file(format!("{HOSTS}/{folder}/hosts.toml"), 0o644, hosts(registries, name)));
    }
    steps
}

fn hosts(registries: &Registries, name: &str) -> String {
    let mut text = format!("{MARK}\n{}", tls(registries.configs.get(name)));
    for endpoint in registries.mirrors.get(name).iter().flat_map(|mirror| &mirror.endpoints) {
        let url = if endpoint.contains("://") { endpoint.clone() } else { format!("https://{endpoint}") };
        let host = url.split('/').nth(2).unwrap_or_default();
        let access = tls(registries.configs.get(host));
        text += &format!("\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{access}", quoted(&url));
    }
    text
}

fn tls(access: Option<&RegistryAccess>) -> String {
    let Some(access) = access else { return String::new() };
    let authority = access.ca_file.as_ref().map(|file| format!("ca = {}\n", quoted(file)));
    let pair = access.cert_file.as_ref().zip(access.key_file.as_ref());
    let client =
        pair.map(|(certificate, key)| format!("client = [[{}, {}]]\n", quoted(certificate), quoted(key)));
    let unchecked = access.insecure_skip_verify.then(|| "skip_verify = true\n".to_owned());
    [authority, client, unchecked].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::suits_kubelet;

    #[test]
    fn only_a_config_with_cri_and_the_kubelets_driver_is_left_alone() {
        assert!(suits_kubelet("  options.SystemdCgroup = true\n", true));
        assert!(!suits_kubelet("# SystemdCgroup = true\n", true));
        assert!(!suits_kubelet("SystemdCgroup = false\n", true));
        assert!(suits_kubelet("SystemdCgroup = false\n", false));
        assert!(!suits_kubelet("disabled_plugins = [\"cri\"]\nSystemdCgroup = true\n", true));
    }
}
