//! A pass-through that says what a key of ours says is moved to that key, so that all of nodeseed follows it.

use super::arguments;
use crate::spec::cluster::default_role;
use crate::spec::mistake::{Collector, child_key};
use crate::spec::{DEFAULT_API_PORT, Endpoint, Role, Taint};
use ipnet::IpNet;
use serde_json::{Value, json};
use std::net::IpAddr;

/// A key of ours, and the pass-throughs that stand for it. After a space comes a flag among those at that key.
/// The port is first, since an endpoint may lack one.
pub(crate) const SOURCES_OF_THE_CLUSTER: [(&str, &[&str]); 6] = [
    (
        "apiPort",
        &[
            "kubeadm.init.localAPIEndpoint.bindPort",
            "kubeadm.join.controlPlane.localAPIEndpoint.bindPort",
            "kubeadm.cluster.apiServer.extraArgs secure-port",
        ],
    ),
    ("endpoint", &["kubeadm.cluster.controlPlaneEndpoint"]),
    (
        "podCidrs",
        &[
            "kubeadm.cluster.networking.podSubnet",
            "kubeadm.cluster.controllerManager.extraArgs cluster-cidr",
            "k3s.config.cluster-cidr",
            "k3s.config.kube-controller-manager-arg cluster-cidr",
        ],
    ),
    (
        "serviceCidrs",
        &[
            "kubeadm.cluster.networking.serviceSubnet",
            "kubeadm.cluster.apiServer.extraArgs service-cluster-ip-range",
            "kubeadm.cluster.controllerManager.extraArgs service-cluster-ip-range",
            "k3s.config.service-cidr",
            "k3s.config.kube-apiserver-arg service-cluster-ip-range",
        ],
    ),
    ("kubeProxy", &["kubeadm.cluster.proxy.disabled", "k3s.config.disable-kube-proxy"]),
    ("cni", &["k3s.config.flannel-backend"]),
];

/// `spec` is at `place`, and `machine` is a standalone server's `node`. Where two values disagree, the
/// pass-through is the one that runs; so it counts, and is reported.
pub(crate) fn take_ours(report: &mut Collector, place: &str, spec: &mut Value, machine: Option<&mut Value>) {
    if !spec.is_object() {
        return;
    }
    let mut given = Vec::new();
    collect(&mut given, place, spec);
    for (name, pool) in spec.get_mut("pools").and_then(Value::as_object_mut).into_iter().flatten() {
        let role = pool["role"].as_str().unwrap_or(default_role(name).name());
        if role == Role::Server.name() {
            collect(&mut given, &pool_key(place, name), pool);
        }
    }
    machine.into_iter().for_each(|machine| collect(&mut given, "node", machine));
    for (ours, _) in SOURCES_OF_THE_CLUSTER {
        for (_, key, theirs) in given.iter().filter(|(of, ..)| *of == ours) {
            let fix = format!("write it once, as `{ours}`");
            match as_ours(ours, theirs, spec) {
                None => report.add(key, format!("not a value that `{ours}` takes"), fix),
                Some(value) => {
                    if !set(spec, ours, value) {
                        report.add(
                            key,
                            format!("differs from `{ours}`, or from another key that stands for it"),
                            fix,
                        );
                    }
                    report.locate_at(&child_key(place, ours), key);
                }
            }
        }
    }
    let skips_proxy = |phases: &Vec<Value>| phases.iter().any(|phase| phase == "addon/kube-proxy");
    if spec["kubeadm"]["init"]["skipPhases"].as_array().is_some_and(skips_proxy)
        && !set(spec, "kubeProxy", false.into())
    {
        report.add(
            &child_key(place, "kubeProxy"),
            "`kubeadm.init.skipPhases` leaves kube-proxy out",
            "keep one of the two",
        );
    }
    take_for_pools(report, place, spec);
}

fn pool_key(place: &str, name: &str) -> String {
    child_key(&child_key(place, "pools"), name)
}

