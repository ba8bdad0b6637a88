//! Turns a machine's user-data into a Kubernetes node, and gives the operator the commands around it.

// Everything runs on one thread, so no caller needs these futures to be `Send`.
#![allow(async_fn_in_trait)]
#![warn(unreachable_pub)]

pub mod addons;
pub mod admission;
pub mod backup;
pub mod cli;
pub mod cloud;
pub mod datastore;
pub mod distro;
pub mod documents;
pub mod envelope;
pub mod host;
mod import;
pub mod keeper;
pub mod kube;
mod log;
pub mod net;
pub mod node;
pub mod operator;
pub mod registry;
mod report;
pub mod sealing;
pub mod seed;
pub mod sts;
pub mod tpm;
pub mod userdata;
