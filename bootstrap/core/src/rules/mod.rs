//! The decisions. Each is a pure function of what is known, and of the time that it is given.

pub mod address;
pub mod admission;
pub mod backups;
pub mod certificates;
pub mod change;
pub mod clauses;
pub mod datastore;
pub mod departures;
pub mod enrolment;
pub mod etcd;
pub mod install;
pub mod keeper;
pub mod key_rotation;
pub mod labels;
pub mod lease;
pub mod ledger;
pub mod lifecycle;
pub mod member;
pub mod names;
pub mod orders;
pub mod reboots;
pub mod released;
mod removals;
pub mod requests;
pub mod restore;
pub mod rollout;
pub mod round;
pub mod serving;
pub mod sweep;
#[cfg(test)]
mod tests;
pub mod tickets;
pub mod turns;
