//! Where a kubeadm node keeps its data, and the settings that a founded cluster keeps.

use super::config::{self, argument};
use super::{PKI, install, settings};
use crate::distro::encryption::PROVIDER_FLAG;
use crate::distro::{DataLayout, FixedSetting, LocalDatastore, LocalNode, Runtime, Setup};
use serde_json::{Value, json};
use std::path::PathBuf;

const ETCD_FLAGS: [&str; 6] =
    ["wal-dir", "name", "initial-cluster", "initial-cluster-state", "force-new-cluster", "config-file"];
const API_FLAGS: [&str; 4] = ["etcd-servers", "etcd-prefix", "service-cluster-ip-range", PROVIDER_FLAG];

fn local_etcd(setup: &Setup) -> Value {
    json!(settings(setup).cluster)["etcd"]["local"].clone()
}

/// The folder that etcd's pod mounts.
pub(crate) fn etcd_volume(setup: &Setup) -> PathBuf {
    local_etcd(setup)["dataDir"].as_str().unwrap_or("/var/lib/etcd").into()
}

pub(crate) fn etcd_data(setup: &Setup) -> PathBuf {
    argument(&local_etcd(setup), "data-dir").map_or_else(|| etcd_volume(setup), PathBuf::from)
}

pub(crate) fn has_etcd(setup: &Setup) -> bool {
    let is_external = json!(settings(setup).cluster)["etcd"]["external"].is_object();
    setup.is_server() && setup.spec.datastore.is_none() && !is_external
}

pub(crate) fn layout(setup: &Setup) -> DataLayout {
    let runtime = if install::uses_containerd(setup) {
        Some(Runtime {
            service: "containerd",
            folder: setup
                .pool
                .containerd
                .get("root")
                .and_then(Value::as_str)
                .unwrap_or("/var/lib/containerd")
                .into(),
        })
    } else {
        let is_crio = config::cri_socket(setup).contains("crio");
        is_crio.then(|| Runtime { service: "crio", folder: "/var/lib/containers".into() })
    };
    let datastore = has_etcd(setup).then(|| {
        let folder = etcd_data(setup).join("member");
        let log = argument(&local_etcd(setup), "wal-dir").map_or_else(|| folder.join("wal"), PathBuf::from);
        LocalDatastore {
            folder,
            contents: vec![log],
            keys: vec![PKI.into()],
            startup_file: Some(format!("{PKI}/etcd/peer.crt").into()),
        }
    });
    let etcd = datastore.iter().flat_map(|it| it.contents.iter().chain([&it.folder]).cloned());
    DataLayout { folders: etcd.chain(["/var/lib/kubelet".into()]).collect(), runtime, datastore }
}

pub(crate) fn fixed_settings(node: &LocalNode) -> Vec<FixedSetting> {
    let root = config::kubelet_arguments(node).into_iter().rfind(|(name, _)| name == "root-dir");
    let mut fixed = vec![
        FixedSetting::of_node("the kubelet's `root-dir`", root),
        FixedSetting::of_node("the kubelet's `clusterDomain`", settings(node).kubelet.get("clusterDomain")),
    ];
    if !node.is_server() {
        return fixed;
    }
    let cluster = config::cluster_in_force(node);
    let network =
        |key: &str| FixedSetting::of_cluster(format!("`networking.{key}`"), &cluster["networking"][key]);
    fixed.extend(["podSubnet", "serviceSubnet"].map(network));
    let domain = cluster["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local");
    fixed.extend([
        FixedSetting::of_cluster("`networking.dnsDomain`", domain),
        // A joining server takes the cluster's configuration, not its pool's.
        FixedSetting::of_cluster("`etcd.local.dataDir`", etcd_data(node).components().collect::<PathBuf>()),
        FixedSetting::of_cluster("`etcd.external`", &cluster["etcd"]["external"]),
        FixedSetting::of_cluster(
            "the controller manager's `cluster-cidr`",
            argument(&cluster["controllerManager"], "cluster-cidr"),
        ),
    ]);
    let top = |key: &str| FixedSetting::of_cluster(format!("`{key}`"), &cluster[key]);
    fixed.extend(["certificatesDir", "controlPlaneEndpoint", "clusterName"].map(top));
    let flag = |program: &str, of: &Value, name: &str| {
        FixedSetting::of_cluster(format!("{program} `{name}`"), argument(of, name))
    };
    fixed.extend(ETCD_FLAGS.map(|name| flag("etcd's", &cluster["etcd"]["local"], name)));
    fixed.extend(API_FLAGS.map(|name| flag("the API server's", &cluster["apiServer"], name)));
    // etcd reads each of its flags from the environment too.
    let variables = cluster["etcd"]["local"]["extraEnvs"].as_array().into_iter().flatten();
    let is_fixed = |variable: &&Value| {
        let name = variable["name"].as_str().unwrap_or_default().to_lowercase().replace('_', "-");
        name.strip_prefix("etcd-").is_some_and(|name| ETCD_FLAGS.contains(&name))
    };
    fixed
        .push(FixedSetting::of_cluster("`etcd.local.extraEnvs`", Vec::from_iter(variables.filter(is_fixed))));
    fixed
}
