//! The decisions. Each is a pure function of what is known, and of the time that it is given.

pub mod certificates;
pub mod datastore;
pub mod departures;
pub mod etcd;
pub mod labels;
pub mod lease;
pub mod lifecycle;
pub mod member;
pub mod names;
pub mod rollout;
pub mod sweep;
pub mod tickets;
