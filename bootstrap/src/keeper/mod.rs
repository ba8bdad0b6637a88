//! What needs an administrator's rights, done by one server at a time.

pub(crate) mod access;
mod addons;
pub(crate) mod admissions;
mod batch;
mod certificates;
pub mod cluster_state;
pub(crate) mod context;
mod drains;
mod etcd_watch;
mod events;
mod failures;
mod firewalls;
pub(crate) mod labels;
mod large_values;
mod lease;
pub(crate) mod metrics;
pub(crate) mod name_owners;
pub(crate) mod names;
mod node_cache;
pub(crate) mod peers;
pub(crate) mod record_cache;
pub(crate) mod restored;
mod rewriting;
pub(crate) mod rights;
mod round;
mod run;
mod serving;
mod summary;
mod tasks;
mod term;
mod tickets;

pub(crate) use run::{run, run_alone};
pub(crate) use tickets::{first_servers, grant};
