//! A cluster as someone sees it who has a kubeconfig and no root key: by its Nodes, and the keeper's summary.

use super::directory::{self, ROOT_KEY_FILE, ROOT_KEY_VARIABLE};
use super::identity::{IDENTITY_FILE, Identity};
use super::logins;
use super::overview::{Backups, Overview, ReportedNode};
use crate::distro;
use crate::documents::ThisMachine;
use crate::kube::secrets::Slot;
use crate::kube::{Api, nodes};
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::cluster_state::{ClusterState, Earlier, parse_spec};
use nodeseed_core::model::node::{Node, Nodes};
use nodeseed_core::model::orders::{Orders, Trial};
use nodeseed_core::model::roster::{Entry, Roster};
use nodeseed_core::model::status::{NodeStatus, Progress};
use nodeseed_core::model::summary::{SECRET, Summary, key_digest};
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::enrolment::roster_of;
use nodeseed_core::spec::masking::{unmasked, without_tokens};
use nodeseed_core::spec::{Mistake, Mistakes, Role, Spec};
use nodeseed_protocol::{RootKey, State};
use serde_json::{Value, json};
use std::path::Path;

pub(crate) struct Viewer {
    /// The directory's, unresolved.
    spec: Spec,
    root_id: Option<String>,
    summary: Summary,
    roster: Roster,
    pub nodes: Nodes,
}

/// The cluster's state and the directory's spec, as far as they can be compared without secrets.
pub(crate) struct Comparable {
    pub state: ClusterState,
    pub to: Spec,
    /// The keys whose values come by reference.
    pub left_out: Vec<String>,
}

pub(crate) fn has_root_key(dir: &Path) -> Result<bool> {
    Ok(directory::find_root_key(dir).map_err(Mistakes::from)?.is_some())
}

impl Viewer {
    pub(crate) async fn open(dir: &Path, sets: &[String], kubeconfig: Option<&Path>) -> Result<Self> {
        let spec = directory::read_spec(dir, sets)?;
        let root_id = Identity::read(dir).map_err(Mistakes::from)?.map(|identity| identity.key_id);
        let read = async |api: &Api| {
            let early = || {
                Problem::new("the cluster shows no summary yet", "its keeper needs this release of nodeseed")
            };
            let summary: Summary = Slot::get(api, SECRET).await?.read_clear()?.with_context(early)?;
            let is_ours =
                root_id.as_ref().map_or(summary.name == spec.name, |id| key_digest(id) == summary.key_digest);
            ensure!(
                is_ours,
                Problem::new("the kubeconfig is another cluster's", "name this one's with --kubeconfig")
            );
            let verifier = summary.verifier.parse()?;
            Ok((summary, nodes::list(api, |node| nodes::verified(node, verifier)).await?.0))
        };
        let mut failure = None;
        for login in logins::of(&spec.name, kubeconfig) {
            match async { read(&Api::new(&login)?).await }.await {
                Ok((summary, nodes)) => {
                    return Ok(Self { spec, root_id, summary, roster: roster_of(&nodes), nodes });
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let (file, cause, fix) = match kubeconfig {
            Some(file) => {
                (file.into(), "no kubeconfig with a certificate", "use one from `nodeseed access`".into())
            }
            None => (
                dir.join(ROOT_KEY_FILE),
                "missing",
                format!(
                    "put the cluster's root key there, or in {ROOT_KEY_VARIABLE}; or name a --kubeconfig"
                ),
            ),
        };
        Err(failure.unwrap_or_else(|| {
            Mistakes::from(Mistake::new(&file.display().to_string(), None, cause, fix)).into()
        }))
    }

    /// It lacks the machines that have not joined.
    pub(crate) fn overview(&self) -> Overview {
        let summary = &self.summary;
        let statuses = self.roster.nodes.iter().map(|(name, entry)| self.status(&self.nodes[name], entry));
        let mut nodes = Vec::from_iter(statuses.filter_map(ReportedNode::of));
        nodes.sort_by_key(|node| node.status.role);
        Overview {
            name: self.spec.name.clone(),
            state: State::Established,
            era: summary.era,
            cluster: summary.cluster.clone(),
            founder: None,
            warnings: Vec::new(),
            secrets_encrypted: summary.secrets_encrypted,
            restoring: false,
            backup: summary.cluster.as_ref().and_then(|cluster| Backups::of(&nodes, cluster)),
            nodes,
            addons: summary.addons.clone(),
            waiting: Vec::new(),
            spec: None,
        }
    }

    fn status(&self, node: &Node, entry: &Entry) -> NodeStatus {
        let silent = || Problem::new("Kubernetes has missed its kubelet", "check that it is on");
        let failed = |cause: &String| Problem { cause: format!("its turn failed: {cause}"), fix: None };
        let problem = (!node.is_live()).then(silent).or(entry.failure.as_ref().map(failed));
        let step = match &node.labels.progress {
            progress if progress.leaving.is_some() => Activity::Leaving,
            _ if entry.is_granted() => Activity::Updating,
            _ => Activity::Joined,
        };
        let is_keeper = entry.id.as_ref() == Some(&self.summary.keeper) && entry.is_server;
        NodeStatus {
            id: entry.id.clone().unwrap_or_default(),
            name: node.name.clone(),
            role: Some(if entry.is_server { Role::Server } else { Role::Agent }),
            pool: node.labels.pool.clone().unwrap_or_default(),
            address: node.machine.address,
            version: node.version.map(|version| version.to_string()),
            certificates_expire: entry.report.as_ref().and_then(|report| report.expires),
            healthy: problem.is_none(),
            ready: Some(node.is_ready),
            backups: if is_keeper { self.summary.backups.clone() } else { Vec::new() },
            progress: Progress {
                step,
                joined: true,
                cluster: self.summary.cluster.clone(),
                problem,
                ..Progress::default()
            },
            ..NodeStatus::default()
        }
    }

    pub(crate) async fn comparable(&self) -> Result<Comparable> {
        let Some(salt) = &self.root_id else {
            bail!(BadInput(format!(
                "{IDENTITY_FILE}: missing\nfix: commit the one that nodeseed wrote beside cluster.yaml"
            )));
        };
        ensure!(
            !self.summary.spec.is_null(),
            Problem::new("the spec is too large for a summary", "use the root key")
        );
        let mut to = without_tokens(&self.spec);
        let left_out = to.drop_references();
        to.resolve_manifests(&ThisMachine).await?;
        // Both sides get the same stand-ins for what is derived from the root key.
        let stand_in = RootKey::generate();
        let filled = |masked: &Value| {
            let mut spec = parse_spec(&unmasked(masked.clone(), &to, salt))?;
            distro::of(&spec).derive_secrets(&mut spec, &stand_in);
            anyhow::Ok(json!(spec))
        };
        let Summary { spec, trial, serials, servers_differ, .. } = self.summary.clone();
        let trial = trial.map(|trial| filled(&trial.spec).map(|spec| Trial { spec, ..trial })).transpose()?;
        let spec = filled(&spec)?;
        let state = ClusterState {
            earlier: servers_differ.then(|| Earlier {
                spec: spec.clone(),
                serials: serials.clone(),
                trial: None,
            }),
            spec,
            orders: Orders { serials, trial, ..Orders::default() },
            roster: self.roster.clone(),
            ..ClusterState::default()
        };
        distro::of(&to).derive_secrets(&mut to, &stand_in);
        Ok(Comparable { state, to, left_out })
    }
}
