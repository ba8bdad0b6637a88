//! The playbooks' own sample inventories, and a user's.

use super::{Imported, assert_yaml, import};
use nodeseed_core::spec::yaml;
use std::path::Path;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/samples/inventories");

/// Checks that each variable at `pointer` in the file is accounted for, in the report and in `cluster.yaml`.
fn sample(inventory: &str, file: &str, pointer: &str) -> Option<Imported> {
    let Ok(bytes) = std::fs::read(Path::new(SAMPLES).join(file)) else {
        eprintln!("SKIPPED: there is no {SAMPLES}/{file}");
        return None;
    };
    let imported = import(&[], &format!("{SAMPLES}/{inventory}"));
    let variables = yaml::read(&bytes).unwrap();
    for name in variables.pointer(pointer).unwrap().as_object().unwrap().keys() {
        assert!(imported.report["carried"][name].is_array() || !imported.reasons(name).is_empty(), "{name}");
        assert!(imported.text.split([' ', ',', ':', '\n']).any(|word| word == name), "{name}");
    }
    assert!(!imported.text.contains("PLACEHOLDER"));
    assert_eq!(imported.report["seedIsPlaceholder"], true);
    Some(imported)
}

#[test]
fn the_sample_of_k3s_io() {
    let file = "k3s-ansible-sample.yml";
    let Some(Imported { spec, report, .. }) = sample(file, file, "/k3s_cluster/vars") else { return };
    assert_eq!([&spec["version"], &spec["endpoint"]], ["v1.31.12+k3s1", "192.0.2.11:6443"]);
    assert_yaml(&spec["k3s"], "token: {file: secrets/k3s-token}");
    assert_yaml(&report["pools"], "{server: [192.0.2.11], agent: [192.0.2.12, 192.0.2.13]}");
    assert!(report["notes"].to_string().contains("single point of failure"));
}

#[test]
fn the_sample_of_techno_tim() {
    for inventory in ["techno-tim-sample", "techno-tim-sample/hosts.ini"] {
        let Some(imported) = sample(inventory, "techno-tim-sample/group_vars/all.yml", "") else { return };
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
fn a_users_inventory() {
    let file = "user-three-servers.yml";
    let Some(Imported { spec, dir, .. }) = sample(file, file, "/k3s_cluster/vars") else { return };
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
