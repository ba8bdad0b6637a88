//! What the servers say of their backups, taken together.

use super::reported::ReportedNode;
use super::text::duration;
use jiff::Timestamp;
use nodeseed_core::model::backup::BackupId;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Role;
use serde::Serialize;
use std::fmt;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backups {
    /// The newest good one, in any place.
    pub newest: Option<BackupId>,
    pub age_seconds: Option<u64>,
    pub problems: Vec<Problem>,
}

/// An agent's word counts for nothing here.
pub(super) fn reporting(nodes: &[ReportedNode]) -> impl Iterator<Item = &ReportedNode> {
    nodes.iter().filter(|node| node.status.role == Some(Role::Server))
}

impl Backups {
    /// None until a server has tried.
    pub(crate) fn of(nodes: &[ReportedNode], cluster: &str) -> Option<Self> {
        let places =
            || reporting(nodes).flat_map(|node| node.status.backups.iter().map(move |place| (node, place)));
        places().next()?;
        let newest =
            places().filter_map(|(_, place)| place.newest.clone()).filter(|id| id.is_of(cluster)).max();
        let problems = places().filter(|(node, _)| !node.is_silent()).filter_map(|(node, place)| {
            let Problem { cause, fix } = place.problem.clone()?;
            Some(Problem {
                cause: format!("{} cannot back up to {}: {cause}", node.status.name, place.place),
                fix,
            })
        });
        let age = |id: &BackupId| Timestamp::now().duration_since(id.time).as_secs().max(0).unsigned_abs();
        Some(Self { age_seconds: newest.as_ref().map(age), newest, problems: problems.collect() })
    }
}

impl fmt::Display for Backups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.newest.as_ref().zip(self.age_seconds) {
            Some((id, age)) => write!(f, "newest backup: {id}, {} old", duration(age * 1000))?,
            None => f.write_str("newest backup: none")?,
        }
        self.problems.iter().try_for_each(|problem| f.write_str(&problem.indented()))
    }
}
