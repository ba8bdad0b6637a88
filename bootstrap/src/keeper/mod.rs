//! What needs an administrator's rights, done by one server at a time.

mod addons;
mod certificates;
pub mod cluster_state;
pub(crate) mod context;
mod deletions;
pub(crate) mod departures;
mod drains;
mod events;
mod failures;
mod firewalls;
pub(crate) mod labels;
mod lease;
pub(crate) mod members;
pub(crate) mod names;
pub(crate) mod peers;
pub(crate) mod record_cache;
pub(crate) mod rights;
pub(crate) mod rollout;
mod run;
mod sweep;
mod tasks;
mod tickets;

pub(crate) use run::{run, run_alone};
pub(crate) use tickets::{grant, servers};
