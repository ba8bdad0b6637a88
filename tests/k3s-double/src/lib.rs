//! A contract double of k3s, and a download mirror to install it from. See the README.

mod access;
mod agent;
pub mod cli;
mod client;
mod config;
mod daemons;
mod files;
mod kubeconfig;
mod log;
pub mod mirror;
mod node;
pub mod release;
mod server;
mod switches;
mod token;
mod token_command;
