//! What needs an administrator's rights, done by one server at a time.

mod addons;
mod certificates;
pub mod cluster_state;
pub mod context;
pub mod departures;
mod failures;
mod firewalls;
pub mod labels;
mod lease;
pub mod members;
pub mod names;
pub mod peers;
pub mod record_cache;
pub mod rights;
pub mod rollout;
mod run;
mod sweep;
mod tasks;
mod tickets;

pub use run::{run, run_alone};
pub use tickets::{grant, servers};
