//! Runs the real node driver, `open` and the seed's rules against doubles of machines and a network, on a
//! paused clock. A run is a function of its number.

mod disks;
mod faults;
mod keeper;
mod kubernetes;
mod limits;
mod link;
mod machine;
mod mistakes;
mod operator;
mod process;
mod promises;
mod removal;
mod store;
mod story;
mod world;

pub use faults::Fault;
pub use promises::{Promise, Violation};
pub use removal::Removal;
pub use story::{Report, run};
pub use world::Tally;
