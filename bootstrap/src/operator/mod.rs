//! What the operator's commands do.

pub mod admin;
pub mod change;
pub mod checkout;
pub mod directory;
pub mod gitignore;
mod identity;
pub mod merge;
pub mod opening;
pub mod overview;
pub mod plan;
pub mod refusals;
pub mod remote;
pub mod render;
pub mod rotation;
pub mod scaffold;
pub mod undoing;
