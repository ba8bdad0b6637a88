//! A node's life: from a blank machine to a member of its cluster.
//!
//! `driver` carries out the lifecycle's decisions on any machine, and the simulation runs it too. `life` is the
//! real machine under it.

pub mod adoption;
pub mod blocking;
pub mod control_socket;
pub mod disks;
pub mod doctor;
pub mod document;
pub mod driver;
mod facts;
pub mod image;
mod life;
pub mod lock;
pub mod pool;
pub mod power_off;
mod readiness;
pub mod run;
mod version;
