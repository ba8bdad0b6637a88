//! What nodeseed stores, sends and shows, as plain values.

pub mod access;
pub mod activity;
pub mod addon_status;
pub mod admission;
pub mod backup;
pub mod changes;
pub mod clones;
pub mod cluster_state;
pub mod etcd;
pub mod facts;
pub mod guard;
pub mod history;
pub mod journal;
pub mod key_rotation;

pub mod node;
pub mod node_labels;
pub mod orders;
pub mod records;
pub mod reports;
pub mod requests;
pub mod restore;
pub mod roster;
pub mod seed_move;
pub mod status;
pub mod step;
pub mod summary;
