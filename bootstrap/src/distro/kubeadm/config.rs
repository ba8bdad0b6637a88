//! kubeadm's configuration, in the API version that fits the release.

use super::key_types;
use super::ticket::{Discovery, JoinCredentials};
use super::{DISCOVERY_CONF, EXTERNAL_ETCD, PATCHES, PKI, data, encryption, endpoint, resolver, settings};
use crate::distro::encryption::PROVIDER_FLAG;
use crate::distro::traits::Settings;
use crate::distro::{LocalNode, Setup, audit, kube_vip, oidc};
use crate::kube::nodes;
use nodeseed_core::list::comma_separated;
use nodeseed_core::spec::{CONTAINERD_SOCKET, PassThrough, Swap, Version, pass_through, yaml};
use serde_json::{Value, json};
use std::path::Path;

pub(crate) const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy.yaml";
/// Among the shared keys, which the API server's pod mounts already.
pub(crate) const OIDC_AUTHORITY: &str = "/etc/kubernetes/pki/oidc-ca.crt";
/// The keys of the ClusterConfiguration, and their pods.
const COMPONENTS: [(&str, &str); 3] = [
    ("apiServer", "kube-apiserver"),
    ("controllerManager", "kube-controller-manager"),
    ("scheduler", "kube-scheduler"),
];

pub(super) fn has_v1beta4(version: Version) -> bool {
    version.minor >= 31
}

fn api_version(version: Version) -> &'static str {
    match version.minor {
        ..22 => "kubeadm.k8s.io/v1beta2",
        22..31 => "kubeadm.k8s.io/v1beta3",
        _ => "kubeadm.k8s.io/v1beta4",
    }
}

pub(crate) fn cri_socket(setup: &Setup) -> String {
    settings(setup).cri_socket.unwrap_or_else(|| CONTAINERD_SOCKET.into())
}

/// `encrypts` is whether the cluster has our key for its Secrets.
pub(crate) fn init(node: &LocalNode, encrypts: bool) -> String {
    let (settings, mut cluster) = (settings(node), cluster(node));
    if encrypts {
        cluster["apiServer"]["extraArgs"][PROVIDER_FLAG] = json!(encryption::PATH);
    }
    lay_over(&mut cluster, &json!(settings.cluster));
    mount_named_files(node, &mut cluster);
    let init = json!({
        "localAPIEndpoint": local_endpoint(node),
        // Nobody learns this token; tickets carry their own.
        "bootstrapTokens": if settings.init.contains_key("bootstrapTokens") { json!([]) } else { json!([{"ttl": "1m0s"}]) },
    });
    let mut documents = vec![
        document(node, "InitConfiguration", registered(node, init), &but_registration(&settings.init)),
        document(node, "ClusterConfiguration", cluster, &PassThrough::new()),
    ];
    let mut component = |api_version: &str, kind: &str, mut ours: Value, theirs: &PassThrough| {
        yaml::merge(&mut ours, &json!(theirs));
        yaml::merge(&mut ours, &json!({"apiVersion": api_version, "kind": kind}));
        documents.push(ours);
    };
    // This one reaches every node, so a pool's own settings go in a patch instead.
    let kubelet = json!({"cgroupDriver": "systemd", "serverTLSBootstrap": node.has_approver});
    component("kubelet.config.k8s.io/v1beta1", "KubeletConfiguration", kubelet, &node.spec.kubeadm.kubelet);
    if !settings.proxy.is_empty() && node.spec.kube_proxy != Some(false) {
        // In IPVS mode every node would otherwise answer ARP for a load balancer's address.
        let is_strict = node.spec.has_address_pools() && settings.proxy.get("mode") == Some(&json!("ipvs"));
        let ours = if is_strict { json!({"ipvs": {"strictARP": true}}) } else { json!({}) };
        component("kubeproxy.config.k8s.io/v1alpha1", "KubeProxyConfiguration", ours, &settings.proxy);
    }
    documents.iter().map(yaml::write).collect::<Vec<_>>().join("---\n")
}

pub(crate) fn join(node: &LocalNode, join_credentials: &JoinCredentials) -> String {
    let discovery = match &join_credentials.discovery {
        // A file spares the wait for the controller manager to sign `cluster-info` with a new token.
        Discovery::Authority(_) => {
            json!({"file": {"kubeConfigPath": DISCOVERY_CONF}, "tlsBootstrapToken": join_credentials.token})
        }
        Discovery::Hash(hash) => json!({"bootstrapToken": {
            "apiServerEndpoint": endpoint(node), "token": join_credentials.token, "caCertHashes": [hash],
        }}),
    };
    let mut ours = json!({"discovery": discovery});
    // Short, since a failure is reported and tried again with a fresh ticket.
    if has_v1beta4(node.version) {
        ours["timeouts"] = json!({"discovery": "30s", "tlsBootstrap": "2m0s"});
    } else {
        ours["discovery"]["timeout"] = json!("30s");
    }
    let mut theirs = but_registration(&settings(node).join);
    if node.is_server() {
        ours["controlPlane"] = json!({"localAPIEndpoint": local_endpoint(node)});
        if let Some(key) = &join_credentials.certificate_key {
            ours["controlPlane"]["certificateKey"] = json!(key);
        }
    } else {
        theirs.remove("controlPlane");
    }
    yaml::write(&document(node, "JoinConfiguration", registered(node, ours), &theirs))
}

