//! The manifests and charts that make a cluster ready to use.

use crate::keeper::Duty;
use crate::kube::Api;
use tokio::sync::watch;

/// Runs for as long as this server is the keeper.
pub async fn keep(_duties: watch::Receiver<Option<Duty>>, _api: &Api) -> std::convert::Infallible {
    std::future::pending().await
}
