//! Every variable of the two playbooks that has a counterpart.

use super::{assert_yaml, command, import_small, run, scratch, small_with};
use std::collections::BTreeSet;

const K3S_IO: &str = r#"
api_endpoint: "fd00::10"
api_port: 8443
token: a-long-token
server_group: server
agent_group: agent
ansible_user: pi
user_kubectl: true
cluster_context: Home_Lab
manage_firewall: false
use_external_database: false
k3s_server_location: /srv/k3s
airgap_dir: /srv/airgap
extra_manifests: [files/metallb.yaml]
extra_service_envs: ['GOGC="50"']
extra_install_envs: {INSTALL_K3S_SKIP_SELINUX_RPM: true, CONTAINERD_LOG_LEVEL: debug}
registries_config_yaml: |
  mirrors: {docker.io: {endpoint: [mirror.lan], rewrite: {"^a/(.*)": "b/$1"}}, "*": }
  configs: {"mirror.lan:5000": {tls: {insecure_skip_verify: yes, ca_file: /etc/ca.pem}}}
server_config_yaml: |
  cluster-cidr: 10.43.0.1/16
  service-cidr: 10.44.0.0/16
  write-kubeconfig-mode: 0644
  cluster-domain: early
  disable: traefik
extra_server_args: >-
  --cluster-domain late --disable=servicelb,metrics-server --secrets-encryption --https-listen-port 7443
  --flannel-backend wireguard-native --cluster-init --kubelet-arg --max-pods=200 --disable-agent
agent_config_yaml: "node-label: [a.io/b=c]"
extra_agent_args: --disable traefik --node-taint gpu=yes:NoSchedule --node-label nodeseed/x=y
"#;

const CALICO_AND_METALLB: &str = "
apiserver_endpoint: 10.0.0.10
k3s_token: a-long-token
group_name_master: server
disable_swap: false
proxy_env: {HTTP_PROXY: 'http://proxy.lan:3128'}
custom_registries: true
custom_registries_yaml: 'mirrors: {a.io: {endpoint: [https://b.io]}}'
extra_server_args: --flannel-backend=none --disable-network-policy --cluster-cidr={{ cluster_cidr }}
cluster_cidr: 10.60.0.0/16
calico_iface: eth0
calico_tag: v3.32.1
calico_ebpf: true
calico_encapsulation: IPIP
calico_blockSize: '24'
calico_natOutgoing: Disabled
calico_nodeSelector: all()
kube_vip_endpoint: 10.0.0.11
kube_vip_tag_version: v1.2.2
kube_vip_iface: eth1
kube_vip_arp: true
metal_lb_ip_range: [10.0.1.0/28, 10.0.2.1-10.0.2.9]
metal_lb_type: frr
metal_lb_controller_tag_version: v0.16.0
metal_lb_speaker_tag_version: v0.16.0
metal_lb_mode: bgp
metal_lb_bgp_my_asn: '64513'
metal_lb_bgp_peer_asn: '64512'
metal_lb_bgp_peer_address: 10.0.0.1
";

const CILIUM: &str = "
apiserver_endpoint: 10.0.0.10
cilium_iface: eth0
cilium_tag: v1.19.6
cilium_mode: native
cilium_hubble: false
cilium_envoy: false
kube_proxy_replacement: true
enable_bpf_masquerade: false
bpf_lb_algorithm: random
bpf_lb_mode: dsr
cilium_bgp: true
cilium_bgp_my_asn: 1
cilium_bgp_peer_asn: 2
cilium_bgp_peer_address: 10.0.0.1
cilium_bgp_neighbors: []
cilium_bgp_lb_cidr: 10.0.3.0/24
cilium_exportPodCIDR: false
kube_vip_bgp: true
kube_vip_bgp_as: 3
kube_vip_bgp_peers: [{peer_address: 10.0.0.2, peer_asn: '4'}]
";

const KUBE_VIP_ALONE: &str = "
apiserver_endpoint: 10.0.0.10
kube_vip_bgp: true
kube_vip_bgp_peeraddress: 10.0.0.1
kube_vip_bgp_peeras: 5
kube_vip_lb_ip_range: 10.0.0.80-10.0.0.90
kube_vip_cloud_provider_tag_version: v0.0.12
";

