//! The little of the Kubernetes API that nodeseed uses, over the same HTTP client as everything else.

mod api;
mod credentials;
pub mod nodes;
pub mod tokens;

pub use api::Api;
pub use credentials::Credentials;
