//! What `status` and `up` show.

use crate::addons::status::AddonStatus;
use crate::config::{Role, Spec};
use crate::node::board::HEARTBEAT;
use crate::node::clones;
use crate::node::status::{Activity, NodeStatus};
use crate::problem::Problem;
use crate::records::Brief;
use crate::secret::scrub;
use anyhow::Result;
use nodeseed_protocol::{Keyring, Nodes, Purpose, State, View};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub name: String,
    pub state: State,
    pub era: u64,
    pub cluster: Option<String>,
    /// The name of the server that founds the cluster, or did. A refilled seed does not know.
    pub founder: Option<String>,
    pub warnings: Vec<Problem>,
    pub nodes: Vec<Sighting>,
    /// As the keeper last told of them.
    pub addons: Vec<AddonStatus>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    #[serde(flatten)]
    pub status: NodeStatus,
    pub seen_seconds_ago: u64,
}

impl Overview {
    pub fn new(name: &str, keys: &Keyring, view: &View, mut heard: Nodes) -> Result<Self> {
        let cluster =
            Brief::open(&view.records, &keys.server)?.and_then(|brief| brief.cluster().map(str::to_owned));
        heard.nodes.sort_by_key(|node| node.age_ms);
        let (mut nodes, mut machines) = (Vec::new(), BTreeSet::new());
        for node in heard.nodes {
            let plain = node.status.open(keys.of(node.status.role), Purpose::Status);
            let Some(said) = plain.and_then(|plain| serde_json::from_slice::<NodeStatus>(&plain).ok()) else {
                continue;
            };
            // Who it is follows from the keys that it used, not from its own word.
            let status = NodeStatus { id: node.status.node_id(), role: Some(node.status.role), ..said };
            let sighting =
                Sighting { status, seen_seconds_ago: node.age_ms / 1000 }.judged(cluster.as_deref());
            // A re-imaged machine has a new id: only its latest life is shown.
            let status = &sighting.status;
            if status.address.is_none() || machines.insert((status.role, status.name.clone(), status.address))
            {
                nodes.push(sighting);
            }
        }
        // The latest word counts: a keeper that died has not taken its own back.
        let mut addons = None;
        for Sighting { status, .. } in &mut nodes {
            let is_ours = status.role == Some(Role::Server) && status.progress.cluster == cluster;
            addons = addons.or(status.addons.take().filter(|_| is_ours));
        }
        let addons = addons.unwrap_or_default();
        nodes.sort_by(|a, b| (a.status.role, &a.status.name).cmp(&(b.status.role, &b.status.name)));
        let founder = view.founder.as_ref().map(|id| {
            nodes.iter().find(|node| node.status.id == *id).map_or(id, |node| &node.status.name).clone()
        });
        let live = nodes.iter().filter(|node| node.seen_seconds_ago <= 2 * HEARTBEAT.as_secs());
        let warnings = clones::warnings(live.map(|node| &node.status));
        let (name, state, era) = (name.into(), view.state, view.era);
        Ok(Self { name, state, era, cluster, founder, warnings, nodes, addons })
    }

    /// What `up` still waits for, such as "2 of 3 in pool server".
    pub fn shortfall(&self, spec: &Spec) -> Vec<String> {
        let healthy = || self.nodes.iter().map(|node| &node.status).filter(|status| status.healthy);
        let mut missing = Vec::new();
        for (name, pool) in spec.pools_or_default() {
            let joined =
                healthy().filter(|status| status.pool == name && status.role == spec.role_of(&name)).count();
            if let Some(count) = pool.count.filter(|&count| joined < count as usize) {
                missing.push(format!("{joined} of {count} joined in pool {name}"));
            }
        }
        if missing.is_empty()
            && (self.cluster.is_none() || !healthy().any(|status| status.role == Some(Role::Server)))
        {
            missing.push("no server has joined".into());
        }
        missing
    }

    pub fn headline(&self) -> String {
        let state = match (self.state, &self.founder) {
            (State::Closed, _) => {
                "closed (not opened yet, or waiting for its servers to refill the seed)".into()
            }
            (State::Open, _) => "open, waiting for a server to found it".into(),
            (State::Founding, founder) => {
                format!("founding, on {}", founder.as_deref().unwrap_or("a server"))
            }
            (State::Established, _) => "established".to_owned(),
        };
        scrub(&format!("cluster {}: {state}", self.name))
    }
}

impl Sighting {
    fn judged(mut self, cluster: Option<&str>) -> Self {
        let progress = &mut self.status.progress;
        if progress.joined && cluster.is_some() && progress.cluster.as_deref() != cluster {
            progress.problem = Some(Problem::new(
                "it belongs to another cluster",
                "re-image it, or run `nodeseed node reset` on it",
            ));
        } else if progress.step != Activity::Left && self.seen_seconds_ago > 2 * HEARTBEAT.as_secs() {
            let cause = format!("not heard from for {} minutes", self.seen_seconds_ago / 60);
            progress.problem = Some(Problem::new(cause, "check that it is on, and that it reaches the seed"));
        }
        self.status.healthy = progress.joined && progress.problem.is_none();
        self
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        for Problem { cause, fix } in &self.warnings {
            writeln!(f, "warning: {}", scrub(cause).replace('\n', " "))?;
            fix.iter().try_for_each(|fix| writeln!(f, "  fix: {fix}"))?;
        }
        if self.nodes.is_empty() {
            return writeln!(f, "no node has reported yet");
        }
        let mut rows = vec![["NAME", "POOL", "ADDRESS", "VERSION", "CERTIFICATES", "STEP"].map(String::from)];
        rows.extend(self.nodes.iter().map(|Sighting { status, .. }| {
            let address = status.address.map(|address| address.to_string());
            let expiry = status.certificates_expire.map(|end| end.strftime("%F").to_string());
            let cells = [
                Some(status.name.clone()),
                Some(status.pool.clone()),
                address,
                status.version.clone(),
                expiry,
            ];
            let [name, pool, address, version, expiry] =
                cells.map(|cell| cell.map_or("-".into(), |text| scrub(&text).replace('\n', " ")));
            [name, pool, address, version, expiry, scrub(&status.progress.to_string())]
        }));
        let widths: [usize; 5] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        for row in rows {
            for (cell, width) in row.iter().zip(widths) {
                write!(f, "{cell:width$}  ")?;
            }
            writeln!(f, "{}", row[5])?;
        }
        self.addons.iter().try_for_each(|addon| writeln!(f, "{addon}"))
    }
}