const DEFAULTS: &str =
    "apiserver_endpoint: s1\ncilium_iface: auto\ncilium_mode: routed\nmetal_lb_interfaces: [eth2]";

#[test]
fn the_variables_of_k3s_io() {
    let imported = import_small(K3S_IO);
    let spec = &imported.spec;
    assert_eq!([&spec["name"], &spec["endpoint"]], ["home-lab", "[fd00::10]:8443"]);
    assert_eq!([&spec["podCidrs"][0], &spec["serviceCidrs"][0]], ["10.43.0.0/16", "10.44.0.0/16"]);
    assert_eq!(spec["apiPort"], 7443);
    assert_yaml(&spec["cni"], "flannel: {backend: wireguard}");
    assert_yaml(&spec["artifacts"], "directory: /srv/airgap");
    assert_eq!(spec["addons"]["custom"][0]["name"], "metallb-2");
    assert_yaml(
        &spec["registries"],
        "mirrors: {docker.io: {endpoints: ['https://mirror.lan'], rewrite: {'^a/(.*)': b/$1}}, '*': {}}\n\
         configs: {'mirror.lan:5000': {insecureSkipVerify: true, caFile: /etc/ca.pem}}",
    );
    assert_yaml(
        &spec["k3s"]["config"],
        "{cluster-domain: late, disable: [traefik, servicelb, metrics-server], secrets-encryption: true, \
         write-kubeconfig-mode: '0644'}",
    );
    assert_yaml(
        &spec["pools"]["server"]["k3s"],
        "config: {kubelet-arg: [--max-pods=200], data-dir: /srv/k3s}",
    );
    assert_yaml(&spec["pools"]["server"]["kubeconfig"]["users"], "[pi]");
    assert_yaml(
        &spec["pools"]["agent"],
        "{role: agent, count: 1, env: {GOGC: '50', CONTAINERD_LOG_LEVEL: debug}, labels: {a.io/b: c}, \
         taints: ['gpu=yes:NoSchedule'], host: {swap: keep, firewall: ignore}, k3s: {config: {data-dir: /srv/k3s}}}",
    );
    let reasons = ["extra_agent_args", "extra_server_args", "extra_install_envs"]
        .map(|it| imported.reasons(it))
        .concat();
    for part in
        ["--disable \"not a flag of a k3s agent", "is reserved", "--disable-agent", "INSTALL_K3S_SKIP"]
    {
        assert!(reasons.contains(part), "{reasons}");
    }
}

#[test]
fn calico_and_metallb() {
    let imported = import_small(CALICO_AND_METALLB);
    assert_yaml(
        &imported.spec["cni"],
        "calico: {version: v3.32.1, ebpf: true, encapsulation: IPIP, blockSize: 24, natOutgoing: false}",
    );
    assert_eq!(imported.report["needsAdoption"], false);
    assert_yaml(&imported.spec["podCidrs"], "[10.60.0.0/16]");
    assert_yaml(&imported.spec["registries"], "mirrors: {a.io: {endpoints: ['https://b.io']}}");
    assert_yaml(
        &imported.spec["addons"],
        "kubeVip: {address: 10.0.0.11, version: v1.2.2, interface: eth1}\n\
         metallb: {addresses: [10.0.1.0/28, 10.0.2.1-10.0.2.9], backend: frr, version: v0.16.0, \
         bgp: {asn: 64513, peers: [{address: 10.0.0.1, asn: 64512}]}}",
    );
}

