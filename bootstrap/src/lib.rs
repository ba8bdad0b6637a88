//! Turns a machine's user-data into a Kubernetes node, and gives the operator the commands around it.

pub mod cli;
pub mod config;
pub mod host;
pub mod net;
pub mod operator;
pub mod problem;
pub mod secret;
pub mod userdata;
