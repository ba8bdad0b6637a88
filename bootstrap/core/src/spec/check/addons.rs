//! `cni` and `addons`: what their CRDs would accept, and their pods then fail on.

use super::field::Field;
use super::{Fault, Scope, custom, sources, syntax};
use crate::spec::DistributionName::K3s;
use crate::spec::releases::{self, Preset};
use crate::spec::{AddressRange, DEFAULT_API_PORT, Endpoint, Release, Version};
use ipnet::IpNet;
use std::net::IpAddr;

pub(crate) fn check(spec: &Field, scope: Scope) {
    let (cni, addons) = (spec.at("cni"), spec.at("addons"));
    flannel(&cni.at("flannel"), scope);
    calico(&cni.at("calico"), spec);
    cilium(&cni.at("cilium"), spec, scope);
    kube_vip(&addons.at("kubeVip"), spec);
    metallb(&addons.at("metallb"), spec);
    addresses(spec, scope);
    bgp([addons.at("kubeVip"), addons.at("metallb"), cni.at("cilium")], scope);
    custom::check(&addons.at("custom"), scope);
}

fn is_true(field: &Field) -> bool {
    field.get() == Some(true)
}

fn lacks_kube_proxy(spec: &Field) -> bool {
    spec.at("kubeProxy").get() == Some(false)
}

pub(crate) fn has_endpoint(spec: &Field) -> bool {
    spec.at("endpoint").is_given() || spec.at("addons").at("kubeVip").is_given()
}

/// Returns the version in force, once it is known to be one that we can install.
fn release(parent: &Field, preset: &Preset, files: impl Fn(Version) -> Vec<String>) -> Option<Version> {
    let (given, checksums) = (parent.at("version"), parent.at("checksums"));
    let version = if given.is_given() { given.get::<Version>()? } else { preset.default };
    if version < preset.oldest || version.k3s.is_some() {
        let fix = format!("use {} or later, or remove the key for {}", preset.oldest, preset.default);
        given.refuse(&format!("not a version of {} that nodeseed can install", preset.project), &fix);
        return None;
    }
    let files = files(version);
    for (name, digest) in checksums.entries() {
        digest.expect(&syntax::DIGEST);
        if !files.iter().any(|file| file == name) {
            digest.refuse("no such file is downloaded", &format!("name {}", files.join(" or ")));
        }
    }
    for file in files.iter().filter(|file| preset.pinned(version, file).is_none()) {
        let fix = format!(
            "add the SHA-256 of {}, or remove `version` for {}",
            preset.url(version, file),
            preset.default
        );
        checksums.at(file).require("missing, and nodeseed does not know this version", &fix);
    }
    Some(version)
}

fn flannel(flannel: &Field, scope: Scope) {
    if scope.distribution == Some(K3s) {
        for name in ["version", "checksums"] {
            flannel.at(name).forbid("k3s has its own flannel", "remove it");
        }
    } else {
        release(flannel, &releases::FLANNEL, |_| vec![releases::FLANNEL_FILE.into()]);
    }
}

fn calico(calico: &Field, spec: &Field) {
    if !calico.is_given() {
        return;
    }
    release(calico, &releases::CALICO, |_| releases::CALICO_FILES.map(String::from).into());
    let pods: Vec<IpNet> = spec.at("podCidrs").get().unwrap_or_default();
    let block = calico.at("blockSize").get::<u8>().unwrap_or(26);
    if !(20..=32).contains(&block) {
        calico.at("blockSize").refuse("not a block size that Calico accepts", "write 20 to 32");
    } else if pods.iter().any(|network| network.addr().is_ipv4() && network.prefix_len() > block) {
        calico.at("blockSize").refuse("one block is larger than podCidrs", "raise it, or widen podCidrs");
    }
    if pods.iter().any(|network| network.addr().is_ipv6()) {
        let fault = ("IPIP cannot carry IPv6 pods", "use VXLAN, VXLANCrossSubnet or None");
        calico.at("encapsulation").judge(|name| name.starts_with("IPIP").then_some(fault));
    }
    if !is_true(&calico.at("ebpf")) {
        if lacks_kube_proxy(spec) {
            spec.at("kubeProxy").refuse(NO_SERVICES, "remove it, or set `cni.calico.ebpf: true`");
        }
    } else if is_true(&spec.at("kubeProxy")) {
        spec.at("kubeProxy")
            .refuse("kube-proxy and Calico's eBPF would undo each other's rules", "remove it");
    } else if !has_endpoint(spec) {
        calico.at("ebpf").refuse(NO_WAY_TO_THE_API, "set `endpoint`, or `addons.kubeVip`");
    }
}

const NO_SERVICES: &str = "without kube-proxy nothing would serve Services";
const NO_WAY_TO_THE_API: &str = "without kube-proxy its pods need one address for the API";