#[test]
fn an_addon_whose_version_we_cannot_install_is_left_as_it_runs() {
    // Too old, and with no known checksum.
    for version in ["v3.28.0", "v3.31.0"] {
        let imported = import_small(&CALICO_AND_METALLB.replace("v3.32.1", version));
        assert_eq!([&imported.spec["cni"], &imported.spec["podCidrs"][0]], ["none", "10.60.0.0/16"]);
        assert!(imported.reasons("calico_ebpf").contains("keeps the version that runs"));
        assert!(imported.report["notes"].to_string().contains("-e calico_tag=VERSION"));
        assert_eq!(imported.report["needsAdoption"], true);
    }
    for (from, to, left, kept) in [
        ("v1.2.2", "v0.8.2", "kubeVip", "metallb"),
        ("v0.16.0", "v0.14.8", "metallb", "kubeVip"),
        ("speaker_tag_version: v0.16.0", "speaker_tag_version: v0.16.1", "metallb", "kubeVip"),
    ] {
        let spec = import_small(&CALICO_AND_METALLB.replace(from, to)).spec;
        assert!(spec["addons"][left].is_null() && spec["addons"][kept].is_object(), "{spec}");
    }
    let spec = import_small(&CILIUM.replace("v1.19.6", "v1.15.0")).spec;
    assert!(spec["cni"] == "none" && spec["addons"]["metallb"].is_null(), "{spec}");
}

#[test]
fn with_a_database_carried_over_the_advice_leads_to_adopting() {
    let advice = |variables| {
        let dir = scratch(&[("hosts.yml", &small_with(variables))]);
        run(&mut command(&dir, "import hosts.yml demo"), 0).0.split_once("\nMade demo").unwrap().1.to_owned()
    };
    let steps = advice("extra_server_args: --datastore-endpoint=postgres://db/k3s");
    let order = ["nodeseed open demo", "nodeseed node adopt", "boot new machines", "nodeseed up demo"];
    assert!(order.map(|words| steps.find(words).expect(words)).is_sorted(), "{steps}");
    assert!(!steps.contains("Boot each machine") && !advice("").contains("adopt"));
}

#[test]
fn cilium_or_kube_vip_takes_the_place_of_metallb() {
    let spec = import_small(CILIUM).spec;
    assert_yaml(
        &spec["cni"]["cilium"],
        "{version: v1.19.6, routing: native, hubble: false, kubeProxyReplacement: true, exportPodCidr: false, \
         loadBalancer: {algorithm: random, mode: dsr}, addresses: [10.0.3.0/24], \
         bgp: {asn: 1, peers: [{address: 10.0.0.1, asn: 2}]}, \
         values: {devices: eth0, envoy: {enabled: false}, bpf: {masquerade: false}}}",
    );
    assert_yaml(
        &spec["addons"],
        "kubeVip: {address: 10.0.0.10, bgp: {asn: 3, peers: [{address: 10.0.0.2, asn: 4}]}}",
    );
    assert_yaml(
        &import_small(KUBE_VIP_ALONE).spec["addons"],
        "kubeVip: {address: 10.0.0.10, bgp: {asn: 64513, peers: [{address: 10.0.0.1, asn: 5}]}, \
         cloudProvider: {addresses: [10.0.0.80-10.0.0.90], version: v0.0.12}}",
    );
}

#[test]
fn the_playbooks_defaults_count_and_a_servers_address_does_not_float() {
    let imported = import_small(DEFAULTS);
    assert_yaml(
        &imported.spec["addons"],
        "metallb: {addresses: [192.168.30.80-192.168.30.90], backend: native, interfaces: [eth2]}",
    );
    assert_yaml(&imported.spec["podCidrs"], "[10.52.0.0/16]");
    assert_yaml(&imported.spec["cni"]["cilium"]["loadBalancer"], "algorithm: maglev");
    assert!(imported.reasons("bpf_lb_mode").contains("does not work over VXLAN"));
}

#[test]
fn the_manuals_table_names_the_variables_that_carry_over() {
    let manual = include_str!("../../../../docs/moving.md");
    let table = manual.split("\n## ").find(|section| section.starts_with("Variables")).unwrap();
    let cells = table.lines().filter_map(|line| line.split('|').nth(1));
    let named: BTreeSet<String> =
        cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(Into::into).collect();
    let inventories = [K3S_IO, CALICO_AND_METALLB, CILIUM, KUBE_VIP_ALONE, DEFAULTS, "master_ip: 10.0.0.1"];
    let carried = inventories.map(|variables| import_small(variables).report["carried"].clone());
    let carried: BTreeSet<String> =
        carried.iter().flat_map(|it| it.as_object().unwrap().keys().cloned()).collect();
    assert_eq!(Vec::from_iter(named.symmetric_difference(&carried)), Vec::<&String>::new());
}