/// Takes each source out of `holder`, and notes whose it is, its key and its value.
fn collect(given: &mut Vec<(&'static str, String, Value)>, place: &str, holder: &mut Value) {
    for (ours, sources) in SOURCES_OF_THE_CLUSTER {
        for source in sources {
            let (path, flag) =
                source.split_once(' ').map_or((*source, None), |(path, flag)| (path, Some(flag)));
            let key = path.split('.').fold(place.to_owned(), |key, name| child_key(&key, name));
            let values = [path.to_owned(), format!("{path}+")].map(|path| remove(holder, &path, flag));
            // With `cni: none` nodeseed turns k3s's network policies off too, and servers must agree on that.
            if ours == "cni"
                && values[0] == ["none"]
                && holder["k3s"]["config"].get("disable-network-policy").is_none()
            {
                holder["k3s"]["config"]["disable-network-policy"] = false.into();
            }
            given.extend(values.concat().into_iter().map(|value| (ours, key.clone(), value)));
        }
    }
}

/// Takes out the value at `path`, or those of one flag there. A null stays: it takes out a key of ours.
fn remove(holder: &mut Value, path: &str, flag: Option<&str>) -> Vec<Value> {
    let (parent, name) = path.rsplit_once('.').unwrap_or_default();
    let map = holder.pointer_mut(&format!("/{}", parent.replace('.', "/"))).and_then(Value::as_object_mut);
    let Some(map) = map.filter(|map| map.get(name).is_some_and(|value| !value.is_null())) else {
        return Vec::new();
    };
    let Some(flag) = flag else { return Vec::from_iter(map.remove(name)) };
    let mut all = arguments(&map[name]).unwrap_or_default();
    let taken = Vec::from_iter(
        all.extract_if(.., |(it, value)| it == flag && value.is_some()).map(|(_, value)| json!(value)),
    );
    if !taken.is_empty() {
        let spell = |(name, value): (String, Option<String>)| {
            value.map_or(json!({&name: null}), |value| json!(format!("{name}={value}")))
        };
        map[name] = all.into_iter().map(spell).collect();
    }
    taken
}

/// The items of a list, or of text with commas.
fn words(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
    let texts =
        Vec::from_iter(items.map(|item| item.as_str().map_or_else(|| item.to_string(), String::from)));
    texts.join(",").split(',').map(str::trim).filter(|word| !word.is_empty()).map(String::from).collect()
}

fn as_ours(ours: &str, theirs: &Value, spec: &Value) -> Option<Value> {
    let words = words(theirs);
    let text = words.join(",");
    Some(match ours {
        "apiPort" => json!(text.parse::<u16>().ok()?),
        "endpoint" => {
            let mut endpoint: Endpoint = text.parse().ok()?;
            if endpoint.port == DEFAULT_API_PORT && !text.ends_with(&format!(":{DEFAULT_API_PORT}")) {
                endpoint.port = serde_json::from_value(spec["apiPort"].clone()).unwrap_or(DEFAULT_API_PORT);
            }
            json!(endpoint)
        }
        "kubeProxy" => json!(!text.to_lowercase().parse::<bool>().ok()?),
        "cni" => match text.as_str() {
            "none" if spec["cni"].is_object() && spec["cni"].get("flannel").is_none() => spec["cni"].clone(),
            "none" => json!("none"),
            "vxlan" | "host-gw" | "wireguard-native" => {
                let mut flannel =
                    Some(spec["cni"]["flannel"].clone()).filter(Value::is_object).unwrap_or_default();
                flannel["backend"] = json!(text.trim_end_matches("-native"));
                json!({"flannel": flannel})
            }
            _ => return None,
        },
        _ => json!(
            words.iter().map(|word| Some(word.parse::<IpNet>().ok()?.trunc())).collect::<Option<Vec<_>>>()?
        ),
    })
}

/// False if the spec had another value.
fn set(spec: &mut Value, ours: &str, value: Value) -> bool {
    let before = std::mem::replace(&mut spec[ours], value);
    let is_same = match ours {
        "endpoint" => before
            .as_str()
            .and_then(|text| text.parse::<Endpoint>().ok())
            .is_some_and(|it| json!(it) == spec[ours]),
        "cni" => {
            before["flannel"].is_object() && before["flannel"]["backend"].is_null() && spec[ours].is_object()
        }
        _ => before == json!([]),
    };
    is_same || before.is_null() || before == spec[ours]
}

/// k3s's `node-taint` adds to `taints`, and its `node-ip` is the node's `address`.
fn take_for_pools(report: &mut Collector, place: &str, spec: &mut Value) {
    let mut taints_in = |place: &str, holder: &mut Value| {
        let given =
            ["k3s.config.node-taint", "k3s.config.node-taint+"].map(|path| remove(holder, path, None));
        let taints =
            given.concat().iter().flat_map(words).map(|word| word.parse()).collect::<Result<Vec<Taint>, _>>();
        let key =
            ["k3s", "config", "node-taint"].iter().fold(place.to_owned(), |key, name| child_key(&key, name));
        taints
            .inspect_err(|_| report.add(&key, "not a taint", "write each like key=value:NoSchedule"))
            .unwrap_or_default()
    };
    let of_all = taints_in(place, spec);
    if !of_all.is_empty() && spec["pools"].as_object().is_none_or(|pools| pools.is_empty()) {
        spec["pools"] = json!({"server": {}, "agent": {}});
    }
    let pools = spec.get_mut("pools").and_then(Value::as_object_mut).into_iter().flatten();
    for (name, pool) in pools.filter(|(_, pool)| pool.is_object()) {
        for taint in [of_all.clone(), taints_in(&pool_key(place, name), pool)].concat() {
            let mut taints = pool["taints"].as_array().cloned().unwrap_or_default();
            if !taints.contains(&json!(taint)) {
                taints.push(json!(taint));
                pool["taints"] = taints.into();
            }
        }
        take_address(pool);
    }
}

pub(crate) fn take_address(pool: &mut Value) {
    let first = words(&pool["k3s"]["config"]["node-ip"]).first().and_then(|word| word.parse::<IpAddr>().ok());
    if first.is_some() && pool["address"].is_null() {
        pool["address"] = json!(first);
    }
}
