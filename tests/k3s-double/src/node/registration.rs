//! The Node object that a kubelet would register.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::host::Host;
use crate::config::{Config, Role};
use crate::release::native_architecture;
use crate::switches;

const MASKED: [&str; 6] =
    ["token", "agent-token", "datastore-endpoint", "etcd-s3-access-key", "etcd-s3-secret-key", "vpn-auth"];
const SELF_SET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
];

/// `cloud_controller` says whether the cluster runs the one built into k3s.
pub fn describe(config: &Config, host: &Host, cloud_controller: bool) -> Result<Value> {
    let name = &host.node_name;
    let mut labels = labels(config)?;
    for (key, value) in [("hostname", name.as_str()), ("os", "linux"), ("arch", native_architecture())] {
        labels.entry(format!("kubernetes.io/{key}")).or_insert(value.into());
    }
    let mut taints = config.list("node-taint").into_iter().map(taint).collect::<Result<Vec<_>>>()?;
    let kubelet_args = config.passed_through("kubelet-arg");
    let kubelet_arg = |prefix| kubelet_args.iter().rev().find_map(|arg| arg.strip_prefix(prefix));
    ensure!(
        kubelet_arg("--max-pods=").is_none_or(|count| count.parse::<u32>().is_ok()),
        "kubelet exited: failed to parse kubelet flag: invalid argument for \"--max-pods\" flag"
    );
    if !cloud_controller && kubelet_arg("--cloud-provider=") == Some("external") {
        taints.push(taint("node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule")?);
    }
    let provider_id = kubelet_arg("--provider-id=").map(str::to_owned);
    let provider_id = provider_id.or(cloud_controller.then(|| format!("k3s://{name}")));

    let internal = host.addresses.iter().map(|ip| json!({"type": "InternalIP", "address": ip}));
    let external = host.external_addresses.iter().map(|ip| json!({"type": "ExternalIP", "address": ip}));
    let addresses: Vec<_> =
        internal.chain(external).chain([json!({"type": "Hostname", "address": name})]).collect();
    Ok(json!({
        "metadata": {"name": name, "labels": labels, "annotations": annotations(config, host)},
        "spec": {"taints": taints, "providerID": provider_id},
        "status": {
            "addresses": addresses,
            "nodeInfo": {
                "kubeletVersion": switches::version(),
                "operatingSystem": "linux",
                "architecture": native_architecture(),
                "containerRuntimeVersion": "k3s-double://none",
            },
        },
    }))
}

fn annotations(config: &Config, host: &Host) -> Value {
    let shown = |flag: &str, value: &str| if MASKED.contains(&flag) { "********" } else { value }.to_owned();
    let mut args = vec![if config.role == Role::Server { "server" } else { "agent" }.to_owned()];
    args.extend(config.given.iter().flat_map(|(flag, value)| [format!("--{flag}"), shown(flag, value)]));
    let variables: Map<_, _> = std::env::vars()
        .filter_map(|(name, value)| {
            let flag = name.strip_prefix("K3S_")?.to_lowercase().replace('_', "-");
            Some((name, shown(&flag, &value).into()))
        })
        .collect();
    json!({
        "k3s.io/hostname": host.node_name,
        "k3s.io/internal-ip": host.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
        "k3s.io/node-args": json!(args).to_string(),
        "k3s.io/node-env": json!(variables).to_string(),
    })
}

fn labels(config: &Config) -> Result<Map<String, Value>> {
    let pairs =
        config.split_list("node-label").into_iter().map(|label| label.split_once('=').unwrap_or((label, "")));
    let labels: Map<_, _> = pairs.map(|(key, value)| (key.to_owned(), value.into())).collect();
    let reserved: Vec<_> = labels.keys().map(String::as_str).filter(|key| is_reserved(key)).collect();
    ensure!(
        reserved.is_empty(),
        "kubelet exited: unknown 'kubernetes.io' or 'k8s.io' labels specified with --node-labels: [{}]",
        reserved.join(" ")
    );
    Ok(labels)
}

fn is_reserved(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else { return false };
    let under = |parents: [&str; 2]| parents.iter().any(|parent| format!(".{domain}").ends_with(parent));
    under([".kubernetes.io", ".k8s.io"])
        && !under([".node.kubernetes.io", ".kubelet.kubernetes.io"])
        && !SELF_SET_LABELS.contains(&key)
}

fn taint(text: &str) -> Result<Value> {
    let Some((pair, effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute"))) = text.split_once(':')
    else {
        bail!("kubelet exited: invalid taint spec: {text}");
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(json!({"key": key, "value": value, "effect": effect}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_may_not_give_itself_reserved_labels() {
        for key in ["node-role.kubernetes.io/worker", "kubernetes.io/role", "x.k8s.io/y"] {
            assert!(labels(&Config::of(&format!("--node-label {key}=a"))).is_err(), "{key}");
        }
        for key in ["disk", "notk8s.io/y", "a.node.kubernetes.io/pool", "topology.kubernetes.io/zone"] {
            assert_eq!(labels(&Config::of(&format!("--node-label {key}=a"))).unwrap()[key], "a");
        }
    }
}