/// The kubelet's flags that kubeadm was told to add.
pub(crate) fn kubelet_arguments(node: &LocalNode) -> Arguments {
    arguments(&registered(node, json!({}))["nodeRegistration"]["kubeletExtraArgs"])
}

fn but_registration(section: &PassThrough) -> PassThrough {
    section.clone().into_iter().filter(|(key, _)| key != "nodeRegistration").collect()
}

/// Gives each component a volume for each of the pool's files that its flags name.
fn mount_named_files(node: &LocalNode, cluster: &mut Value) {
    for (component, _) in COMPONENTS {
        for (index, file) in node.pool.files.iter().map(|file| &file.path).enumerate() {
            let mut volumes = cluster[component]["extraVolumes"].as_array().into_iter().flatten();
            let is_mounted = (component != "scheduler" && file.starts_with(PKI))
                || volumes.any(|volume| volume["mountPath"].as_str().is_some_and(|at| file.starts_with(at)));
            if !is_mounted
                && arguments(&cluster[component]["extraArgs"])
                    .iter()
                    .any(|(_, value)| Path::new(value) == file)
            {
                let volume = json!({"name": format!("nodeseed-file-{index}"), "hostPath": file, "mountPath": file, "readOnly": true, "pathType": "File"});
                lay_over(&mut cluster[component], &json!({"extraVolumes": [volume]}));
            }
        }
    }
}

/// The static pods whose flags name one of these files.
pub(super) fn readers_of(node: &LocalNode, files: &[&Path]) -> Vec<&'static str> {
    let cluster = cluster_in_force(node);
    let reads = |component: &str| {
        arguments(&cluster[component]["extraArgs"]).iter().any(|(_, value)| files.contains(&Path::new(value)))
    };
    COMPONENTS.into_iter().filter(|(component, _)| reads(component)).map(|(_, pod)| pod).collect()
}

/// The ClusterConfiguration, with the user's laid over ours.
pub(crate) fn cluster_in_force(node: &LocalNode) -> Value {
    let mut cluster = cluster(node);
    lay_over(&mut cluster, &json!(settings(node).cluster));
    cluster
}

pub(crate) fn certificate_names(node: &LocalNode) -> Value {
    cluster_in_force(node)["apiServer"]["certSANs"].take()
}

/// The last value of a flag among a component's `extraArgs`.
pub(crate) fn argument(component: &Value, flag: &str) -> Option<String> {
    arguments(&component["extraArgs"]).into_iter().rfind(|(name, _)| name == flag).map(|(_, value)| value)
}

pub(crate) fn discovery(node: &LocalNode, authority: &str) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let cluster = json!({
        "server": format!("https://{}", endpoint(node)),
        "certificate-authority-data": BASE64_STANDARD.encode(authority),
    });
    yaml::write(
        &json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]}),
    )
}

fn local_endpoint(node: &LocalNode) -> Value {
    json!({"advertiseAddress": node.address(), "bindPort": node.api_port()})
}

fn registered(node: &LocalNode, mut document: Value) -> Value {
    let mut args = json!({
    // kubeadm leaves it out while the name is the host's, which may change.
    "hostname-override": node.name,
    "node-ip": comma_separated(node.addresses()),
    "node-labels": node.kubelet_labels().join(","),
    });
    let settings = settings(node);
    let mut ignored = settings.ignore_preflight_errors;
    if !settings.kubelet.contains_key("resolvConf") {
        args[resolver::FLAG] = json!(node.facts.pod_resolver);
    }
    if let Some(id) = node.provider_id() {
        args["provider-id"] = json!(id);
    }
    if node.pool.host.swap == Some(Swap::Keep) {
        args["fail-swap-on"] = json!("false");
        ignored.push("Swap".into());
    }
    // kubeadm takes a new disk's lost+found for data. nodeseed has looked for etcd's own.
    if data::has_etcd(node) && !ignored.iter().any(|check| check.eq_ignore_ascii_case("all")) {
        ignored.push(format!("DirAvailable-{}", data::etcd_volume(node).to_string_lossy().replace('/', "-")));
    }
    let taints: Vec<_> = node.taints().iter().map(nodes::taint).collect();
    document["nodeRegistration"] = json!({
        "name": node.name,
        "criSocket": cri_socket(node),
        "taints": taints,
        "kubeletExtraArgs": args,
        "ignorePreflightErrors": ignored,
    });
    // Any server may be the founder, so servers get both.
    for section in [Some(&settings.join), node.is_server().then_some(&settings.init)].into_iter().flatten() {
        section
            .get("nodeRegistration")
            .filter(|it| it.is_object())
            .inspect(|it| lay_over(&mut document["nodeRegistration"], it));
    }
    if !node.pool.kubeadm.kubelet.is_empty() {
        document["patches"] = json!({"directory": PATCHES});
    }
    document
}

