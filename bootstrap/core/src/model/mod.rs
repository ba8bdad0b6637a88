//! What nodeseed stores, sends and shows, as plain values.

pub mod activity;
pub mod addon_status;
pub mod changes;
pub mod clones;
pub mod etcd;
pub mod facts;
pub mod guard;
pub mod journal;
pub mod ledger;
pub mod marks;
pub mod node;
pub mod orders;
pub mod records;
pub mod status;
pub mod step;
pub mod trail;
