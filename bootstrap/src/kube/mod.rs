//! The Kubernetes API, through kube and over the same HTTP client as everything else.

mod api;
mod credentials;
pub mod drain;
pub mod failover;
pub mod kubeconfig;
pub mod nodes;
mod objects;
pub mod pods;
pub mod secrets;
pub mod tokens;
mod transport;

pub use api::{Api, SYSTEM};
pub use credentials::Credentials;
pub use objects::{Objects, labelled, metadata, metadata_in, with_field};
pub use transport::status_of;
