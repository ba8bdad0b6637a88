//! The changes of a spec that a running cluster cannot take.

use super::admin::Admin;
use super::change::{Change, differences};
use super::example::{self, Examples};
use crate::distro::{self, FixedSetting};
use anyhow::{Result, bail, ensure};
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::node::Nodes;
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::{Cni, Release, Role, Spec, Version};
use std::collections::{BTreeMap, BTreeSet};

const NEVER_CHANGE: [&str; 5] = ["name", "distribution", "datastore", "apiPort", "generations.server"];

/// What `apply` needs to know of a node.
struct Node {
    name: String,
    pool: Option<String>,
    is_server: bool,
    /// The later of its kubelet's and its programs'.
    version: Option<Version>,
}

/// Names every reason at once.
pub(crate) fn check(state: &ClusterState, change: &Change, nodes: &Nodes) -> Result<()> {
    let nodes = Vec::from_iter(nodes.values().map(|node| {
        let entry = state.roster.nodes.get(&node.name);
        let report = entry.and_then(|entry| entry.report.as_ref());
        Node {
            name: node.name.clone(),
            pool: report.map_or(node.labels.pool.clone(), |report| report.pool.clone()),
            is_server: entry.map_or(node.labels.is_server, |entry| entry.is_server),
            version: node.version.max(report.and_then(|report| report.version)),
        }
    }));
    let mut faults = trial_faults(state, change)?;
    for from in [&state.spec].into_iter().chain(state.orders.trial.iter().map(|trial| &trial.spec)) {
        let from = parse_spec(from)?;
        let is_lower = matches!((&change.to.version, &from.version), (Release::Exact(to), Release::Exact(from)) if to < from);
        if let Some((name, _)) = state.roster.nodes.iter().find(|(_, entry)| entry.is_granted() && is_lower) {
            faults.push(format!("version: {name} is being upgraded now; wait until its turn has ended"));
        }
        let new = Vec::from_iter(
            spec_faults(&from, change.to, &nodes)?.into_iter().filter(|fault| !faults.contains(fault)),
        );
        faults.extend(new);
    }
    let lines: Vec<String> = faults.iter().map(|fault| format!("cluster.yaml: {fault}")).collect();
    ensure!(faults.is_empty(), BadInput(format!("{}\nnothing was changed", lines.join("\n"))));
    Ok(())
}

/// Some releases of etcd can be reached only through another.
pub(crate) async fn check_etcd(admin: &Admin, from: &Spec, to: &Spec, nodes: &Nodes) -> Result<()> {
    if from.version == to.version || !to.has_embedded_etcd() {
        return Ok(());
    }
    let running =
        Vec::from_iter(nodes.values().filter(|node| node.labels.is_server).filter_map(|node| node.version));
    let server = example::server(to)?;
    match admin.call(async |api| distro::of(to).etcd_upgrade_fault(api, &server, &running).await).await? {
        Some(fault) => bail!(BadInput(format!("cluster.yaml: version: {fault}\nnothing was changed"))),
        None => Ok(()),
    }
}

fn trial_faults(state: &ClusterState, Change { to, trial, .. }: &Change) -> Result<Vec<String>> {
    let (from, mut faults) = (parse_spec(&state.spec)?, Vec::new());
    for pool in trial {
        let mut nodes = state.roster.nodes.iter().filter(|(_, entry)| entry.pool() == Some(pool));
        if to.role_of(pool).is_none() || from.role_of(pool) != to.role_of(pool) {
            faults
                .push(format!("pools.{pool}: --pool takes a pool that both this file and the cluster have"));
        } else if let Some((name, _)) = nodes.find(|(_, entry)| state.roster.is_inherited || !entry.signs) {
            faults.push(format!("pools.{pool}: the nodeseed of {name} or of the keeper is too old for --pool; upgrade it first"));
        }
    }
    // Agents take these from what the servers run.
    let of_servers = |spec: &Spec| (spec.version.clone(), distro::of(spec).settings_from_cluster(spec));
    let has_agents = trial.iter().any(|pool| to.role_of(pool) == Some(Role::Agent));
    let mut left_out = to
        .pools_or_default()
        .into_keys()
        .filter(|pool| to.role_of(pool) == Some(Role::Server) && !trial.contains(pool));
    if let Some(pool) = left_out.next().filter(|_| has_agents && of_servers(&from) != of_servers(to)) {
        faults.push(format!(
            "`version` and `kubeadm.kubelet` reach agents only after the servers; add `--pool {pool}`"
        ));
    }
    Ok(faults)
}

