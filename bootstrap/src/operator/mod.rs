//! What the operator's commands do.

pub(crate) mod admin;
pub(crate) mod approvals;
pub(crate) mod backups;
pub(crate) mod change;
pub(crate) mod checkout;
pub mod directory;
pub mod example;
pub(crate) mod gitignore;
pub(crate) mod holders;
mod identity;
mod last_seed;
pub(crate) mod logins;
pub mod merge;
pub mod opening;
pub mod overview;
pub mod plan;
pub(crate) mod refusals;
pub(crate) mod remote;
pub mod render;
pub(crate) mod requests;
pub(crate) mod restoring;
pub(crate) mod rotation;
pub(crate) mod scaffold;
pub(crate) mod undoing;
pub mod vetting;
pub(crate) mod viewer;
