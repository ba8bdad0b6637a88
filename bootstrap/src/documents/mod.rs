//! Reads the files that people write, and fetches what they refer to.

mod chart;
pub(crate) mod directory;
mod fetch;
mod read;

pub use fetch::ThisMachine;
pub(crate) use read::{read_file, read_text};
