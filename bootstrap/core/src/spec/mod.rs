//! The documents that people write, and their validation.
//!
//! Bytes become a `tree` of text with line numbers; `shape` fits that to the `schema` and gives
//! each scalar its type; `check` judges the meaning; only then does serde make the Rust types.

mod addons;
mod admission;
mod backup;
mod check;
mod cluster;
mod document;
pub mod json;
pub mod labels;
pub mod manifest;
pub mod masking;
mod mistake;
pub mod names;
mod overlay;
pub mod pass_through;
mod range;
mod read;
mod reboot;
pub mod releases;
pub mod schema;
mod secrets;
mod set;
mod shape;
pub mod size;
mod span;

pub mod tree;
mod values;
pub mod yaml;

pub use addons::*;
pub use admission::*;
pub use backup::*;
pub use cluster::*;
pub use document::*;
pub use mistake::{Mistake, Mistakes};
pub use range::AddressRange;
pub use read::*;
pub use reboot::*;
pub use secrets::Fetch;
pub use span::Span;
pub use values::*;
