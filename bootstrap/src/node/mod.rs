//! A node's life: from a blank machine to a member of its cluster.

pub mod adoption;
pub mod bake;
pub mod blocking;
pub mod board;
mod booting;
mod certificates;
pub mod clones;
mod datastore;
pub mod disks;
pub mod doctor;
pub mod driver;
mod firewall;
mod founding;
pub mod guard;
mod joining;
pub mod journal;
pub mod leaving;
pub mod lifecycle;
pub mod local;
pub mod machine;
mod membership;
mod naming;
mod obstacles;
pub mod peers;
pub mod pool;
mod provisioning;
mod readiness;
pub mod reset;
pub mod run;
pub mod status;
mod symptoms;
pub mod trail;
mod updating;
mod version;
mod vigil;

pub use joining::JoinNote;
