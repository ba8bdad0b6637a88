//! The changes of a spec that a running cluster cannot take.

use super::change::{differences, example_node};
use crate::distro::{self, FixedSetting};
use anyhow::{Result, ensure};
use nodeseed_core::model::node::Node;
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::{Cni, Release, Role, Spec, Version};
use std::collections::{BTreeMap, BTreeSet};

const NEVER_CHANGE: [&str; 7] =
    ["name", "distribution", "podCidrs", "serviceCidrs", "datastore", "apiPort", "generations.server"];

/// Names every reason at once.
pub(crate) fn check(from: &Spec, to: &Spec, nodes: &[Node]) -> Result<()> {
    let mut faults = Vec::new();
    let changed = differences(from, to);
    for fixed in NEVER_CHANGE.iter().chain(distro::of(from).fixed_keys()) {
        let is_under = |key: &str| {
            key.strip_prefix(fixed).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if changed.iter().any(|difference| is_under(&difference.key)) {
            faults.push(format!(
                "{fixed}: cannot change once the cluster exists; put it back, or create a new cluster"
            ));
        }
    }
    if faults.is_empty() {
        faults.extend(fixed_setting_faults(from, to, nodes)?);
    }
    if to.generations.agent < from.generations.agent {
        faults.push(format!(
            "generations.agent: the cluster is at {}; this directory is out of date",
            from.generations.agent
        ));
    }
    for pool in nodes.iter().filter_map(|node| node.pool.as_deref()).collect::<BTreeSet<_>>() {
        if from.role_of(pool).is_some() && from.role_of(pool) != to.role_of(pool) {
            faults.push(format!("pools.{pool}: has nodes, so it must stay, with its role; take them out with `nodeseed remove`"));
        }
    }
    let network = |spec: &Spec| spec.cni.as_ref().map_or("flannel", Cni::name);
    if network(from) != network(to) && ![network(from), network(to)].contains(&"none") {
        faults.push(
            "cni: a pod network cannot be exchanged under running pods; put it back, or create a new cluster"
                .into(),
        );
    }
    if from.version != to.version && from.distribution == to.distribution {
        let running: Vec<Version> =
            nodes.iter().filter(|node| node.is_server).filter_map(|node| node.version).collect();
        faults.extend(version_fault(&to.version, &running).map(|fault| format!("version: {fault}")));
        let is_behind = |runs: Version| matches!(to.version, Release::Exact(wanted) if runs < wanted);
        let foreign = nodes.iter().filter(|node| node.is_server && node.pool.is_none());
        faults.extend(foreign.filter(|node| node.version.is_some_and(is_behind)).map(|node| {
            format!(
                "version: nodeseed did not build the server {}; upgrade or replace that one first",
                node.name
            )
        }));
    }
    let lines: Vec<String> = faults.iter().map(|fault| format!("cluster.yaml: {fault}")).collect();
    ensure!(faults.is_empty(), BadInput(format!("{}\nnothing was changed", lines.join("\n"))));
    Ok(())
}

/// Goes by what each pool would run, wherever that was written.
fn fixed_setting_faults(from: &Spec, to: &Spec, nodes: &[Node]) -> Result<Vec<String>> {
    let by_pool = |spec: &Spec| -> Result<BTreeMap<String, Vec<FixedSetting>>> {
        let settings =
            |pool: String| Ok((pool.clone(), distro::of(spec).fixed_settings(&example_node(spec, &pool)?)));
        spec.pools_or_default().into_keys().map(settings).collect()
    };
    let (before, occupied) =
        (by_pool(from)?, BTreeSet::from_iter(nodes.iter().filter_map(|node| node.pool.as_deref())));
    let servers = |wanted: fn(bool) -> bool| {
        let is_one = |pool: &str| from.role_of(pool) == Some(Role::Server) && wanted(occupied.contains(pool));
        Vec::from_iter(before.iter().filter(|(pool, _)| is_one(pool)).flat_map(|(_, settings)| settings))
    };
    let of_servers =
        Some(servers(|has_nodes| has_nodes)).filter(|it| !it.is_empty()).unwrap_or_else(|| servers(|_| true));
    let mut faults = Vec::new();
    for (pool, settings) in by_pool(to)? {
        let earlier = before.get(&pool).filter(|_| from.role_of(&pool) == to.role_of(&pool));
        for setting in
            settings.iter().filter(|setting| earlier.is_none_or(|earlier| !earlier.contains(setting)))
        {
            let has_begun = earlier.is_some() && occupied.contains(pool.as_str());
            let fault = if setting.name.contains("encryption")
                && (has_begun || !of_servers.contains(&setting) && setting.is_shared)
            {
                "cannot change once the cluster exists: its servers would not share one key, and could not read each other's Secrets; put it back"
            } else if setting.is_shared && (has_begun || !of_servers.contains(&setting)) {
                "cannot change once the cluster exists, and is the same on every server; put it back, or create a new cluster"
            } else if has_begun {
                "never changes on a node that has joined, which would start on other data; put it back, or add a pool for new nodes"
            } else {
                continue;
            };
            faults.push(format!("pools.{pool}: {} {fault}", setting.name));
        }
    }
    Ok(faults)
}

fn version_fault(wanted: &Release, running: &[Version]) -> Option<String> {
    let Release::Exact(wanted) = wanted else {
        return Some("a channel could lead each node to another release; name one, like v1.34.3+k3s1".into());
    };
    let (oldest, newest) = (running.iter().min()?, running.iter().max()?);
    if wanted < newest {
        Some(format!("a server runs {newest}, and there is no downgrade; write that or a later version"))
    } else if wanted.minor > oldest.minor + 1 {
        Some(format!(
            "a server runs {oldest}, and no minor version may be skipped; apply a v1.{} first",
            oldest.minor + 1
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::change::tests::spec;

    fn refusal(change: &str, running: &[&str]) -> String {
        let server = |version: &&str| Node {
            is_server: true,
            version: version.parse().ok(),
            pool: Some("server".into()),
            ..Node::default()
        };
        let nodes: Vec<Node> = running.iter().map(server).collect();
        check(&spec("kubeadm", ""), &spec("kubeadm", change), &nodes)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn a_version_may_only_rise_by_one_minor() {
        assert_eq!(refusal("version: v1.34.0", &["v1.33.4"]), "");
        assert!(refusal("version: v1.33.3", &["v1.33.4"]).contains("no downgrade"));
        assert!(refusal("version: v1.35.0", &["v1.33.4"]).contains("apply a v1.34 first"));
        assert!(refusal("version: v1.35.0", &["v1.34.3", "v1.33.4"]).contains("apply a v1.34 first"));
        assert!(refusal("version: v1.33.9", &["v1.34.3", "v1.33.4"]).contains("no downgrade"));
    }

    fn refused(distribution: &str, change: &str) -> Option<String> {
        let node =
            |pool: &str| Node { is_server: pool == "server", pool: Some(pool.into()), ..Node::default() };
        let checked =
            check(&spec(distribution, ""), &spec(distribution, change), &[node("server"), node("agent")]);
        checked.err().map(|error| error.to_string())
    }

    #[test]
    fn what_locates_the_data_or_identifies_the_cluster_is_refused_wherever_it_is_written() {
        let drop_in = "pools: {server: {files: [{path: /etc/rancher/k3s/config.yaml.d/a.yaml, content: 'data-dir: /hush'}]}}";
        for (distribution, change, named) in [
            ("k3s", "k3s: {config: {data-dir: /srv}}", "data-dir"),
            ("k3s", "pools: {server: {k3s: {config: {data-dir: /srv}}}}", "data-dir"),
            ("k3s", "pools: {agent: {env: {K3S_DATA_DIR: /hush}}}", "K3S_DATA_DIR"),
            ("k3s", "pools: {server: {env: {K3S_CONFIG_FILE: /hush}}}", "K3S_CONFIG_FILE"),
            ("k3s", drop_in, "`data-dir` in one of its `files`"),
            ("k3s", "pools: {server: {k3s: {config: {cluster-cidr: 10.9.0.0/16}}}}", "cluster-cidr"),
            (
                "k3s",
                "pools: {more: {role: server, k3s: {config: {service-cidr: 10.9.0.0/16}}}}",
                "service-cidr",
            ),
            ("k3s", "k3s: {config: {etcd-arg: [--force-new-cluster]}}", "force-new-cluster"),
            ("k3s", "k3s: {config: {kube-apiserver-arg: [etcd-prefix=/other]}}", "etcd-prefix"),
            ("k3s", "k3s: {config: {secrets-encryption: true}}", "share one key"),
            (
                "k3s",
                "pools: {more: {role: server, k3s: {config: {secrets-encryption: true}}}}",
                "share one key",
            ),
            ("kubeadm", "kubeadm: {cluster: {etcd: {local: {dataDir: /srv}}}}", "dataDir"),
            (
                "kubeadm",
                "kubeadm: {cluster: {etcd: {local: {extraArgs: [{name: data-dir, value: /srv}]}}}}",
                "dataDir",
            ),
            (
                "kubeadm",
                "kubeadm: {cluster: {etcd: {external: {endpoints: ['https://hush']}}}}",
                "etcd.external",
            ),
            (
                "kubeadm",
                "pools: {server: {kubeadm: {cluster: {networking: {podSubnet: 10.9.0.0/16}}}}}",
                "podSubnet",
            ),
            ("kubeadm", "kubeadm: {cluster: {certificatesDir: /srv}}", "certificatesDir"),
            (
                "kubeadm",
                "kubeadm: {cluster: {apiServer: {extraArgs: {encryption-provider-config: /a}}}}",
                "share one key",
            ),
        ] {
            let refusal = refused(distribution, change).unwrap_or_default();
            assert!(refusal.contains(named) && !refusal.contains("hush"), "{change}: {refusal}");
        }
    }

    #[test]
    fn the_same_value_in_other_words_is_no_change_and_a_new_pool_may_have_its_own_folder() {
        for (distribution, change) in [
            ("k3s", "k3s: {config: {data-dir: /var/lib/rancher/k3s/, cluster-cidr: 10.42.0.0/16}}"),
            ("k3s", "pools: {more: {role: server, k3s: {config: {data-dir: /srv}}}}"),
            ("k3s", "k3s: {config: {etcd-arg: [quota-backend-bytes=1]}}"),
            (
                "kubeadm",
                "kubeadm: {cluster: {etcd: {local: {dataDir: /var/lib/etcd/, extraArgs: {snapshot-count: '9'}}}}}",
            ),
        ] {
            assert_eq!(refused(distribution, change), None, "{change}");
        }
    }

    #[test]
    fn what_never_changes_is_refused_all_at_once() {
        let change = "name: d, podCidrs: [10.9.0.0/16], datastore: {endpoint: 'https://x'}, endpoint: api, pools: {server: null}";
        let refusal = refusal(change, &["v1.33.4"]);
        for key in ["name", "podCidrs", "datastore", "endpoint", "pools.server"] {
            assert!(refusal.contains(&format!("cluster.yaml: {key}: ")), "{key} in {refusal}");
        }
    }
}