fn cluster(node: &LocalNode) -> Value {
    let (pods, services) = super::Kubeadm.networks(node);
    let mut cluster = json!({
        "clusterName": node.spec.name,
        "kubernetesVersion": node.version,
        "controlPlaneEndpoint": endpoint(node),
        "networking": {"podSubnet": comma_separated(&pods), "serviceSubnet": comma_separated(&services)},
        "apiServer": {"certSANs": kube_vip::sans(node)},
    });
    if let Some(algorithm) = key_types::algorithm(node) {
        cluster[key_types::KEY] = json!(algorithm);
    }
    if let Some(repository) = settings(node).image_repository {
        cluster["imageRepository"] = json!(repository);
    }
    if let Some(datastore) = &node.spec.datastore {
        let endpoints: Vec<&str> = datastore.endpoint.expose().split(',').map(str::trim).collect();
        let mut external = json!({"endpoints": endpoints});
        for (key, file, _) in super::external_etcd_files(datastore) {
            external[key] = json!(format!("{EXTERNAL_ETCD}/{file}"));
        }
        cluster["etcd"] = json!({"external": external});
    }
    if let Some(audit) = &node.spec.audit {
        let (_, flags) = audit::policy_and_flags(audit, AUDIT_POLICY);
        let log = audit::log_path(audit);
        let logs = log.parent().unwrap_or(&log);
        cluster["apiServer"]["extraArgs"] = flags.into_iter().collect();
        cluster["apiServer"]["extraVolumes"] = json!([
            {"name": "audit-policy", "hostPath": AUDIT_POLICY, "mountPath": AUDIT_POLICY, "readOnly": true, "pathType": "File"},
            {"name": "audit-log", "hostPath": logs, "mountPath": logs, "pathType": "DirectoryOrCreate"},
        ]);
    }
    for (name, value) in node.spec.oidc.iter().flat_map(|it| oidc::authority_and_flags(it, OIDC_AUTHORITY).1)
    {
        let flag = &mut cluster["apiServer"]["extraArgs"][name];
        *flag = flag.as_array().into_iter().flatten().cloned().chain([value.into()]).collect();
    }
    // kubeadm mounts this folder, and makes it if need be. The usual one is under /usr, which may be read-only.
    if node.version.minor < 36 {
        cluster["controllerManager"]["extraArgs"]["flex-volume-plugin-dir"] =
            json!("/var/lib/kubelet/volumeplugins");
    }
    if node.spec.kube_proxy == Some(false) && has_v1beta4(node.version) {
        cluster["proxy"] = json!({"disabled": true});
    }
    cluster
}

fn document(node: &LocalNode, kind: &str, mut ours: Value, theirs: &PassThrough) -> Value {
    lay_over(&mut ours, &json!(theirs));
    spell_arguments(&mut ours, has_v1beta4(node.version));
    yaml::merge(&mut ours, &json!({"apiVersion": api_version(node.version), "kind": kind}));
    ours
}

fn is_arguments(key: &str) -> bool {
    matches!(key, "extraArgs" | "kubeletExtraArgs")
}

/// Maps merge and lists add up. An argument replaces ours of the same name, and a null removes its key.
fn lay_over(ours: &mut Value, theirs: &Value) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                let slot = ours.entry(key).or_insert(Value::Null);
                if value.is_null() {
                    ours.remove(key);
                } else if is_arguments(key) {
                    let theirs = pass_through::arguments(value).unwrap_or_default();
                    let mut ours = arguments(slot);
                    ours.retain(|(name, _)| !theirs.contains(&(name.clone(), None)));
                    *slot = as_list(merge_arguments(ours, arguments(value)));
                } else {
                    // So that the nulls within are taken out too.
                    if value.is_object() && !slot.is_object() {
                        *slot = json!({});
                    }
                    lay_over(slot, value);
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            let added: Vec<Value> = theirs.iter().filter(|item| !ours.contains(item)).cloned().collect();
            ours.extend(added);
        }
        (ours, theirs) => *ours = theirs.clone(),
    }
}

pub(crate) type Arguments = Vec<(String, String)>;

fn merge_arguments(ours: Arguments, mut theirs: Arguments) -> Arguments {
    let mut kept = Arguments::new();
    for (name, value) in ours {
        match theirs.iter_mut().find(|(other, _)| *other == name) {
            Some((_, labels)) if name == "node-labels" => *labels = format!("{value},{labels}"),
            Some(_) => {}
            None => kept.push((name, value)),
        }
    }
    [kept, theirs].concat()
}

/// Reads any spelling, so that a spec outlives a change of API version.
fn arguments(value: &Value) -> Arguments {
    pass_through::arguments(value)
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

fn as_list(arguments: Arguments) -> Value {
    arguments.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn spell_arguments(value: &mut Value, lists: bool) {
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match (is_arguments(key), lists) {
            (true, true) => *value = as_list(arguments(value)),
            (true, false) => *value = arguments(value).into_iter().collect(),
            (false, _) => spell_arguments(value, lists),
        }
    }
}
