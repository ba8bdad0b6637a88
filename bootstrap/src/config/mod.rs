//! The documents that people write, and their validation.
//!
//! Bytes become a `tree` of text with line numbers; `shape` fits that to the `schema` and gives
//! each scalar its type; `check` judges the meaning; only then does serde make the Rust types.

mod addons;
mod chart;
mod check;
mod document;
pub mod labels;
mod mistake;
mod overlay;
mod range;
mod read;
pub mod schema;
mod secrets;
mod set;
mod shape;
mod span;
mod spec;
pub mod tree;
mod values;
pub mod yaml;

pub use addons::*;
pub use document::*;
pub use mistake::{Mistake, Mistakes};
pub use range::AddressRange;
pub use read::*;
pub use span::Span;
pub use spec::*;
pub use values::*;
