//! A deterministic simulation of admission. The rules, the ledger and the signatures are the product's. Machines,
//! TPMs, STS, the seed and the cluster's Nodes are doubles.

mod machines;
mod world;

use nodeseed_core::rules::clauses::AdmissionClause;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// No machine gets a key that neither a person nor the spec has meant for it.
    OnlyWhoIsMeant,
    OneKeyForAMachine,
    /// No application is answered with a key twice.
    NoReplay,
    OnlyTheClusterIsBelieved,
    /// After the faults every machine of the site is a member, and those with a rule need no person for it.
    Converges,
}

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub trace: Vec<String>,
    /// The kinds of thing that have happened.
    pub events: BTreeSet<&'static str>,
    pub broken: Option<Promise>,
}

pub fn run(number: u64, without: Option<AdmissionClause>) -> Report {
    AdmissionClause::remove(without);
    world::World::new(number).run()
}
