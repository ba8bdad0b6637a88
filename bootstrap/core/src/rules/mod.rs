//! The decisions. Each is a pure function of what is known, and of the time that it is given.

pub mod datastore;
pub mod lifecycle;
