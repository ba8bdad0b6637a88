//! What the operator's commands do.

pub mod directory;
pub mod merge;
pub mod render;
