//! Which labels and taints of a Node are its pool's to give and to take away.

use crate::model::node_labels::{NO_LOAD_BALANCERS, SERVER_LABEL, taint_name};
use crate::model::orders::Retired;
use crate::spec::{Pool, Role, Spec, Taint};
use std::collections::BTreeMap;

/// A Node's label names its pool, and must not earn it the labels of the other role.
pub fn is_impostor(spec: &Spec, pool: &str, is_server: bool) -> bool {
    is_server != (spec.role_of(pool) == Some(Role::Server))
}

/// `own` has the keys that the machine's own document sets, with commas between them.
pub fn relabel(labels: &mut BTreeMap<String, String>, own: &str, pool: Pool, retired: &Retired) {
    let is_pools = |key: &str| !own.split(',').any(|own| own == key) && key != SERVER_LABEL;
    labels.retain(|key, _| !(retired.labels.contains(key) && is_pools(key)));
    labels.extend(pool.labels.into_iter().filter(|(key, _)| is_pools(key)));
}

/// Whether a taint on a Node is somebody else's, and so stays beside those that are `wanted`.
pub fn is_foreign_taint(key: &str, effect: &str, wanted: &[Taint], retired: &Retired) -> bool {
    let name = format!("{key}:{effect}");
    !retired.taints.contains(&name) && wanted.iter().all(|taint| taint_name(taint) != name)
}

/// A server that has lost its taints runs workloads, so load balancers may use it.
pub fn follow_taints(labels: &mut BTreeMap<String, String>, wanted: &[Taint], retired: &Retired) {
    if wanted.is_empty() && retired.taints.contains(&format!("{SERVER_LABEL}:NoSchedule")) {
        labels.remove(NO_LOAD_BALANCERS);
    }
}
