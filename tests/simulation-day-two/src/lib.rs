//! Runs the real rules of the keeper and of members against a model of machines, the Kubernetes API and etcd, one
//! second at a time. A run is a function of its number.

mod api;
mod etcd;
mod faults;
mod hostile;
mod jobs;
mod joining;
mod keeper;
mod member;
mod operator;
mod promises;
mod released;
mod story;
mod turn;
mod world;

pub use faults::Fault;
pub use promises::Promise;
pub use story::{Report, run};
