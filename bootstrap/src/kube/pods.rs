//! Pod objects.

use k8s_openapi::api::core::v1::{Pod, PodSpec};

pub(crate) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The paths of the host that a pod of this spec mounts.
pub(crate) fn host_paths(spec: Option<&PodSpec>) -> impl Iterator<Item = &str> {
    let volumes = spec.into_iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|volume| Some(volume.host_path.as_ref()?.path.as_str()))
}
