//! Runs the real node driver, the seed's rules and the rules of restores against doubles of machines, etcd and a
//! network, on a paused clock. A run is a function of its number.

mod link;
mod machine;
mod orders;
mod promises;
mod story;
mod world;

pub use promises::Promise;
pub use story::{Report, run};
