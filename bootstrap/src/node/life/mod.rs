//! What this machine does to found, join, change and leave a cluster.

mod address;
pub(crate) mod backups;
mod boot;
mod certificates;
mod change;
mod cloud_config;
mod cloud_init;
pub(crate) mod firewall;
mod found;
mod jobs;
mod join;
mod leave;
pub(crate) mod local;
mod machine;
mod membership;
mod names;
mod obstacles;
pub(crate) mod outage;
mod patching;
mod prepare;
mod reporting;
mod restore;
mod settle;
pub(crate) mod symptoms;
