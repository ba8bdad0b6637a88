//! The real binary, over TLS on loopback. The tests in modules named `long` run the others at full size:
//! `cargo test --workspace --test server -- --ignored --nocapture --test-threads=1`.

mod access;
mod backups;
mod client;
mod config;
mod copies;
mod crashes;
mod crowds;
mod durability;
mod exchanges;
mod founding;
mod harness;
mod limits;
mod openapi;
mod operating;
mod postgres;
mod released;
mod replicas;
mod siege;
mod statuses;
