//! Reads the files that people write, and fetches what they refer to.

mod chart;
pub(crate) mod directory;
mod fetch;
mod read;

pub use fetch::ThisMachine;
pub(crate) use fetch::referred_size;
pub(crate) use read::{parse_spec_file, read_file, read_spec_file, read_text};