fn cilium(cilium: &Field, spec: &Field, scope: Scope) {
    if !cilium.is_given() {
        return;
    }
    let version = release(cilium, &releases::CILIUM, |version| vec![releases::cilium_chart(version)]);
    if version.is_some_and(|version| version < releases::version(1, 18, 0)) {
        for name in ["bgp", "addresses"] {
            cilium
                .at(name)
                .forbid("this Cilium does not serve the kinds that it takes", "use v1.18.0 or later");
        }
    }
    let (mode, algorithm) = (cilium.at("loadBalancer").at("mode"), cilium.at("loadBalancer").at("algorithm"));
    let returns_directly = mode.text().is_some_and(|mode| mode != "snat");
    if returns_directly && (!cilium.at("routing").is_given() || cilium.at("routing").text() == Some("vxlan"))
    {
        mode.refuse("does not work over VXLAN", "set `routing` to native or geneve, or use snat");
    }
    if !cilium.at("kubeProxyReplacement").get().unwrap_or(lacks_kube_proxy(spec)) {
        let fault = ("needs Cilium to replace kube-proxy", "set `kubeProxyReplacement: true`");
        mode.judge(|_| returns_directly.then_some(fault));
        algorithm.judge(|name| (name == "maglev").then_some(fault));
        if !cilium.at("bgp").is_given() {
            cilium.at("addresses").forbid(fault.0, "set `kubeProxyReplacement: true`, or give `bgp`");
        }
        if lacks_kube_proxy(spec) {
            cilium.at("kubeProxyReplacement").refuse(NO_SERVICES, "remove it, or `kubeProxy`");
        }
    } else if scope.distribution == Some(K3s) && !has_endpoint(spec) {
        // Servers and agents then have the API on different local ports.
        if spec.at("apiPort").get().is_some_and(|port: u16| port != DEFAULT_API_PORT) {
            cilium.refuse(NO_WAY_TO_THE_API, "set `endpoint` or `addons.kubeVip`, or remove `apiPort`");
        }
    }
    if is_true(&cilium.at("exportPodCidr")) {
        cilium.at("bgp").require("missing", "`exportPodCidr` needs it");
    } else if !cilium.at("addresses").has_value() {
        cilium.at("bgp").forbid("has nothing to announce", "add `addresses`, or `exportPodCidr: true`");
    }
}

fn kube_vip(vip: &Field, spec: &Field) {
    release(vip, &releases::KUBE_VIP, |_| Vec::new());
    let provider = vip.at("cloudProvider");
    release(&provider, &releases::KUBE_VIP_PROVIDER, |_| vec![releases::KUBE_VIP_PROVIDER_FILE.into()]);
    needs_items(&provider.at("addresses"));
    vip.at("image").expect(&syntax::IMAGE_REPOSITORY);
    vip.at("interface").expect(&syntax::INTERFACE);
    vip.at("env").expect_keys(&syntax::VARIABLE);
    for name in ["vip_arp", "bgp_enable"] {
        vip.at("env")
            .at(name)
            .forbid("kube-vip quits with both ARP and BGP", "choose by giving `bgp` or not");
    }
    for peer in vip.at("bgp").at("peers").items() {
        peer.at("password").judge(kube_vip_password_fault);
    }
    let port = spec.at("apiPort").get().unwrap_or(DEFAULT_API_PORT);
    if let Some((endpoint, address)) =
        spec.at("endpoint").get::<Endpoint>().zip(vip.at("address").get::<IpAddr>())
        && endpoint.host == address.to_string()
        && endpoint.port != port
    {
        spec.at("endpoint").refuse("kube-vip forwards no port", "remove `endpoint`, or give it `apiPort`'s");
    }
}

pub(crate) fn kube_vip_password_fault(password: &str) -> Option<Fault> {
    password.contains([':', ',']).then_some(("kube-vip cannot take : or , in a password", "choose another"))
}

fn needs_items(list: &Field) {
    if list.get::<Vec<serde_json::Value>>().is_some_and(|items| items.is_empty()) {
        list.refuse("empty", "give at least one");
    }
}

fn metallb_pools<'a>(metallb: &Field<'a>) -> Vec<Field<'a>> {
    let named = metallb.at("pools").entries().into_iter().map(|(_, pool)| pool.at("addresses"));
    [metallb.at("addresses")].into_iter().chain(named).collect()
}

