//! What kubeadm's driver makes of unlike hosts.

use super::Kubeadm;
use crate::distro::traits::{Install, Settings};
use crate::distro::{Installed, LocalNode, Setup};
use crate::host::Host;
use nodeseed_core::model::facts::{Arch, Facts};
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::spec::yaml;
use serde_json::{Value, json};

const CONFIG: &str = "/etc/containerd/config.toml";
const CRI: &str = "io.containerd.grpc.v1.cri";
const DEBIANS: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true"#;

fn node(settings: Value, facts: Facts) -> LocalNode {
    let mut spec =
        json!({"name": "c", "distribution": "kubeadm", "version": "v1.34.3", "pools": {"server": {}}});
    yaml::merge(&mut spec, &settings);
    let version = spec["version"].as_str().unwrap().parse().unwrap();
    LocalNode::new(
        Setup::of_pool(&serde_json::from_value(spec).unwrap(), "server"),
        facts,
        "id".into(),
        version,
        None,
    )
    .unwrap()
}

fn written(node: &LocalNode, present: &[(&str, &str)], wanted: &str) -> Option<String> {
    let files = present.iter().map(|&(path, text)| (path.into(), text.into())).collect();
    let steps = Kubeadm.install_steps(node, &Installed { files, ..Installed::default() }).unwrap();
    steps.into_iter().find_map(|step| match step {
        Step::File { path, body: Content::Public(text) | Content::Private(text), .. } if path == *wanted => {
            Some(text)
        }
        _ => None,
    })
}

fn config(settings: Value, present: &[(&str, &str)]) -> Value {
    let facts = Facts { selinux_enforcing: true, ..Facts::example() };
    toml::from_str(&written(&node(settings, facts), present, CONFIG).unwrap()).unwrap()
}

#[test]
fn containerds_layers_all_take_effect() {
    let file = json!({"path": CONFIG, "content": "oom_score = -1\nroot = '/mine'"});
    let pool = json!({"files": [file], "containerd": {"oom_score": -2}});
    let present = [
        (CONFIG, &*format!("state = '/of-image'\n{DEBIANS}")),
        ("/etc/containerd/conf.d/a.toml", "temp = '/drop-in'"),
    ];
    let config = config(json!({"pools": {"server": pool}}), &present);
    let found = json!([config["state"], config["root"], config["temp"], config["oom_score"]]);
    assert_eq!(found, json!(["/of-image", "/mine", "/drop-in", -2]));
    assert!(config["plugins"][CRI]["enable_selinux"].is_null());
}

#[test]
fn debians_containerd_gets_the_usual_plugin_folder_and_flatcars_our_file() {
    assert_eq!(config(json!({}), &[(CONFIG, DEBIANS)])["plugins"][CRI]["cni"]["bin_dir"], "/opt/cni/bin");
    let (node, drop_in) = (
        node(json!({}), Facts::example()),
        "/etc/systemd/system/containerd.service.d/10-nodeseed-config.conf",
    );
    assert!(
        written(&node, &[("/usr/share/containerd/config.toml", "")], drop_in)
            .unwrap()
            .contains("CONTAINERD_CONFIG=")
    );
    assert_eq!(written(&node, &[], drop_in), None);
}

#[test]
fn registries_are_written_as_containerd_looks_for_them() {
    let settings = json!({"registries": {
        "mirrors": {"quay.io": {"endpoints": ["https://harbor/v2/quay"]}},
        "configs": {"docker.io": {"username": "me", "password": "hunter22"}},
    }});
    assert_eq!(
        config(settings.clone(), &[])["plugins"][CRI]["registry"]["configs"]["registry-1.docker.io"]["auth"]
            ["username"],
        "me"
    );
    let node = node(settings, Facts::example());
    let hosts = |name| {
        toml::from_str::<Value>(
            &written(&node, &[], &format!("/etc/containerd/certs.d/{name}/hosts.toml")).unwrap(),
        )
        .unwrap()
    };
    assert_eq!(hosts("quay.io")["host"]["https://harbor/v2/quay"]["override_path"], true);
    assert!(hosts("docker.io")["host"].is_object());
}

#[test]
fn each_release_and_processor_has_its_own_needs() {
    for (version, needs_iptables) in [("v1.32.1", true), ("v1.33.1", false)] {
        let needs = crate::node::pool::needs(&node(json!({"version": version}), Facts::example()));
        assert_eq!(needs.programs.iter().any(|name| name == "iptables"), needs_iptables, "{version}");
    }
    let arm = node(json!({}), Facts { arch: Arch::Arm, ..Facts::example() });
    assert!(Kubeadm.install_steps(&arm, &Installed::default()).unwrap_err().to_string().contains("armhf"));
}

#[test]
fn each_host_chooses_the_resolver_for_its_pods() {
    const UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";
    for (usual, upstream, chosen, is_broken) in [
        ("nameserver 10.0.0.1", None, "/etc/resolv.conf", false),
        ("nameserver 127.0.0.53", Some("nameserver 10.0.0.1"), UPSTREAM, false),
        ("nameserver 127.0.0.1\nnameserver 10.0.0.1", None, "/etc/nodeseed/resolv.conf", false),
        ("nameserver ::1", None, "/etc/resolv.conf", true),
    ] {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path());
        host.write("/etc/resolv.conf", 0o644, usual).unwrap();
        upstream.inspect(|text| host.write(UPSTREAM, 0o644, text).unwrap());
        let node = node(json!({}), Facts { pod_resolver: host.pod_resolver(), ..Facts::example() });
        assert_eq!(Kubeadm.pod_resolver(&node).unwrap(), *chosen);
        assert_eq!(host.passing_problem(&crate::node::pool::needs(&node)).is_some(), is_broken, "{usual}");
    }
}

#[test]
fn certificates_have_elliptic_keys_unless_the_settings_or_the_release_stand_against_it() {
    let suites = |list: &str| json!({"kubeadm": {"cluster": {"etcd": {"local": {"extraArgs": {"cipher-suites": list}}}}}});
    for (settings, expected) in [
        (json!({}), json!("ECDSA-P256")),
        (
            suites("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
            json!("ECDSA-P256"),
        ),
        (suites("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"), Value::Null),
        (json!({"kubeadm": {"cluster": {"encryptionAlgorithm": "RSA-4096"}}}), json!("RSA-4096")),
        (json!({"version": "v1.30.0"}), Value::Null),
    ] {
        let cluster = super::config::cluster_in_force(&node(settings.clone(), Facts::example()));
        assert_eq!(cluster["encryptionAlgorithm"], expected, "{settings}");
    }
}
