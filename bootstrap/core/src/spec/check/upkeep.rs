//! The pool settings about nodes that die, leave and change.

use super::field::Field;
use super::pool::Place;
use crate::spec::{Role, Span};

/// Kubernetes itself takes this long to miss a node, and a reboot takes longer.
const SHORTEST_SILENCE: Span = Span::Seconds(10);

pub(crate) fn check(pool: &Field, role: Option<Role>, place: Place) {
    for key in ["removeAfter", "replaceAfter", "batch"].into_iter().filter(|_| place == Place::Machine) {
        pool.at(key).forbid("not a setting of one machine", "put it in the pool, in cluster.yaml");
    }
    match role {
        Some(Role::Agent) => {
            pool.at("replaceAfter").forbid("only servers are replaced", "use `removeAfter`");
            pool.at("readyPort").forbid("only servers answer /readyz", "move it to the servers' pool");
        }
        Some(Role::Server) => pool.at("batch").forbid("servers change one at a time", "remove it"),
        None => {}
    }
    for key in ["removeAfter", "replaceAfter"] {
        if pool.at(key).get::<Span>().is_some_and(|span| span < SHORTEST_SILENCE) {
            pool.at(key)
                .refuse("too short to tell a dead node from a busy one", "write 10s or more, or never");
        }
    }
    if pool.at("batch").get() == Some(0) {
        pool.at("batch").refuse("no node would ever change", "write 1 or more");
    }
    if pool.at("readyPort").get() == Some(0) {
        pool.at("readyPort").refuse("not a port", "write 1 to 65535");
    }
}

/// A server that holds an etcd member goes only for a replacement, or on the operator's order.
pub(crate) fn check_servers(spec: &Field) {
    for (name, pool) in spec.at("pools").entries() {
        if super::spec::pool_role(name, &pool) == Some(Role::Server) && !spec.at("datastore").is_given() {
            let fix = "use `replaceAfter`, or `nodeseed remove`";
            pool.at("removeAfter")
                .forbid("a silent server may only be cut off, so it stays until replaced", fix);
        }
    }
}
