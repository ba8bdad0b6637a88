//! Where k3s keeps things.

use super::options::Options;
use crate::distro::Setup;
use nodeseed_core::model::facts::Init;
use nodeseed_core::spec::Role;

pub(crate) const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
pub(crate) const REGISTRIES: &str = "/etc/rancher/k3s/registries.yaml";
pub(crate) const AUDIT_POLICY: &str = "/etc/rancher/k3s/audit-policy.yaml";
pub(crate) const OIDC_AUTHORITY: &str = "/etc/rancher/k3s/oidc-ca.crt";
pub(crate) const TOKEN: &str = "/etc/rancher/k3s/token";
pub(crate) const AGENT_TOKEN: &str = "/etc/rancher/k3s/agent-token";
pub(crate) const DATASTORE_TLS: &str = "/etc/rancher/k3s/datastore";
/// k3s leaves a link here when `write-kubeconfig` moves the file.
pub(crate) const ADMIN_KUBECONFIG: &str = "/etc/rancher/k3s/k3s.yaml";
/// Holds the password to which the cluster binds this node's name.
pub(crate) const NODE_IDENTITY: &str = "/etc/rancher/node";
pub(crate) const KILLALL: &str = "k3s-killall.sh";
/// In the data directory.
pub(crate) const KUBELET_CERTIFICATE: &str = "agent/client-kubelet.crt";

pub(crate) fn service(role: Role) -> &'static str {
    match role {
        Role::Server => "k3s",
        Role::Agent => "k3s-agent",
    }
}

pub(crate) fn env_file(role: Role, init: Init) -> String {
    match init {
        Init::Systemd => format!("/etc/systemd/system/{}.service.env", service(role)),
        Init::OpenRc => format!("/etc/rancher/k3s/{}.env", service(role)),
    }
}

pub(crate) fn data_dir(setup: &Setup) -> String {
    let chosen = Options::of(setup).text("data-dir").or_else(|| setup.user_env().remove("K3S_DATA_DIR"));
    chosen.as_deref().unwrap_or("/var/lib/rancher/k3s").trim_end_matches('/').into()
}

pub(crate) fn in_data_dir(setup: &Setup, path: &str) -> String {
    format!("{}/{path}", data_dir(setup))
}

pub(crate) fn kubeconfig(setup: &Setup) -> String {
    if setup.is_server() { ADMIN_KUBECONFIG.into() } else { in_data_dir(setup, "agent/kubelet.kubeconfig") }
}
