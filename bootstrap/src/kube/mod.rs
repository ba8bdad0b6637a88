//! The little of the Kubernetes API that nodeseed uses, over the same HTTP client as everything else.

mod api;
mod credentials;
pub mod drain;
pub mod kubeconfig;
pub mod nodes;
pub mod reach;
pub mod secrets;
pub mod tokens;

pub use api::{Api, causes_of, status_of};
pub use credentials::Credentials;
