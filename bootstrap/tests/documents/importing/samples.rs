//! Whole inventories: ours, and from outside the playbooks' own samples and a user's.

use super::{Imported, assert_yaml, import};
use nodeseed_core::spec::yaml;
use std::path::Path;

const OURS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/documents/samples");
const OUTSIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/samples/inventories");

/// Checks that each variable at `pointer` in the file is accounted for, in the report and in `cluster.yaml`.
fn sample(folder: &str, inventory: &str, file: &str, pointer: &str) -> Imported {
    let imported = import(&[], &format!("{folder}/{inventory}"));
    let variables = yaml::read(&std::fs::read(Path::new(folder).join(file)).unwrap()).unwrap();
    for name in variables.pointer(pointer).unwrap().as_object().unwrap().keys() {
        assert!(imported.report["carried"][name].is_array() || !imported.reasons(name).is_empty(), "{name}");
        assert!(imported.text.split([' ', ',', ':', '\n']).any(|word| word == name), "{name}");
    }
    assert!(!imported.text.contains("PLACEHOLDER"));
    assert_eq!(imported.report["seedIsPlaceholder"], true);
    imported
}

#[test]
fn an_inventory_in_one_file() {
    let Imported { spec, report, .. } = sample(OURS, "inventory.yml", "inventory.yml", "/k3s_cluster/vars");
    assert_eq!([&spec["version"], &spec["endpoint"]], ["v1.33.4+k3s1", "198.51.100.21:6443"]);
    assert_yaml(&spec["k3s"], "{token: {file: secrets/k3s-token}, config: {disable: [traefik]}}");
    assert_yaml(&spec["tlsSans"], "[api.example.net]");
    assert_yaml(&report["pools"], "{server: [198.51.100.21], agent: [198.51.100.31, 198.51.100.32]}");
    assert!(report["notes"].to_string().contains("single point of failure"));
}

#[test]
fn an_inventory_in_a_folder() {
    for inventory in ["inventory", "inventory/hosts.ini"] {
        let Imported { spec, .. } = sample(OURS, inventory, "inventory/group_vars/all.yml", "");
        assert_yaml(&spec["addons"]["kubeVip"], "{address: 198.51.100.10, version: v1.2.2}");
        assert_yaml(&spec["addons"]["metallb"]["addresses"], "[198.51.100.80-198.51.100.90]");
        assert_yaml(&spec["k3s"]["config"], "disable: [servicelb]");
        assert_eq!([&spec["pools"]["server"]["count"], &spec["pools"]["agent"]["count"]], [3, 1]);
    }
}

#[test]
#[ignore = "needs outside files"]
fn outside_sample_of_k3s_io() {
    let file = "k3s-ansible-sample.yml";
    let Imported { spec, report, .. } = sample(OUTSIDE, file, file, "/k3s_cluster/vars");
    assert_eq!([&spec["version"], &spec["endpoint"]], ["v1.31.12+k3s1", "192.0.2.11:6443"]);
    assert_yaml(&spec["k3s"], "token: {file: secrets/k3s-token}");
    assert_yaml(&report["pools"], "{server: [192.0.2.11], agent: [192.0.2.12, 192.0.2.13]}");
    assert!(report["notes"].to_string().contains("single point of failure"));
}

#[test]
#[ignore = "needs outside files"]
fn outside_sample_of_techno_tim() {
    for inventory in ["techno-tim-sample", "techno-tim-sample/hosts.ini"] {
        let imported = sample(OUTSIDE, inventory, "techno-tim-sample/group_vars/all.yml", "");
        assert_yaml(&imported.spec["addons"], "kubeVip: {address: 192.168.30.222, version: v1.2.2}");
        assert!(imported.report["notes"].to_string().contains("too old for Kubernetes 1.36"));
        assert!(imported.report["notes"].to_string().contains("-e metal_lb_speaker_tag_version=VERSION"));
        assert_yaml(&imported.spec["k3s"]["config"], "disable: [servicelb, traefik]");
        assert_yaml(
            &imported.spec["pools"],
            "agent: {role: agent, count: 2}\nserver: {role: server, count: 3, kubeconfig: {users: [ansibleuser]}, \
             taints: ['node-role.kubernetes.io/master=true:NoSchedule']}",
        );
        assert!(imported.spec["registries"].is_null() && imported.spec["podCidrs"].is_null());
    }
}

#[test]
#[ignore = "needs outside files"]
fn outside_users_inventory() {
    let file = "user-three-servers.yml";
    let Imported { spec, dir, .. } = sample(OUTSIDE, file, file, "/k3s_cluster/vars");
    assert_eq!(spec["name"], "k3s");
    assert_yaml(&spec["tlsSans"], "[192.168.0.10, 192.168.0.11, 192.168.0.13, 192.168.0.14]");
    assert_yaml(&spec["k3s"], "config: {disable: [servicelb, local-storage]}");
    for pool in ["server", "agent"] {
        assert_eq!(
            spec["pools"][pool]["k3s"]["config"]["kubelet-arg"][1],
            "eviction-soft=memory.available<512Mi"
        );
    }
    assert!(!dir.path().join("demo/secrets").exists());
}
