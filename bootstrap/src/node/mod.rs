//! A node's life: from a blank machine to a member of its cluster.
//!
//! `driver` carries out the lifecycle's decisions on any machine, and the simulation runs it too. `life` is the
//! real machine under it.

mod admission;
pub(crate) mod adoption;
pub(crate) mod backup_key;
pub(crate) mod blocking;
pub(crate) mod by_hand;
pub(crate) mod control_socket;
pub mod disks;
pub(crate) mod doctor;
pub(crate) mod document;
pub mod driver;
mod facts;
pub mod image;
mod installer;
mod life;
pub(crate) mod lock;
pub(crate) mod pool;
pub(crate) mod power_off;
mod readiness;
mod requests;
pub(crate) mod run;
pub mod set_aside;
mod version;
