//! The flags that k3s knows.

use super::Role;

// A suffix gives the type: `?` bool, `#` int, `~` duration, `*` list, none for a string.
const SHARED: &str = "\
    airgap-extra-registry* alsologtostderr? bind-address config container-runtime-endpoint data-dir debug? \
    default-runtime disable-default-registry-endpoint? docker? enable-pprof? flannel-cni-conf flannel-conf \
    flannel-iface image-credential-provider-bin-dir image-credential-provider-config \
    image-service-endpoint kube-proxy-arg* kubelet-arg* lb-server-port# log node-external-dns* \
    node-external-ip* node-internal-dns* node-ip* node-label* node-name node-taint* nonroot-devices? \
    pause-image prefer-bundled-bin? private-registry protect-kernel-defaults? resolv-conf rootless? \
    selinux? server snapshotter token token-file v# vmodule vpn-auth vpn-auth-file with-node-id?";
const SERVER_ONLY: &str = "\
    advertise-address advertise-port# agent-token agent-token-file apiserver-bind-address apiserver-port# \
    cluster-cidr* cluster-dns* cluster-domain cluster-init? cluster-reset? cluster-reset-restore-path \
    datastore-cafile datastore-certfile datastore-endpoint datastore-keyfile default-local-storage-path \
    disable* disable-agent? disable-apiserver? disable-cloud-controller? disable-controller-manager? \
    disable-etcd? disable-helm-controller? disable-kube-proxy? disable-network-policy? disable-scheduler? \
    egress-selector-mode embedded-registry? etcd-arg* etcd-disable-snapshots? etcd-expose-metrics? \
    etcd-s3? etcd-s3-access-key etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret \
    etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-folder etcd-s3-insecure? etcd-s3-proxy etcd-s3-region \
    etcd-s3-retention# etcd-s3-secret-key etcd-s3-session-token etcd-s3-skip-ssl-verify? etcd-s3-timeout~ \
    etcd-snapshot-compress? etcd-snapshot-dir etcd-snapshot-name etcd-snapshot-reconcile-interval~ \
    etcd-snapshot-restrictions* etcd-snapshot-retention# etcd-snapshot-schedule-cron flannel-backend \
    flannel-external-ip? flannel-ipv6-masq? helm-controller-arg* helm-job-image https-listen-port# \
    kine-tls? kube-apiserver-arg* kube-cloud-controller-arg* kube-cloud-controller-manager-arg* \
    kube-controller-arg* kube-controller-manager-arg* kube-scheduler-arg* secrets-encryption? \
    secrets-encryption-provider service-cidr* service-node-port-range servicelb-namespace \
    supervisor-metrics? supervisor-port# system-default-registry tls-san* tls-san-security? \
    write-kubeconfig write-kubeconfig-group write-kubeconfig-mode write-kubeconfig-name";
const AGENT_ONLY: &str = "disable-apiserver-lb?";

/// Environment variables, after `K3S_`, and the flags they stand for.
pub const VARIABLES: [(&str, &str); 16] = [
    ("AGENT_TOKEN", "agent-token"),
    ("AGENT_TOKEN_FILE", "agent-token-file"),
    ("CLUSTER_INIT", "cluster-init"),
    ("CLUSTER_RESET", "cluster-reset"),
    ("DATASTORE_CAFILE", "datastore-cafile"),
    ("DATASTORE_CERTFILE", "datastore-certfile"),
    ("DATASTORE_ENDPOINT", "datastore-endpoint"),
    ("DATASTORE_KEYFILE", "datastore-keyfile"),
    ("DATA_DIR", "data-dir"),
    ("KUBECONFIG_GROUP", "write-kubeconfig-group"),
    ("KUBECONFIG_MODE", "write-kubeconfig-mode"),
    ("KUBECONFIG_OUTPUT", "write-kubeconfig"),
    ("NODE_NAME", "node-name"),
    ("TOKEN", "token"),
    ("TOKEN_FILE", "token-file"),
    ("URL", "server"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Bool,
    Int,
    Duration,
    List,
}

fn entries(role: Role) -> impl Iterator<Item = &'static str> {
    let own = match role {
        Role::Server => SERVER_ONLY,
        Role::Agent => AGENT_ONLY,
    };
    SHARED.split(' ').chain(own.split(' '))
}

pub fn help(role: Role) -> String {
    entries(role)
        .map(|entry| format!("   --{} value\n", entry.trim_end_matches(['?', '#', '~', '*'])))
        .collect()
}

pub fn kind(role: Role, name: &str) -> Option<Kind> {
    entries(role).find_map(|entry| match entry.strip_prefix(name)? {
        "" => Some(Kind::Text),
        "?" => Some(Kind::Bool),
        "#" => Some(Kind::Int),
        "~" => Some(Kind::Duration),
        "*" => Some(Kind::List),
        _ => None,
    })
}

pub fn long_name(name: &str) -> &str {
    match name {
        "c" => "config",
        "d" => "data-dir",
        "i" => "node-ip",
        "l" => "log",
        "o" => "write-kubeconfig",
        "s" => "server",
        "t" => "token",
        other => other,
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

pub fn parse_duration(text: &str) -> Option<jiff::SignedDuration> {
    if text == "0" { Some(jiff::SignedDuration::ZERO) } else { text.parse().ok() }
}
