//! Which labels a node may give itself.

/// The keys under Kubernetes' own domains that the NodeRestriction admission plugin lets through.
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// A kubelet that is given any other label refuses to start.
pub fn kubelet_may_set(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return true };
    let under =
        |domain: &str| prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !(under("kubernetes.io") || under("k8s.io"))
        || under("kubelet.kubernetes.io")
        || under("node.kubernetes.io")
        || KUBELET_LABELS.contains(&key)
}
