//! What `status` and `up` show.

mod applicants;
mod backups;
pub mod page;
mod reported;
pub(crate) mod shortfall;
pub(crate) mod text;

pub use applicants::WaitingMachine;
pub use backups::Backups;
pub(crate) use reported::ReportedNode;

use crate::distro::encrypts_secrets;
use anyhow::Result;
use nodeseed_core::model::addon_status::AddonStatus;
use nodeseed_core::model::backup::BackupId;
use nodeseed_core::model::clones;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::secret::scrub;
use nodeseed_core::spec::{Role, Spec};
use nodeseed_protocol::{Keyring, Nodes, State, View};
use serde::Serialize;
use std::collections::BTreeSet;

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
    /// Whether Secrets are encrypted at rest. None until there is a cluster.
    pub secrets_encrypted: Option<bool>,
    /// An order to restore the cluster is being carried out.
    pub restoring: bool,
    /// None until a server has tried to take one.
    pub backup: Option<Backups>,
    pub nodes: Vec<ReportedNode>,
    /// Those that ask to be admitted, the earliest first.
    pub waiting: Vec<WaitingMachine>,
    /// As the keeper last told of them.
    pub addons: Vec<AddonStatus>,
    /// The cluster's own, once it is established.
    #[serde(skip)]
    pub spec: Option<Spec>,
}

impl Overview {
    pub fn new(name: &str, keys: &Keyring, view: &View, mut heard: Nodes) -> Result<Self> {
        let current = OpenedRecords::open(&view.records, &keys.server)?;
        let cluster = current.as_ref().and_then(|current| current.cluster().map(str::to_owned));
        let secrets_encrypted = current.as_ref().and_then(encrypts_secrets);
        let restoring = current.as_ref().is_some_and(|current| current.orders.restore.is_some());
        let restored_in =
            current.as_ref().and_then(|current| current.orders.restored_in).filter(|_| !restoring);
        let spec = current.filter(|_| cluster.is_some()).map(|current| current.spec);
        heard.nodes.sort_by_key(|node| node.age_ms);
        let (mut nodes, mut machines) = (Vec::new(), BTreeSet::new());
        for reported in
            heard.nodes.iter().filter_map(|node| ReportedNode::open(node, keys, cluster.as_deref()))
        {
            // A re-imaged machine has a new id: only its latest life is shown.
            let status = &reported.status;
            if status.address.is_none() || machines.insert((status.role, status.name.clone(), status.address))
            {
                nodes.push(reported);
            }
        }
        // A restore has lost these. One that returns speaks again in the new era.
        nodes.retain(|ReportedNode { status, .. }| {
            status.role != Some(Role::Server)
                || status.progress.era >= restored_in
                || status.progress.cluster != cluster
        });
        let backup = cluster.as_ref().and_then(|cluster| Backups::of(&nodes, cluster));
        // The latest word counts: a keeper that died has not taken its own back.
        let mut addons = None;
        for ReportedNode { status, .. } in &mut nodes {
            let is_ours = status.role == Some(Role::Server) && status.progress.cluster == cluster;
            addons = addons.or(status.addons.take().filter(|_| is_ours));
        }
        let addons = addons.unwrap_or_default();
        nodes.sort_by(|a, b| (a.status.role, &a.status.name).cmp(&(b.status.role, &b.status.name)));
        let founder = view.founder.as_ref().map(|id| {
            nodes.iter().find(|node| node.status.id == *id).map_or(id, |node| &node.status.name).clone()
        });
        let live = nodes.iter().filter(|node| !node.is_silent());
        let warnings = clones::warnings(live.map(|node| &node.status));
        let (name, state, era) = (name.into(), view.state, view.era);
        Ok(Self {
            name,
            state,
            era,
            cluster,
            founder,
            warnings,
            secrets_encrypted,
            restoring,
            backup,
            nodes,
            waiting: Vec::new(),
            addons,
            spec,
        })
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &ReportedNode> {
        backups::reporting(&self.nodes)
    }

    pub(crate) fn live_servers(&self) -> impl Iterator<Item = &ReportedNode> {
        self.servers().filter(|node| !node.is_silent())
    }

    /// Whether a server is there to admit machines. One of the first release is not.
    pub(crate) fn has_keeper(&self) -> bool {
        self.live_servers().any(|node| node.status.healthy && node.process.is_some())
    }

    /// With no server, nothing can be applied, so the directory's counts.
    pub(crate) fn spec_for_admission<'a>(&'a self, directorys: &'a Spec) -> &'a Spec {
        self.spec.as_ref().filter(|_| self.has_keeper()).unwrap_or(directorys)
    }

    /// What servers say that they have on their own disks, with their names.
    pub(crate) fn held_backups(&self) -> impl Iterator<Item = (&BackupId, &str)> {
        self.live_servers().flat_map(|ReportedNode { status, .. }| {
            let answered = status.progress.restore.iter().flat_map(|answer| &answer.holds);
            let held =
                BTreeSet::from_iter(status.backups.iter().flat_map(|place| &place.held).chain(answered));
            held.into_iter().map(|id| (id, status.name.as_str()))
        })
    }

    pub(crate) fn holders_of<'a>(&'a self, id: &'a BackupId) -> impl Iterator<Item = &'a str> {
        self.held_backups().filter(move |(held, _)| *held == id).map(|(_, name)| name)
    }

    /// What is worth knowing, and is nobody's problem.
    pub fn note(&self) -> Option<&'static str> {
        (self.secrets_encrypted == Some(false)).then_some(
            "this cluster's Secrets are not encrypted at rest; on kubeadm, `nodeseed rotate DIR secrets` turns that on",
        )
    }

    /// Those with this name, or whose id begins so. Several machines may ask for one name.
    pub fn named(&self, name: &str) -> Result<Vec<&ReportedNode>, BadInput> {
        let name = name.to_lowercase();
        let fits = |node: &&ReportedNode| {
            node.status.name == name || (name.len() >= 8 && node.status.id.starts_with(&name))
        };
        let found: Vec<_> = self.nodes.iter().filter(fits).collect();
        let fix =
            "`nodeseed status` lists those that have; one that cannot reach the seed says why on its console";
        let unknown = || BadInput(format!("no node named {name} has reported\nfix: {fix}"));
        (!found.is_empty()).then_some(found).ok_or_else(unknown)
    }

    pub(crate) fn headline(&self) -> String {
        let state = match (self.state, &self.founder) {
            (State::Open, _) if self.restoring => "to be restored, once its servers have answered".into(),
            (State::Founding, founder) if self.restoring => {
                format!("restoring, on {}", founder.as_deref().unwrap_or("a server"))
            }
            (State::Closed, _) => {
                "closed (not opened yet, or waiting for its servers to refill the seed)".into()
            }
            (State::Open, _) => "open, waiting for a server to create it".into(),
            (State::Founding, founder) => {
                format!("founding, on {}", founder.as_deref().unwrap_or("a server"))
            }
            (State::Established, _) => "established".to_owned(),
        };
        scrub(&format!("cluster {}: {state}", self.name))
    }
}
