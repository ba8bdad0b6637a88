//! A contract double of k3s, and a download mirror to install it from. See the README.

pub mod mirror;
pub mod release;
