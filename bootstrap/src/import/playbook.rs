//! What the two playbooks assume, and why some of their variables have no counterpart.

use super::inventory::{Inventory, Variable, Variables};
use super::values;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Playbook {
    K3sIo,
    TechnoTim,
}

const K3S_IO_DEFAULTS: &str = "api_port=6443 user_kubectl=true manage_firewall=true disable_swap=false \
    k3s_server_location=/var/lib/rancher/k3s cluster_context=k3s-ansible server_group=server agent_group=agent";

const TECHNO_TIM_DEFAULTS: &str = "group_name_master=master disable_swap=true cluster_cidr=10.52.0.0/16 \
    kube_vip_arp=true kube_vip_bgp=false kube_vip_bgp_as=64513 kube_vip_bgp_peeras=64512 \
    kube_vip_bgp_peeraddress=192.168.30.1 metal_lb_type=native metal_lb_mode=layer2 \
    metal_lb_ip_range=192.168.30.80-192.168.30.90 calico_ebpf=false cilium_mode=native cilium_hubble=true \
    cilium_envoy=true cilium_bgp=false cilium_exportPodCIDR=true cilium_bgp_my_asn=64513 \
    cilium_bgp_peer_asn=64512 cilium_bgp_lb_cidr=192.168.31.0/24 kube_proxy_replacement=true \
    enable_bpf_masquerade=true bpf_lb_algorithm=maglev bpf_lb_mode=hybrid";

/// By how a name starts; the first that fits counts.
const REASONS: [(&str, &str); 14] = [
    ("ansible_", "for Ansible's own use, and nodeseed needs no SSH"),
    ("systemd_dir", "nodeseed places its units itself"),
    ("system_timezone", "set the time zone in the image, or in your own user-data"),
    ("proxmox_", "nodeseed does not configure Proxmox hosts"),
    (
        "custom_reboot_command",
        "nodeseed reboots a node only if `host.allowReboot` lets it, and in its own way",
    ),
    ("custom_registries_yaml", "custom_registries is not true"),
    ("kubeconfig", "`nodeseed up` and `nodeseed kubeconfig` merge it into yours"),
    ("server_init_args", "the servers elect their founder; give other flags in extra_server_args"),
    (
        "retry_count download_ metal_lb_available_timeout log_destination k3s_kubectl_binary k3s_create_ secure_path cilium_cli_tag",
        "for the playbook's own steps",
    ),
    ("kube_vip_bgp_routerid", "each server's router id is its own address"),
    ("kube_vip_bgp_peers_groups cilium_bgp_neighbors_groups", "peers are taken from all servers and agents"),
    (
        "kube_vip_bgp metal_lb_bgp_ metal_lb_interfaces cilium_bgp_ cilium_exportPodCIDR bpf_lb_",
        "for a mode of its add-on that is not in use",
    ),
    (
        "cluster_cidr service_cidr",
        "no flag passes it to k3s, so the playbook's cluster does not use it either",
    ),
    ("extra_agent_args agent_config_yaml", "no agent has it"),
];

/// How the names of an add-on's variables start, its key, and the reason if the spec lacks that.
const ADDONS: [(&str, &str, &str); 4] = [
    ("kube_vip_", "addons.kubeVip", "kube-vip is not in use"),
    ("metal_lb_", "addons.metallb", "MetalLB is not in use"),
    ("calico_", "cni.calico", "Calico is not in use"),
    ("cilium_ bpf_lb_ kube_proxy_replacement enable_bpf_masquerade", "cni.cilium", "Cilium is not in use"),
];

impl Playbook {
    pub(crate) fn of(inventory: &Inventory) -> Self {
        let has = |name| inventory.variables.contains_key(name);
        let is_tims = has("apiserver_endpoint") || (has("k3s_token") && has("metal_lb_ip_range"));
        if is_tims { Self::TechnoTim } else { Self::K3sIo }
    }

    /// Those that differ from nodeseed's own, or that templates read.
    pub(crate) fn defaults(self) -> Variables {
        let pairs = if self == Self::K3sIo { K3S_IO_DEFAULTS } else { TECHNO_TIM_DEFAULTS };
        let variable = |(name, text): (&str, &str)| {
            let value = values::from_yaml(text).unwrap_or_default();
            (name.into(), Variable { value, file: "the playbook's defaults".into(), line: None })
        };
        pairs.split(' ').filter_map(|pair| pair.split_once('=')).map(variable).collect()
    }
}

/// For a variable that nothing has taken, given the keys that others went into.
pub(crate) fn why_unused(name: &str, keys: &BTreeSet<String>) -> &'static str {
    let absent = ADDONS
        .iter()
        .filter(|(_, key, _)| !keys.contains(*key))
        .map(|(starts, _, reason)| (*starts, *reason));
    let reason =
        absent.chain(REASONS).find(|(starts, _)| starts.split(' ').any(|start| name.starts_with(start)));
    reason.map_or("no setting that carries over reads it", |(_, reason)| reason)
}
