//! nodeseed's documents, values and decisions. Nothing here reads or writes anything, or asks what time it is.

// Everything runs on one thread, so no caller needs these futures to be `Send`.
#![allow(async_fn_in_trait)]
#![warn(unreachable_pub)]

pub mod gzip;
pub mod list;
pub mod model;
pub mod problem;
pub mod rules;
pub mod secret;
pub mod spec;
