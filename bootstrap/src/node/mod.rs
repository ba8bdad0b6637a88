//! A node's life: from a blank machine to a member of its cluster.

pub mod adoption;
pub mod bake;
pub mod blocking;
mod booting;
mod certificates;
mod datastore;
pub mod disks;
pub mod doctor;
pub mod driver;
mod firewall;
mod founding;
mod joining;
pub mod leaving;
pub mod local;
pub mod machine;
mod membership;
mod naming;
mod obstacles;
pub mod pool;
mod provisioning;
mod readiness;
pub mod reset;
pub mod run;
mod symptoms;
mod updating;
mod version;
mod vigil;
