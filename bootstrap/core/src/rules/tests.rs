//! Three servers and five agents, with a keeper whose every write succeeds at once.

use super::round::{Action, Memory, Seen};
use super::{departures, keeper};
use crate::model::cluster_state::{ClusterState, Earlier, parse_spec};
use crate::model::etcd::{EtcdMember, EtcdView, JoinNote};
use crate::model::node::{Labels, Node, Nodes, Remaining};
use crate::model::reports::{Report, Terms, VerifiedReport};
use crate::model::roster::Entry;
use jiff::Timestamp;
use serde_json::json;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub(super) struct Cluster {
    pub state: ClusterState,
    pub nodes: Nodes,
    pub members: Vec<EtcdMember>,
    pub pods: BTreeMap<String, Vec<Remaining>>,
    pub joiner: Option<JoinNote>,
    pub renewal_stops_etcd: bool,
    pub memory: Memory,
    pub now: Instant,
    pub done: Vec<Action>,
}

impl Cluster {
    pub(super) fn new() -> Self {
        Self::released(&[])
    }

    /// With the first release on these nodes.
    pub(super) fn released(old: &[&str]) -> Self {
        let node = |name: &str| {
            let (is_server, signs) = (name.starts_with('s'), !old.contains(&name));
            let pool = Some(if is_server { "server" } else { "agent" }.to_owned());
            let report = Report { pool: pool.clone(), ..Report::default() };
            Node {
                name: name.into(),
                uid: name.into(),
                version: "v1.33.4".parse().ok(),
                labels: Labels {
                    id: Some(name.into()),
                    pool,
                    is_server,
                    signs,
                    serial: Some(0),
                    ..Labels::default()
                },
                report: signs.then(|| VerifiedReport { id: name.into(), is_server, report }),
                ..Node::default()
            }
        };
        let member =
            |id| EtcdMember { id, node: format!("s{id}"), address: None, learner: false, reachable: true };
        let pools = json!({"server": {"drainDeadline": "1m"}, "agent": {"batch": 2}});
        let spec = json!({"name": "c", "distribution": "kubeadm", "version": "v1.33.4", "pools": pools});
        let mut cluster = Self {
            state: ClusterState { spec, ..ClusterState::default() },
            nodes: ["s1", "s2", "s3", "a1", "a2", "a3", "a4", "a5"]
                .map(|name| (name.into(), node(name).into()))
                .into(),
            members: [1, 2, 3].map(member).into(),
            pods: BTreeMap::new(),
            joiner: None,
            renewal_stops_etcd: false,
            memory: Memory::default(),
            now: Instant::now(),
            done: Vec::new(),
        };
        cluster.rounds();
        cluster
    }

    pub(super) fn node(&mut self, name: &str) -> &mut Node {
        Rc::make_mut(self.nodes.get_mut(name).unwrap())
    }

    pub(super) fn report(&mut self, name: &str) -> &mut Report {
        &mut self.node(name).report.as_mut().unwrap().report
    }

    pub(super) fn entry(&self, name: &str) -> &Entry {
        &self.state.roster.nodes[name]
    }

    pub(super) fn turn_label(&self, name: &str) -> &str {
        self.nodes[name].labels.progress.turn.as_deref().unwrap_or_default()
    }

    pub(super) fn change(&mut self, pool: &str) {
        let earlier = Earlier { spec: self.state.spec.clone(), serials: BTreeMap::new(), trial: None };
        self.state.earlier = Some(earlier);
        self.state.orders.serials.insert(pool.into(), 1);
    }

    pub(super) fn remove(&mut self, name: &str, deadline: &str, patience: Option<&str>) {
        let terms =
            Terms { deadline: deadline.parse().unwrap(), patience: patience.map(|it| it.parse().unwrap()) };
        departures::order(self.state.roster.nodes.get_mut(name).unwrap(), terms);
    }

    pub(super) fn kill(&mut self, name: &str) {
        self.node(name).silent_since = Some(Timestamp::UNIX_EPOCH);
        self.members
            .iter_mut()
            .filter(|member| member.node == name)
            .for_each(|member| member.reachable = false);
    }

    pub(super) fn hold_pod(&mut self, name: &str) {
        self.pods
            .insert(name.into(), vec![Remaining { pod: "shop/db-0".into(), hold: Some("is held".into()) }]);
    }

    pub(super) fn end_turn(&mut self, name: &str, failure: Option<&str>) {
        let grant = self.nodes[name].order.as_ref().unwrap().turn.unwrap();
        let report = self.report(name);
        report.serial = grant.serial.filter(|_| failure.is_none()).unwrap_or(report.serial);
        (report.sequence, report.renews, report.failure) =
            (report.sequence + 1, false, failure.map(String::from));
        self.rounds();
    }

    /// Who has a turn or is leaving.
    pub(super) fn busy(&self) -> String {
        let words = self.state.roster.nodes.iter().filter_map(|(name, entry)| {
            let turn = entry.turn.as_ref().map(|turn| if turn.is_granted { "granted" } else { "reserved" });
            Some(format!("{name} {}", turn.or(entry.departure.as_ref().map(|_| "leaving"))?))
        });
        Vec::from_iter(words).join(", ")
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.rounds();
    }

    /// Enough for all that needs no time, and no answer from a node.
    pub(super) fn rounds(&mut self) {
        (0..5).for_each(|_| self.round());
    }

    pub(super) fn round(&mut self) {
        self.now += Duration::from_millis(1);
        let view = EtcdView { members: self.members.clone(), began: self.now, ended: self.now };
        self.memory.note_etcd(Some(&view));
        let left = |node: &Node| (node.name.clone(), self.pods.get(&node.name).cloned().unwrap_or_default());
        let seen = Seen {
            spec: &parse_spec(&self.state.spec).unwrap(),
            nodes: &self.nodes,
            etcd: Some(&view),
            pods: &keeper::drained(&self.state.roster, &self.nodes).map(left).collect(),
            joiner: self.joiner.as_ref(),
            renewal_stops_etcd: self.renewal_stops_etcd,
            now: self.now,
            today: Timestamp::from_second(1_800_000_000).unwrap(),
        };
        for (action, _) in keeper::decide(&mut self.state, &seen, &mut self.memory).actions {
            self.done.push(action.clone());
            match action {
                Action::Update(target, update) => {
                    let Some(node) = self.nodes.get_mut(&target.name).map(Rc::make_mut) else { continue };
                    node.labels.is_server &= !update.drops_server_label;
                    (node.order, node.labels.progress, node.is_unschedulable) =
                        (update.order, update.labels, update.is_unschedulable);
                }
                Action::Delete(target) => drop(self.nodes.remove(&target.name)),
                Action::RemoveServer(removal) => {
                    self.nodes.remove(&removal.name);
                    self.members.retain(|member| Some(member.id) != removal.member);
                }
            }
        }
    }
}
