//! What nodeseed itself makes for each preset, judged by a real API server.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use nodeseed_lab::{Background, Distribution, Lab, Run, eventually, minutes, repository};
use serde_json::json;

const BGP: &str = "bgp: {asn: '4200000001', peers: [{address: 10.0.0.1, asn: 64512}, \
                   {address: 'fd00::1', asn: 65001, password: hunter22, multihop: true}]}";
const BOTH_FAMILIES: &str = "podCidrs: [10.244.0.0/16, 'fd00:244::/56']";
const RANGES: &str = "addresses: [10.0.0.80-10.0.0.90, 10.0.1.0/24]";

pub fn cilium_modes() -> Vec<String> {
    let replacing = "kubeProxyReplacement: true";
    vec![
        "cni: cilium".into(),
        format!(
            "cni: {{cilium: {{{replacing}, {RANGES}, hubble: true}}}}, artifacts: {{directory: /opt/artifacts}}"
        ),
        format!(
            "cni: {{cilium: {{{replacing}, routing: geneve, loadBalancer: {{mode: dsr}}, {RANGES}, {BGP}}}}}"
        ),
        format!(
            "{BOTH_FAMILIES}, cni: {{cilium: {{{replacing}, routing: native, exportPodCidr: true, {BGP}, \
             loadBalancer: {{mode: hybrid, algorithm: maglev}}}}}}"
        ),
    ]
}

fn modes() -> Vec<String> {
    let mut modes = cilium_modes();
    for encapsulation in ["VXLAN", "VXLANCrossSubnet", "IPIP", "IPIPCrossSubnet", "None"] {
        modes.push(format!("cni: {{calico: {{encapsulation: {encapsulation}}}}}"));
    }
    modes.extend([
        format!("{BOTH_FAMILIES}, endpoint: 10.0.0.10, cni: {{calico: {{ebpf: true, blockSize: 24, natOutgoing: false}}}}"),
        format!("addons: {{metallb: {{{RANGES}, interfaces: [eth1], pools: {{six: {{addresses: ['fd00:1::/120'], autoAssign: false}}}}}}}}"),
        format!("addons: {{kubeVip: {{address: 10.0.0.10, cloudProvider: {{{RANGES}}}}}}}"),
        format!("addons: {{kubeVip: {{address: 'fd00::10', {BGP}}}}}"),
    ]);
    modes.extend(
        ["native", "frr", "frr-k8s"]
            .map(|it| format!("addons: {{metallb: {{backend: {it}, {RANGES}, {BGP}}}}}")),
    );
    modes
}

/// `nodeseed plan` for a standalone server with these settings.
pub fn plan(lab: &Lab, distribution: Distribution, settings: &str, arguments: &[&str]) -> Result<String> {
    let document = distribution.standalone_document("demo", &format!("cluster: {{{settings}}}"))?;
    fs::write(lab.home().join("node.yaml"), document)?;
    lab.product("nodeseed")?.args(["plan", "node.yaml"]).args(arguments).run()
}

pub fn kubectl(lab: &Lab) -> Command {
    let mut command = lab.command("kubectl");
    command.args(["--server=https://127.0.0.1:6443", "--token=admin", "--insecure-skip-tls-verify"]);
    command
}

pub fn try_strictly(lab: &Lab, objects: &str) -> Result<String> {
    let apply =
        ["apply", "--server-side", "--validate=strict", "--dry-run=server", "--output=name", "--filename=-"];
    kubectl(lab).args(apply).feed(objects)?.run()
}

/// An API server with no cluster behind it, on the lab's host.
pub fn api_server(lab: &Lab) -> Result<[Background; 2]> {
    let program = |name: &str| lab.command(lab.parts().programs.join(name));
    lab.command("openssl").args(["genrsa", "-out", "accounts.key", "2048"]).run()?;
    fs::write(lab.home().join("tokens.csv"), "admin,admin,1,system:masters\n")?;
    let flags = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=pki --token-auth-file=tokens.csv --allow-privileged \
                 --advertise-address=10.77.0.1 --service-account-key-file=accounts.key \
                 --service-account-signing-key-file=accounts.key --service-account-issuer=lab \
                 --disable-admission-plugins=ServiceAccount --service-cluster-ip-range=10.96.0.0/16";
    let running = [
        lab.spawn("etcd", program("etcd").args(["--data-dir=etcd", "--unsafe-no-fsync"]))?,
        lab.spawn("kube-apiserver", program("kube-apiserver").args(flags.split_whitespace()))?,
    ];
    eventually("the API", minutes(3), || kubectl(lab).args(["get", "--raw=/readyz"]).run())?;
    Ok(running)
}

