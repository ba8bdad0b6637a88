//! Add-ons, as far as they need no cluster.

use crate::contract::{BOTH, spec};
use nodeseed::addons::{Checksum, supplies};
use nodeseed::documents::ThisMachine;
use nodeseed::operator::overview::Overview;
use nodeseed::sealing::seal;
use nodeseed_core::model::addon_status::AddonStatus;
use nodeseed_core::model::facts::Arch;
use nodeseed_core::model::status::NodeStatus;
use nodeseed_core::spec::DistributionName::{K3s, Kubeadm};
use nodeseed_core::spec::{self, Spec, manifest, tree};
use nodeseed_protocol::*;
use serde_json::json;
use std::fs;

const SMALL: &str = "{apiVersion: nodeseed/v1, kind: Cluster, name: demo, seed: {url: 'https://10.0.0.5'}, \
                     distribution: k3s, version: v1.34.3+k3s1}";

#[test]
fn each_mistake_is_found_once_at_its_key() {
    let rows = r#"
        cni=weave => cni => calico, cilium or none
        cni={calico: {}, cilium: {}} => cni => two pod networks
        cni={calico: {}, ebpf: true} => cni => {calico: {ebpf: true}}
        cni=calico; k3s.config.flannel-backend=vxlan => k3s.config.flannel-backend => differs from `cni`
        cni.calico.ebfp=true => cni.calico.ebfp => `ebpf`
        cni.calico.blockSize=19 => cni.calico.blockSize => 20 to 32
        cni=calico; podCidrs=[10.42.0.0/27] => cni.calico.blockSize => larger than podCidrs
        cni.calico.encapsulation=ipip; podCidrs=[fd00:42::/56] => cni.calico.encapsulation => IPv6
        cni.calico.ebpf=true => cni.calico.ebpf => `endpoint`
        cni.calico.ebpf=true; endpoint=a.example; kubeProxy=true => kubeProxy => undo
        cni=calico; kubeProxy=false => kubeProxy => nothing would serve
        cni.calico.version=3.29.0 => cni.calico.version => v3.30.0 or later
        cni.calico.version=3.32 => cni.calico.version => full version
        cni.flannel.version=0.28.9 => cni.flannel.version => its own flannel
        cni.cilium.version=1.19.1 => cni.cilium.checksums["cilium-1.19.1.tgz"] => helm.cilium.io/cilium-1.19.1.tgz
        cni.cilium={version: 1.17.1, checksums: {cilium-1.17.1.tgz: DIGEST}, addresses: [10.0.1.0/24]}; kubeProxy=false => cni.cilium.addresses => v1.18.0
        cni.cilium.loadBalancer.mode=hybrid; kubeProxy=false => cni.cilium.loadBalancer.mode => VXLAN
        cni.cilium.loadBalancer.algorithm=maglev => cni.cilium.loadBalancer.algorithm => kubeProxyReplacement
        cni=cilium; kubeProxy=false; apiPort=7443 => cni.cilium => one address for the API
        cni.cilium.BGP => cni.cilium.bgp => nothing to announce
        addons.metallb={} => addons.metallb.addresses => missing
        addons.metallb.addresses=[10.0.0.80-90] => addons.metallb.addresses[0] => not a range
        addons.metallb.addresses=[10.0.0.90-10.0.0.80] => addons.metallb.addresses[0] => 10.0.0.80-10.0.0.90
        addons.metallb.addresses=[10.0.0.80/24] => addons.metallb.addresses[0] => 10.0.0.0/24
        addons.metallb.addresses=[10.0.0.1-fd00::1] => addons.metallb.addresses[0] => mixes
        addons.metallb.addresses=[10.42.3.0/24] => addons.metallb.addresses[0] => podCidrs
        POOL; addons.metallb.pools.b.addresses=[10.0.0.90] => addons.metallb.pools.b.addresses[0] => another range
        POOL; addons.kubeVip.address=10.0.0.80 => addons.metallb.addresses[0] => kube-vip's address
        POOL; endpoint=10.0.0.85 => addons.metallb.addresses[0] => the endpoint
        POOL; addons.kubeVip={address: 10.0.0.9, cloudProvider: {addresses: [10.0.1.0/24]}} => addons.kubeVip.cloudProvider.addresses => MetalLB
        POOL; addons.metallb.version=0.16.0; version=v1.36.2+k3s1 => addons.metallb.version => v0.16.1
        POOL; addons.metallb.BGP; addons.kubeVip.address=10.0.0.9; addons.kubeVip.BGP => addons.metallb.bgp.peers[0].address => second BGP session
        addons.metallb.addresses=[fd00:1::/120]; addons.metallb.BGP => addons.metallb.addresses[0] => frr-k8s
        addons.kubeVip.address=10.0.0.9/32 => addons.kubeVip.address => prefix length
        addons.kubeVip.address=10.43.0.9 => addons.kubeVip.address => serviceCidrs
        addons.kubeVip.address=10.0.0.9; endpoint=10.0.0.9:8443 => endpoint => no port
        addons.kubeVip.address=10.0.0.9; addons.kubeVip.BGP; addons.kubeVip.bgp.peers[0].password=a:b => addons.kubeVip.bgp.peers[0].password => cannot take
        addons.custom=[{name: a}] => addons.custom[0] => exactly one source
        addons.custom=[{name: a, chart: x}, {name: a, chart: y}] => addons.custom[1].name => has this name
        addons.custom=[{name: a, chartUrl: 'https://example.net/a.tgz'}] => addons.custom[0].sha256 => missing
        addons.custom=[{name: a, chart: 'oci://example.net/a'}] => addons.custom[0].chart => chartUrl
        addons.custom=[{name: a, manifest: a.yaml}] => addons.custom[0].manifest => {file: PATH}
        addons.custom=[{name: a, manifest: '{apiVersion: v1, kind: Pod, metadata: {name: ../x}}'}] => addons.custom[0].manifest => metadata.name is malformed
    "#;
    for row in rows.trim().lines() {
        let [sets, key, words] = row.trim().split(" => ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let sets = sets
            .replace("POOL", "addons.metallb.addresses=[10.0.0.80-10.0.0.90]")
            .replace("BGP", "bgp={asn: 64513, peers: [{address: 10.0.0.1, asn: 64512}]}")
            .replace("DIGEST", &"a".repeat(64));
        let sets: Vec<String> = sets.split("; ").map(String::from).collect();
        let read = spec::read_cluster("cluster.yaml", tree::parse("", SMALL.as_bytes()).unwrap(), &sets);
        let found = read.err().map(|mistakes| mistakes.0).unwrap_or_default();
        let is_right = found.len() == 1 && found[0].key == key && found[0].to_string().contains(words);
        assert!(is_right, "{row}\n{found:#?}");
    }
}

#[test]
fn a_pod_network_and_a_range_read_alike_however_they_are_written() {
    let clean = spec(K3s, "cni: {calico: {}}\naddons: {metallb: {addresses: [10.0.0.0-10.0.0.3]}}");
    for (cni, range) in
        [("calico", "10.0.0.0/30"), ("Calico", "10.0.0.0 - 10.0.0.3"), ("\n  calico:", "10.0.0.0–10.0.0.3")]
    {
        assert_eq!(spec(K3s, &format!("cni: {cni}\naddons: {{metallb: {{addresses: [{range}]}}}}")), clean);
    }
    assert_eq!(serde_json::from_value::<Spec>(json!(clean)).unwrap(), clean);
}

fn keys() -> Keyring {
    RootKey::from_bytes([1; 32]).keyring(0, 0)
}

#[test]
fn records_with_add_ons_stop_an_older_node_and_keep_their_secrets_from_agents() {
    let bgp =
        |peer| format!("bgp: {{asn: 1, peers: [{{address: 10.0.0.{peer}, asn: 2, password: for-servers}}]}}");
    let settings = format!(
        "cni: {{cilium: {{exportPodCidr: true, values: {{a: for-servers}}, {}}}}}\naddons:\n  \
         kubeVip: {{address: 10.0.0.9, env: {{a: for-servers}}, {}}}\n  metallb: {{addresses: [10.0.1.0/24], {}}}\n  \
         custom: [{{name: a, chart: a, secretValues: 'a: for-servers'}}]",
        bgp(1),
        bgp(2),
        bgp(3)
    );
    for distribution in BOTH {
        let sealed = |settings| {
            seal(&keys(), Edition { era: 1, revision: 0 }, &spec(distribution, settings), None).records
        };
        let open = |records: &[Record], role, features: &[&str]| {
            let plain = Subject::Spec(role).find(records).unwrap().open(keys().of(role), features);
            plain.map(|plain| String::from_utf8(plain).unwrap())
        };
        let (older, newer) = (["k3s", "kubeadm"], ["k3s", "kubeadm", "addons"]);
        assert!(open(&sealed("cni: none"), Role::Server, &older).is_ok());
        let records = sealed(&settings);
        assert!(matches!(open(&records, Role::Server, &older), Err(RecordError::Unsupported(_))));
        assert_eq!(open(&records, Role::Server, &newer).unwrap().matches("for-servers").count(), 6);
        assert!(!open(&records, Role::Agent, &newer).unwrap().contains("for-servers"));
    }
}

#[test]
fn supplies_name_every_file_and_image_and_admit_what_they_cannot() {
    assert_eq!(supplies(&spec(K3s, ""), Arch::Amd64), Default::default());
    assert_eq!(supplies(&spec(Kubeadm, ""), Arch::Amd64).files[0].path(), "flannel/v0.28.9/kube-flannel.yml");
    let pod =
        "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{image: example.net/a}]}}";
    let settings = format!(
        "cni: cilium\naddons: {{custom: [{{name: a, manifest: '{pod}'}}, \
         {{name: b, manifestUrl: 'https://example.net/b.yaml', sha256: 'SHA256:{}'}}]}}",
        "AB".repeat(32)
    );
    let found = supplies(&spec(K3s, &settings), Arch::Arm64);
    let paths: Vec<_> = found.files.iter().map(|file| file.path()).collect();
    let helm = "helm/v4.2.0/helm-v4.2.0-linux-arm64.tar.gz";
    assert_eq!(paths, ["cilium/v1.20.0/cilium-1.20.0.tgz", "addon-b/abababababab/b.yaml", helm]);
    assert_eq!(found.files[1].checksum, Checksum::Pinned("ab".repeat(32)));
    assert_eq!(found.images[0], "example.net/a");
    assert!(found.images.contains(&"quay.io/cilium/cilium:v1.20.0".into()));
    assert_eq!(found.unlisted, ["b"]);
}

#[test]
fn a_manifest_is_read_as_kubectl_reads_it_and_its_secrets_are_concealed() {
    let text = "\u{feff}# a comment\r\n--- # another\r\n\r\n---\r\napiVersion: v1\r\nkind: Secret\r\nmetadata: {name: a}\r\n\
                stringData:\r\n  text: |\r\n    ---\r\n    in-a-manifest\r\n---\r\n\
                {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {name: b, namespace: own}}]}";
    let objects = manifest::read(text, "given").unwrap();
    let places: Vec<_> =
        objects.iter().map(|it| format!("{} in {}", it.reference, it.reference.namespace)).collect();
    assert_eq!(places, ["Secret a in given", "Pod b in own"]);
    assert_eq!(nodeseed_core::secret::scrub("in-a-manifest"), "[secret]");
    let refusal = manifest::read(&format!("{text}\n---\nkind: Pod"), "given").err().unwrap();
    assert_eq!(format!("{refusal:#}"), "the document at its line 15: it has no apiVersion");
    let refusal = manifest::read(&"[".repeat(1001), "given").err().unwrap();
    assert!(format!("{refusal:#}").contains("deeper than the limit"));
}

#[tokio::test]
async fn a_local_chart_packs_alike_from_any_checkout_and_within_a_limit() {
    let resolved = async |files: &[(&str, &[u8])]| {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("a")).unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(dir.path().join("a").join(name), bytes).unwrap());
        let mut spec = spec(K3s, "addons: {custom: [{name: a, chart: a}]}");
        spec.anchor_references(dir.path());
        spec.resolve_secrets(&ThisMachine).await.map(|()| spec).map_err(|error| error.to_string())
    };
    let (chart, values) = (("Chart.yaml", &b"name: a"[..]), ("values.yaml", &b"a: 1"[..]));
    let first = resolved(&[chart, values]).await.unwrap();
    assert_eq!(resolved(&[values, (".swap", b""), chart]).await.unwrap(), first);
    assert_ne!(resolved(&[chart]).await.unwrap(), first);
    assert!(resolved(&[values]).await.unwrap_err().contains("holds no Chart.yaml"));
    let noise: Vec<u8> = (0..4200).flat_map(|_| random_bytes::<1024>()).collect();
    assert!(resolved(&[chart, ("noise", &noise)]).await.unwrap_err().contains("limit of 4 MiB"));
}

#[test]
fn status_shows_the_add_ons_of_the_server_that_spoke_last() {
    let heard = |role, name: &str, age_ms| {
        let addons = Some(vec![AddonStatus { name: format!("of-{name}"), ..AddonStatus::default() }]);
        let plain = json!(NodeStatus { name: name.into(), addons, ..NodeStatus::default() }).to_string();
        Heard {
            status: Statement::seal(keys().of(role), &NodeKey::generate(), Purpose::Status, plain.as_bytes()),
            age_ms,
        }
    };
    let view =
        serde_json::from_value(json!({"tag": "", "storeId": "", "state": "open", "era": 1, "records": []}))
            .unwrap();
    let nodes = vec![
        heard(Role::Server, "dead", 9000),
        heard(Role::Server, "keeper", 500),
        heard(Role::Agent, "agent", 1),
    ];
    let shown = Overview::new("demo", &keys(), &view, Nodes { nodes }).unwrap().to_string();
    assert_eq!(
        shown.lines().filter(|line| line.starts_with("add-on")).collect::<Vec<_>>(),
        ["add-on of-keeper: applying"]
    );
}
