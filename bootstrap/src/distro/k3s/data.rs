//! Where a k3s node keeps its data, whether that is encrypted, and the settings that a founded cluster keeps.

use super::options::Options;
use super::{K3s, config, layout};
use crate::distro::encryption::PROVIDER_FLAG;
use crate::distro::traits::Settings;
use crate::distro::{DataLayout, Encryption, FixedSetting, LocalDatastore, LocalNode, Setup};
use crate::host::Host;
use serde_json::Value;
use std::path::PathBuf;

pub(crate) const ENCRYPTION_FLAG: &str = "secrets-encryption";
/// k3s writes it when it first starts with that flag, and hands it to the servers that join.
pub(super) const ENCRYPTION_KEYS: &str = "server/cred/encryption-config.json";

const SHARED_FLAGS: [&str; 5] =
    [ENCRYPTION_FLAG, "secrets-encryption-provider", "cluster-dns", "cluster-domain", "disable-etcd"];
const ETCD_FLAGS: [&str; 6] =
    ["data-dir", "wal-dir", "name", "initial-cluster", "initial-cluster-state", "force-new-cluster"];
const API_FLAGS: [&str; 4] = ["etcd-servers", "etcd-prefix", "service-cluster-ip-range", PROVIDER_FLAG];
const VARIABLES: [&str; 3] = ["K3S_CONFIG_FILE", "K3S_CLUSTER_INIT", "K3S_CLUSTER_RESET"];
/// Where k3s or its service takes settings from, beside the files that nodeseed writes.
const READ_BY_K3S: [&str; 6] = [
    "/etc/rancher/k3s/config.yaml",
    "/etc/systemd/system/k3s",
    "/etc/default/k3s",
    "/etc/sysconfig/k3s",
    "/etc/conf.d/k3s",
    "/etc/environment",
];
const FIXED_WORDS: [&str; 13] = [
    "data-dir",
    "config-file",
    "datastore-endpoint",
    "cluster-init",
    "cluster-reset",
    "cluster-cidr",
    "service-cidr",
    "cluster-dns",
    "cluster-domain",
    "disable-etcd",
    "force-new-cluster",
    ENCRYPTION_FLAG,
    PROVIDER_FLAG,
];

pub(crate) fn layout(setup: &Setup) -> DataLayout {
    let within = |path: &str| PathBuf::from(layout::in_data_dir(setup, path));
    let log = within("server/db/etcd/member/wal");
    let datastore = (setup.is_server() && config::datastore_endpoint(setup).is_none()).then(|| {
        // k3s can move a lone server from SQLite to etcd, and makes etcd's folder afresh when it restores.
        let contents =
            if config::has_etcd(setup) { vec![log] } else { vec![within("server/db/state.db"), log] };
        let keys = ["server/token", "server/cred", "server/tls"].map(within).into();
        LocalDatastore { folder: within("server/db"), contents, keys, startup_file: None }
    });
    let own =
        ["", "server", "server/db", "server/db/etcd", "agent", "agent/containerd", "storage"].map(within);
    DataLayout {
        folders: own.into_iter().chain(["/var/lib/kubelet".into()]).collect(),
        runtime: None,
        datastore,
    }
}

pub(crate) fn custom_encryption(setup: &Setup) -> Option<bool> {
    let options = Options::of(setup);
    let is_on = |value: &Value| *value == true || *value == "true";
    options
        .argument("kube-apiserver-arg", PROVIDER_FLAG)
        .map(|_| true)
        .or(options.get(ENCRYPTION_FLAG).map(is_on))
}

pub(crate) fn encryption_of_this_server(host: &Host, setup: &Setup) -> Encryption {
    match custom_encryption(setup) {
        Some(true) => Encryption::Custom,
        None if host.exists(layout::in_data_dir(setup, ENCRYPTION_KEYS)) => Encryption::Default,
        _ => Encryption::Off,
    }
}

pub(crate) fn fixed_settings(node: &LocalNode) -> Vec<FixedSetting> {
    let (options, env) = (Options::of(node), node.user_env());
    let mut fixed = vec![
        FixedSetting::of_node("the data folder (`data-dir` or K3S_DATA_DIR)", layout::data_dir(node)),
        FixedSetting::of_node("the kubelet's `root-dir`", options.argument("kubelet-arg", "root-dir")),
    ];
    fixed.extend(VARIABLES.map(|name| FixedSetting::of_node(name, env.get(name))));
    let is_read = |path: &str| READ_BY_K3S.iter().any(|start| path.starts_with(start));
    let files = node.pool.files.iter().filter(|file| is_read(&file.path.to_string_lossy()));
    let lines = Vec::from_iter(files.flat_map(|file| file.content.expose().lines()).map(str::trim));
    fixed.extend(FIXED_WORDS.map(|word| {
        let sets_it =
            |line: &&&str| !line.starts_with('#') && line.to_lowercase().replace('_', "-").contains(word);
        FixedSetting::of_node(
            format!("`{word}` in one of its `files`"),
            Vec::from_iter(lines.iter().filter(sets_it)),
        )
    }));
    if !node.is_server() {
        return fixed;
    }
    let (pods, services) = K3s.networks(node);
    fixed.extend([
        FixedSetting::of_cluster("`cluster-cidr`", pods),
        FixedSetting::of_cluster("`service-cidr`", services),
    ]);
    // A null takes ours out, so here it differs from silence.
    fixed.extend(
        SHARED_FLAGS.map(|flag| {
            FixedSetting::of_cluster(format!("`{flag}`"), Vec::from_iter(options.last_word(flag)))
        }),
    );
    fixed.extend(
        ETCD_FLAGS.map(|flag| {
            FixedSetting::of_node(format!("etcd's `{flag}`"), options.argument("etcd-arg", flag))
        }),
    );
    fixed.extend(API_FLAGS.map(|flag| {
        FixedSetting::of_cluster(
            format!("the API server's `{flag}`"),
            options.argument("kube-apiserver-arg", flag),
        )
    }));
    fixed
}