/// Each group of the presets' objects, with its version, scope and kinds.
const KINDS: [(&str, &str, &str); 3] = [
    (
        "cilium.io/v2",
        "Cluster",
        "CiliumBGPAdvertisement CiliumBGPClusterConfig CiliumBGPPeerConfig CiliumLoadBalancerIPPool",
    ),
    ("metallb.io/v1beta1", "Namespaced", "BGPAdvertisement BGPPeer IPAddressPool L2Advertisement"),
    ("operator.tigera.io/v1", "Cluster", "APIServer Installation"),
];

/// A double of a CRD that takes any `spec`, so only the rest of an object is judged.
fn loose_crd(api: &str, scope: &str, kind: &str) -> String {
    let (group, version) = api.split_once('/').unwrap();
    let version = if kind == "BGPPeer" { "v1beta2" } else { version };
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                 "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    });
    crd.to_string()
}

#[test]
#[ignore = "needs the lab"]
fn every_presets_objects_are_accepted_with_doubles_of_their_crds() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let _running = api_server(lab)?;
        let crds: String = KINDS
            .iter()
            .flat_map(|(api, scope, kinds)| kinds.split(' ').map(|kind| loose_crd(api, scope, kind)))
            .collect();
        kubectl(lab).args(["create", "--validate=false", "--filename=-"]).feed(crds)?.run()?;
        try_every_mode(lab)?;
        a_misspelt_key_is_refused(lab, "spec:", "specs:")
    })
}

#[test]
#[ignore = "needs the lab and outside files"]
fn outside_crds_accept_every_presets_objects_strictly() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let _running = api_server(lab)?;
        for project in ["cilium", "metallb", "tigera-operator"] {
            let crds = repository().join("../shared/upstream").join(project);
            kubectl(lab).args(["apply", "--server-side", "--filename"]).arg(crds).run()?;
        }
        try_every_mode(lab)?;
        a_misspelt_key_is_refused(lab, "blockSize:", "blocksize:")
    })
}

fn a_misspelt_key_is_refused(lab: &Lab, key: &str, misspelt: &str) -> Result<()> {
    let planned = plan(lab, Distribution::K3s, "cni: calico", &["--addons"])?;
    let objects = planned.replace(key, misspelt);
    assert!(
        try_strictly(lab, &objects)
            .is_err_and(|error| error.to_string().contains(misspelt.trim_end_matches(':')))
    );
    Ok(())
}

fn try_every_mode(lab: &Lab) -> Result<()> {
    kubectl(lab).args(["wait", "--for=condition=Established", "--timeout=2m", "crd", "--all"]).run()?;
    for namespace in ["metallb-system", "tigera-operator"] {
        kubectl(lab).args(["create", "namespace", namespace]).run()?;
    }

    let mut kinds = BTreeSet::new();
    for mode in modes() {
        let mut objects = Vec::new();
        for (distribution, pods) in [
            (Distribution::Kubeadm, "out/etc/kubernetes/manifests"),
            (Distribution::K3s, "out/var/lib/rancher/k3s/agent/pod-manifests"),
        ] {
            let planned = plan(lab, distribution, &mode, &["--addons"])?;
            objects.extend(planned.split("---\n").skip(1).map(str::to_owned));
            if mode.contains("kubeVip") {
                plan(lab, distribution, &mode, &["--out=out"])?;
                objects.push(fs::read_to_string(lab.home().join(pods).join("nodeseed-kube-vip.yaml"))?);
            }
        }
        // Its CRD is not among those at hand.
        objects.retain(|object| !object.contains("kind: CiliumL2AnnouncementPolicy"));
        if !objects.is_empty() {
            let accepted = try_strictly(lab, &objects.join("---\n"))?;
            ensure!(accepted.lines().count() == objects.len(), "of {mode} only these: {accepted}");
            kinds
                .extend(accepted.lines().filter_map(|name| name.split(['.', '/']).next().map(str::to_owned)));
        }
    }
    let expected = "apiserver bgpadvertisement bgppeer ciliumbgpadvertisement ciliumbgpclusterconfig \
                        ciliumbgppeerconfig ciliumloadbalancerippool configmap installation ipaddresspool \
                        l2advertisement pod secret";
    assert_eq!(kinds, expected.split(' ').map(str::to_owned).collect());
    Ok(())
}
