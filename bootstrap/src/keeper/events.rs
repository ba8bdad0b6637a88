//! Tells of what the keeper does to a node: in its log, and as a Kubernetes Event.

use crate::kube::Api;
use crate::log::say;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use nodeseed_core::rules::round::Reason;
use nodeseed_core::secret::scrub;

/// An Event that cannot be written holds nothing up.
pub(crate) async fn tell(api: &Api, node: &str, uid: Option<&str>, reason: Reason, message: &str) {
    say(&format!("keeper: {message}"));
    let is_usual = !matches!(
        reason,
        Reason::PodWithoutController
            | Reason::TurnFailed
            | Reason::RemovalRefused
            | Reason::EtcdMemberRemoved
            | Reason::SweepHeld
            | Reason::CertificateDenied
    );
    let (kind, now) = (Some("Node".into()), Some(Time(k8s_openapi::jiff::Timestamp::now())));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("nodeseed-".into()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            kind,
            name: Some(node.into()),
            uid: uid.map(String::from),
            ..Default::default()
        },
        type_: Some(if is_usual { "Normal" } else { "Warning" }.into()),
        reason: Some(format!("{reason:?}")),
        message: Some(scrub(message)),
        source: Some(EventSource { component: Some("nodeseed-keeper".into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    // The Events of what has no namespace belong in this one.
    if let Err(error) = api.within("default").write(&event).await {
        say(&format!("keeper: cannot write an Event: {error:#}"));
    }
}
