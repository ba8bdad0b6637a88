//! The real binary, over TLS on loopback.

mod access;
mod client;
mod config;
mod durability;
mod founding;
mod harness;
mod limits;
mod statuses;