fn spec_faults(from: &Spec, to: &Spec, nodes: &[Node]) -> Result<Vec<String>> {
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
    Ok(faults)
}

/// Goes by what each pool would run, wherever that was written.
fn fixed_setting_faults(from: &Spec, to: &Spec, nodes: &[Node]) -> Result<Vec<String>> {
    let by_pool = |spec: &Spec| -> Result<BTreeMap<String, Vec<FixedSetting>>> {
        let examples = Examples::of(spec);
        let settings =
            |pool: &String| Ok((pool.clone(), distro::of(spec).fixed_settings(&examples.node(pool)?)));
        examples.pools().map(settings).collect()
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
    use crate::operator::change::tests::{spec, state, whole};
    use nodeseed_core::model::node::{self, Labels};
    use nodeseed_core::model::reports::Report;
    use nodeseed_core::model::roster::{Entry, Turn};

    fn nodes(pools_and_versions: &[(&str, &str)]) -> Nodes {
        let node = |(number, (pool, version)): (usize, &(&str, &str))| {
            let labels =
                Labels { is_server: *pool == "server", pool: Some((*pool).into()), ..Labels::default() };
            let name = format!("n{number}");
            (
                name.clone(),
                node::Node { name, version: version.parse().ok(), labels, ..Default::default() }.into(),
            )
        };
        pools_and_versions.iter().enumerate().map(node).collect()
    }

    fn refusal(change: &str, running: &[&str]) -> String {
        let nodes = nodes(&Vec::from_iter(running.iter().map(|version| ("server", *version))));
        let checked = check(&state(&spec("kubeadm", "")), &whole(&spec("kubeadm", change)), &nodes);
        checked.err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn an_upgrade_can_be_withdrawn_until_it_has_taken_effect() {
        for (installed, is_granted, words) in [
            ("v1.33.4", false, "Ok"),
            ("v1.33.4", true, "being upgraded"),
            ("v1.34.0", false, "no downgrade"),
        ] {
            let mut state = state(&spec("kubeadm", "version: v1.34.0"));
            let report = Some(Report {
                pool: Some("server".into()),
                version: installed.parse().ok(),
                ..Report::default()
            });
            let turn = Some(Turn { is_granted, ..Turn::default() });
            state
                .roster
                .nodes
                .insert("n0".into(), Entry { is_server: true, report, turn, ..Entry::default() });
            let verdict = format!(
                "{:?}",
                check(&state, &whole(&spec("kubeadm", "")), &nodes(&[("server", "v1.33.4")]))
            );
            assert!(verdict.contains(words), "{words}: {verdict}");
        }
    }

    #[test]
    fn a_pool_is_tried_alone_only_with_what_can_reach_it_alone() {
        for (pools, change, words) in [
            (&["agent"][..], "pools: {agent: {env: {A: b}}}", "Ok"),
            (&["agent"], "version: v1.34.0", "add `--pool server`"),
            (&["agent"], "kubeadm: {kubelet: {maxPods: 9}}", "add `--pool server`"),
            (&["agent", "server"], "version: v1.34.0", "Ok"),
            (&["new"], "pools: {new: {}}", "both this file and the cluster"),
        ] {
            let to = spec("kubeadm", change);
            let trial = Change { trial: pools.iter().map(|&pool| pool.into()).collect(), ..whole(&to) };
            let verdict = format!(
                "{:?}",
                check(&state(&spec("kubeadm", "")), &trial, &nodes(&[("server", "v1.33.4")]))
            );
            assert!(verdict.contains(words), "{words}: {verdict}");
        }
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
        let checked = check(
            &state(&spec(distribution, "")),
            &whole(&spec(distribution, change)),
            &nodes(&[("server", ""), ("agent", "")]),
        );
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
            ("k3s", "podCidrs: [10.9.0.0/16]", "cluster-cidr"),
            ("kubeadm", "serviceCidrs: [10.9.0.0/16]", "serviceSubnet"),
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
        let change = "name: d, apiPort: 7443, datastore: {endpoint: 'https://x'}, endpoint: api, pools: {server: null}";
        let refusal = refusal(change, &["v1.33.4"]);
        for key in ["name", "apiPort", "datastore", "endpoint", "pools.server"] {
            assert!(refusal.contains(&format!("cluster.yaml: {key}: ")), "{key} in {refusal}");
        }
    }
}
