//! Files as people type and save them.

use crate::{CLUSTER, SMALL, cluster, seeded, small};
use nodeseed_core::spec::labels::kubelet_may_set;
use nodeseed_core::spec::{Mode, Role, Secret};
use proptest::prelude::*;
use serde_json::{Value, json};

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = cluster(CLUSTER, &[]).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{CLUSTER}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(cluster(utf16, &[]).unwrap(), clean);
    for text in [
        format!("\u{feff}{CLUSTER}"),
        format!("\u{feff}---\n{CLUSTER}---\n"),
        CLUSTER.replace('\n', "\r\n"),
        CLUSTER.replace("tlsSans", "TLSSans").replace("distribution: k3s", "Distribution: K3S"),
        CLUSTER.replace("false", "No").replace("count: 3", "count: \"3\"").replace("\"0644\"", "0644"),
    ] {
        assert_eq!(cluster(&text, &[]).unwrap(), clean, "{text}");
    }
}

#[test]
fn unquoted_text_stays_as_typed() {
    let pools = "pools:\n  server:\n    labels: {a: 1.30, b: yes, c: 007, 1e3: }\n    env: {A: 0644}\n    \
                 files: [{path: /a, content: off, mode: 644}]\n";
    let spec = cluster(format!("{SMALL}{pools}").replace("v1.34.3+k3s1", "1.30"), &[]).unwrap();
    let pool = &spec.pools["server"];
    assert_eq!(spec.version.to_string(), "v1.30");
    assert_eq!(json!(pool.labels), json!({"a": "1.30", "b": "yes", "c": "007", "1e3": ""}));
    assert_eq!((pool.env["A"].expose(), pool.files[0].content.expose()), ("0644", "off"));
    assert_eq!(pool.files[0].mode, Some(Mode(0o644)));
}

#[test]
fn pass_through_gets_a_type_only_where_nothing_is_lost() {
    let spec = small(
        "k3s: {config: {disable: [0644, 1.30, 1e3, 1.0, 0x1f, 12, -3, 1.5, True, '7', !!str 8, 'no'], debug: ~}}",
    );
    let expected = json!(["0644", "1.30", "1e3", "1.0", "0x1f", 12, -3, 1.5, true, "7", "8", "no"]);
    assert_eq!(Value::from(spec.unwrap().k3s.config), json!({"disable": expected, "debug": null}));
}

#[test]
fn chained_merge_keys_apply_and_own_keys_win() {
    let spec = small(
        "pools:\n  server: &a {count: 1, kubectl: k}\n  b: &b {count: 2, <<: *a}\n  c: {<<: [*b, *a]}\n",
    );
    let pool = &spec.unwrap().pools["c"];
    assert_eq!((pool.count, pool.kubectl.as_deref()), (Some(2), Some("k")));
}

#[test]
fn taints_left_out_empty_and_listed_are_three_requests() {
    let spec = small("pools: {server: , none: {taints: []}, some: {taints: ['a:noschedule']}}").unwrap();
    let taints = ["server", "none", "some"].map(|pool| json!(spec.pools[pool].taints));
    assert_eq!(taints, [json!(null), json!([]), json!(["a:NoSchedule"])]);
}

#[test]
fn set_reaches_any_place() {
    let sets = [
        "POOLS.agent.count=4",
        "pools.agent.labels[\"example.com/rack\"]=007",
        "pools.agent.name={mac}",
        "pools.server.taints=[]",
        "tlsSans[2]=b.example.net",
        "endpoint=[fd00::1]:443",
        "datastore=",
        "k3s.token={exec: pass show 'my token'}",
    ];
    let spec = cluster(CLUSTER, &sets).unwrap();
    let agent = &spec.pools["agent"];
    assert_eq!((agent.count, agent.name.as_deref()), (Some(4), Some("{mac}")));
    assert_eq!(agent.labels["example.com/rack"], "007");
    assert_eq!(spec.pools["server"].taints, Some(vec![]));
    assert_eq!(spec.tls_sans[2], "b.example.net");
    assert_eq!((spec.endpoint.unwrap().host.as_str(), spec.datastore), ("fd00::1", None));
    assert_eq!(spec.k3s.token, Some(Secret::Exec { exec: crate::owned(&["pass", "show", "my token"]) }));
}

#[test]
fn roles_follow_the_pools() {
    let roles = |more| ["server", "agent", "gpu"].map(|pool| small(more).unwrap().role_of(pool));
    assert_eq!(roles(""), [Some(Role::Server), Some(Role::Agent), None]);
    assert_eq!(roles("pools: {server: {}, gpu: {}}"), [Some(Role::Server), None, Some(Role::Agent)]);
}

#[test]
fn a_machine_is_laid_over_its_pool() {
    let pool = |value| serde_json::from_value::<nodeseed_core::spec::Pool>(value).unwrap();
    let base = pool(json!({
        "name": "a", "kubectl": "k", "labels": {"a": "1", "b": "1"}, "taints": ["a:NoSchedule"],
        "kubeconfig": {"users": ["root"]}, "hooks": {"joined": ["one"]},
        "files": [{"path": "/a", "content": "old"}, {"path": "/b", "content": "kept"}],
        "kubeadm": {"kubelet": {"x": {"kept": 1, "gone": 1}}},
    }));
    let over = pool(json!({
        "name": "b", "labels": {"b": "2"}, "taints": [], "kubeconfig": {"users": ["pi", "root"]},
        "hooks": {"joined": ["two"]}, "files": [{"path": "/a", "content": "new"}],
        "kubeadm": {"kubelet": {"x": {"gone": null}}},
    }));
    let expected = pool(json!({
        "name": "b", "kubectl": "k", "labels": {"a": "1", "b": "2"}, "taints": [],
        "kubeconfig": {"users": ["root", "pi"]}, "hooks": {"joined": ["one", "two"]},
        "files": [{"path": "/b", "content": "kept"}, {"path": "/a", "content": "new"}],
        "kubeadm": {"kubelet": {"x": {"kept": 1, "gone": null}}},
    }));
    assert_eq!(base.overlaid(&over), expected);
}

#[test]
fn a_kubelet_keeps_out_of_the_domains_of_kubernetes() {
    for key in ["disk", "notkubernetes.io/a", "topology.kubernetes.io/zone", "a.node.kubernetes.io/b"] {
        assert!(kubelet_may_set(key), "{key}");
    }
    for key in ["node-role.kubernetes.io/worker", "kubernetes.io/role", "a.k8s.io/b", "xnode.kubernetes.io/a"]
    {
        assert!(!kubelet_may_set(key), "{key}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_slip_is_read_or_placed(at in 0..CLUSTER.len(), cut in 0..6usize, typed in "[\\[\\]{}:,&*!|>'\"#~\t\n a0é-]{0,4}") {
        let text = format!("{}{typed}{}", &CLUSTER[..at], &CLUSTER[(at + cut).min(CLUSTER.len())..]);
        for mistake in cluster(&text, &[]).err().unwrap_or_default() {
            prop_assert!(mistake.line.is_some() && mistake.file == "cluster.yaml", "{mistake}");
        }
    }
}