fn metallb(metallb: &Field, spec: &Field) {
    if !metallb.is_given() {
        return;
    }
    let backend = metallb.at("backend").text().unwrap_or("native");
    let version = release(metallb, &releases::METALLB, |_| vec![releases::metallb_manifest(backend)]);
    if matches!(spec.at("version").get(), Some(Release::Exact(kubernetes)) if kubernetes.minor >= 36)
        && version.is_some_and(|version| version < releases::version(0, 16, 1))
    {
        metallb.at("version").refuse("too old for Kubernetes 1.36", "use v0.16.1 or later");
    }
    metallb.at("pools").expect_keys(&syntax::NAME);
    if metallb.at("addresses").is_given() {
        metallb.at("pools").at("default").forbid("`addresses` is that pool", "give it another name");
    } else if !metallb.at("pools").has_value() {
        metallb.at("addresses").require("missing", "add `addresses: [10.0.0.80-10.0.0.90]`");
    }
    metallb_pools(metallb).iter().for_each(needs_items);
    metallb.at("interfaces").expect_items(&syntax::INTERFACE);
    if metallb.at("bgp").is_given() {
        metallb.at("interfaces").forbid("only layer 2 announces on interfaces", "remove it, or `bgp`");
        for range in metallb_pools(metallb).iter().flat_map(Field::items).filter(|_| backend == "native") {
            if range.get::<AddressRange>().is_some_and(|range| range.first.is_ipv6()) {
                range.refuse("the native backend cannot announce IPv6 by BGP", "set `backend: frr-k8s`");
            }
        }
    }
}

/// No address may have two uses, and only one add-on may hand addresses out.
fn addresses(spec: &Field, scope: Scope) {
    let mut taken: Vec<(AddressRange, String)> = Vec::new();
    for (index, name) in ["podCidrs", "serviceCidrs"].into_iter().enumerate() {
        let default = scope.distribution.map(|distribution| distribution.default_ipv4_networks()[index]);
        let given = spec.at(name).get::<Vec<IpNet>>().filter(|networks| !networks.is_empty());
        let networks = given.unwrap_or(default.into_iter().collect());
        taken.extend(networks.into_iter().map(|network| (network.into(), format!("{name} ({network})"))));
    }
    let endpoint = spec.at("endpoint").get::<Endpoint>().and_then(|it| it.host.parse::<IpAddr>().ok());
    let nodes = spec.at("pools").entries().into_iter().map(|(_, pool)| pool.at("address").get::<IpAddr>());
    taken.extend(nodes.flatten().map(|address| (address.into(), format!("a node's address ({address})"))));
    let vip = spec.at("addons").at("kubeVip");
    // By their first address. No two overlap, so only the nearest below a range's end can reach into it.
    let mut disjoint = std::collections::BTreeMap::new();
    let mut place = |range: AddressRange, what: String| {
        let nearest =
            disjoint.range(..=range.last).next_back().map(|(_, it): (_, &(AddressRange, String))| it);
        let clash = nearest.filter(|(other, _)| other.overlaps(&range)).map(|(_, what)| what.clone());
        if clash.is_none() {
            disjoint.insert(range.first, (range, what));
        }
        clash
    };
    taken.into_iter().for_each(|(range, what)| drop(place(range, what)));
    let mut take = |field: &Field, range: AddressRange, what: String| {
        if let Some(other) = place(range, what) {
            field.refuse(&format!("overlaps {other}"), "give each use addresses of its own");
        }
    };
    let floating = vip.at("address").get::<IpAddr>();
    if let Some(address) = floating {
        take(&vip.at("address"), address.into(), format!("kube-vip's address ({address})"));
    }
    let givers = [
        ("MetalLB", metallb_pools(&spec.at("addons").at("metallb"))),
        ("kube-vip's cloud provider", vec![vip.at("cloudProvider").at("addresses")]),
        ("Cilium", vec![spec.at("cni").at("cilium").at("addresses")]),
    ];
    let mut first = None;
    for (giver, lists) in givers {
        for list in lists.iter().filter(|list| list.has_value()) {
            let first = *first.get_or_insert(giver);
            if first != giver {
                list.refuse(&format!("{first} hands out addresses already"), "keep one of the two");
                continue;
            }
            for item in list.items() {
                let Some(range) = item.get::<AddressRange>() else { continue };
                match endpoint.filter(|&it| Some(it) != floating && range.overlaps(&it.into())) {
                    Some(address) => item.refuse(&format!("holds the endpoint, {address}"), "leave it out"),
                    None => take(&item, range, format!("another range ({range})")),
                }
            }
        }
    }
}

/// A router takes one session from each node's address.
fn bgp(speakers: [Field; 3], scope: Scope) {
    let mut peered: Vec<IpAddr> = Vec::new();
    for bgp in speakers.map(|speaker| speaker.at("bgp")) {
        let peers = bgp.at("peers").items();
        needs_items(&bgp.at("peers"));
        for asn in peers.iter().chain([&bgp]).map(|holder| holder.at("asn")) {
            if asn.get() == Some(0) {
                asn.refuse("not an AS number", "write one like 64512");
            }
        }
        for peer in peers {
            sources::reference(&peer.at("password"), scope);
            peer.at("password").expect(&syntax::ONE_LINE);
            let Some(address) = peer.at("address").get() else { continue };
            if peered.contains(&address) {
                let fix = "list it once, or give the router an address for each speaker";
                peer.at("address").refuse("a second BGP session from the same nodes to this peer", fix);
            }
            peered.push(address);
        }
    }
}
