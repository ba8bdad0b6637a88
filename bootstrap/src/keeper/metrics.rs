//! The keeper's Prometheus metrics. No label names a node or an address, since anybody may ask.

use jiff::Timestamp;
use nodeseed_core::model::backup::PlaceStatus;
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::node::Node;
use nodeseed_core::model::roster::Entry;
use nodeseed_core::rules::round::Seen;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const NODE_STATES: [&str; 7] = ["ready", "not_ready", "silent", "joining", "changing", "leaving", "failed"];
const MEMBER_STATES: [&str; 3] = ["voting", "learning", "unreachable"];

type Labels = Vec<(&'static str, &'static str)>;

/// As of the keeper's latest round.
#[derive(Clone, Default)]
pub(crate) struct Figures {
    nodes: Vec<(Labels, i64)>,
    members: Vec<(Labels, i64)>,
    behind: i64,
    is_halted: bool,
    held: i64,
    first_expiry: Option<Timestamp>,
    issued: Timestamp,
}

fn role(entry: &Entry) -> &'static str {
    if entry.is_server { "server" } else { "agent" }
}

fn node_state(entry: &Entry, node: Option<&Node>) -> &'static str {
    match node {
        _ if entry.failure.is_some() => "failed",
        _ if entry.departure.is_some() => "leaving",
        _ if entry.turn.is_some() => "changing",
        Some(node) if node.is_live() && entry.id.is_some() && entry.report.is_none() => "joining",
        Some(node) if node.is_ready => "ready",
        Some(node) if node.is_live() => "not_ready",
        _ => "silent",
    }
}

fn member_state(member: &EtcdMember) -> &'static str {
    match member {
        EtcdMember { reachable: false, .. } => "unreachable",
        EtcdMember { learner: true, .. } => "learning",
        _ => "voting",
    }
}

impl Figures {
    pub(super) fn of(state: &ClusterState, seen: &Seen, held: usize) -> Self {
        let entries = || state.roster.nodes.values();
        let found = Vec::from_iter(
            state.roster.nodes.iter().map(|(name, it)| (role(it), node_state(it, it.node(name, seen.nodes)))),
        );
        let kinds = ["server", "agent"].into_iter().flat_map(|role| NODE_STATES.map(|state| (role, state)));
        let nodes = kinds.map(|kind| {
            (vec![("role", kind.0), ("state", kind.1)], found.iter().filter(|it| **it == kind).count() as i64)
        });
        let members = seen.etcd.filter(|view| !view.members.is_empty()).into_iter().flat_map(|view| {
            MEMBER_STATES.map(|state| {
                (
                    vec![("state", state)],
                    view.members.iter().filter(|it| member_state(it) == state).count() as i64,
                )
            })
        });
        Self {
            nodes: nodes.collect(),
            members: members.collect(),
            behind: entries().filter(|entry| state.is_behind(entry)).count() as i64,
            is_halted: entries().any(|entry| entry.failure.is_some()),
            held: held as i64,
            first_expiry: entries().filter_map(|entry| entry.report.as_ref()?.expires).min(),
            issued: state.issued,
        }
    }
}

/// `figures` is None on a server that is not the keeper. `authority` is when the cluster's authority expires.
pub(crate) fn text(
    figures: Option<&Figures>,
    authority: Option<Timestamp>,
    backups: &[PlaceStatus],
    now: Timestamp,
) -> String {
    let mut registry = Registry::with_prefix("nodeseed");
    let mut add = |name: &str, help: &str, values: &[(Labels, i64)]| {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(labels).set(*value);
        }
        registry.register(name, help, family);
    };
    let only = |value: i64| [(Labels::new(), value)];
    add("keeper", "Whether this server is the keeper", &only(figures.is_some().into()));
    if let Some(figures) = figures {
        let ends = [("nodes", figures.first_expiry), ("authority", authority)].into_iter();
        let days =
            ends.filter_map(|(of, end)| Some((vec![("of", of)], end?.duration_since(now).as_hours() / 24)));
        add("nodes", "Nodes, by role and state", &figures.nodes);
        add("etcd_members", "Members of the embedded etcd, by state", &figures.members);
        add("rollout_nodes_behind", "Nodes that have yet to change to the spec", &only(figures.behind));
        add("rollout_halted", "Whether a failure has halted the rollout", &only(figures.is_halted.into()));
        add(
            "sweep_held_nodes",
            "Nodes past removeAfter that stay because many fell silent together",
            &only(figures.held),
        );
        add("certificate_days_left", "Days until the first certificate expires", &Vec::from_iter(days));
        let newest = backups.iter().filter_map(|place| place.newest.as_ref()).map(|id| id.time).max();
        let age = Vec::from_iter(newest.map(|time| (Labels::new(), now.duration_since(time).as_secs())));
        add("backup_age_seconds", "Time since the newest good backup was taken", &age);
        let failing = backups.iter().filter(|place| place.problem.is_some()).count();
        add("backup_failing_places", "Places to which the keeper cannot back up", &only(failing as i64));
        add(
            "tickets_age_seconds",
            "Time since tickets were last issued",
            &only(now.duration_since(figures.issued).as_secs()),
        );
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string can be written");
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodeseed_core::model::backup::BackupId;
    use nodeseed_core::spec::yaml;

    #[test]
    fn the_example_alerts_use_only_metrics_that_exist() {
        let day = |number: i64| Timestamp::from_second(number * 86_400).unwrap();
        let one = vec![(Labels::new(), 1)];
        let figures =
            Figures { nodes: one.clone(), members: one, first_expiry: Some(day(30)), ..Figures::default() };
        let newest = Some(BackupId::new(day(0), "c", Default::default(), 0));
        let served =
            text(Some(&figures), Some(day(900)), &[PlaceStatus { newest, ..Default::default() }], day(1));
        assert!(served.contains("nodeseed_backup_age_seconds 86400\n"), "{served}");
        assert!(served.contains("nodeseed_certificate_days_left{of=\"nodes\"} 29\n"), "{served}");
        let rules = yaml::read(include_bytes!("../../../images/prometheus/alerts.yaml")).unwrap();
        let (rules, name) = (
            rules["groups"][0]["rules"].as_array().unwrap(),
            regex_lite::Regex::new(r"nodeseed_\w+").unwrap(),
        );
        for rule in rules {
            let used = Vec::from_iter(name.find_iter(rule["expr"].as_str().unwrap()));
            assert!(
                !used.is_empty()
                    && used.iter().all(|it| served.contains(&format!("# TYPE {} ", it.as_str()))),
                "{rule}"
            );
        }
        assert!(!text(None, None, &[], day(1)).contains("nodeseed_nodes"));
    }
}
