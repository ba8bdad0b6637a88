//! The documents that people write, and their validation.

mod document;
mod spec;
mod values;
pub mod yaml;

pub use document::*;
pub use spec::*;
pub use values::*;
