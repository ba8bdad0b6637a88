//! What the operator's commands do.

pub mod directory;
pub mod merge;
pub mod opening;
pub mod overview;
pub mod remote;
pub mod render;
