//! The Kubernetes API, through kube and over the same HTTP client as everything else.

mod api;
pub(crate) mod authority;
mod credentials;
pub(crate) mod drain;
pub mod failover;
pub mod kubeconfig;
pub mod kubelet_key;
pub mod nodes;
mod objects;
pub(crate) mod parts;
pub(crate) mod pods;
pub mod secrets;
pub(crate) mod serving;
pub(crate) mod signing_requests;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tokens;
mod transport;

pub use api::Api;
pub(crate) use api::SYSTEM;
pub use credentials::Credentials;
pub(crate) use objects::{Objects, labelled, metadata, metadata_in, with_field};
pub(crate) use transport::{pause_asked_by, status_of};
