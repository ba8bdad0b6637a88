//! Both sides of a request to be admitted. The rules that decide are in the core.

mod applicant;
mod decider;

pub use applicant::{Applicant, Outcome};
pub(crate) use decider::{Decider, Listing, Waiting};
