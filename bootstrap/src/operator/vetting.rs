//! What a spec must pass beyond its own rules: it fits where it is stored, and every pool's nodes can be set up by it.

use super::example::{self, Examples};
use crate::{distro, documents};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Mistake, Mistakes, Role, Spec, size};
use nodeseed_protocol::RootKey;
use std::collections::BTreeSet;

/// Secrets may be resolved or not. Returns warnings.
pub fn check(file: &str, spec: &Spec) -> Result<Vec<Mistake>, Mistakes> {
    let mut spec = spec.clone();
    distro::of(&spec).derive_secrets(&mut spec, &RootKey::generate());
    size::check(file, &spec, documents::referred_size)?;
    let (examples, mut causes, mut mistakes) = (Examples::of(&spec), BTreeSet::new(), Vec::new());
    for pool in examples.pools() {
        let Err(error) = examples.node(pool).and_then(|node| example::steps(&node)) else { continue };
        let Problem { cause, fix } = Problem::of(&error);
        if causes.insert(cause.clone()) {
            let fix = fix.unwrap_or("correct this pool's settings, or the cluster's".into());
            mistakes.push(Mistake { key: format!("pools.{pool}"), ..Mistake::new(file, None, cause, fix) });
        }
    }
    if mistakes.is_empty() {
        Ok(even_servers(file, &spec).into_iter().collect())
    } else {
        Err(Mistakes(mistakes))
    }
}

fn even_servers(file: &str, spec: &Spec) -> Option<Mistake> {
    let servers = spec.pools.iter().filter(|(name, _)| spec.role_of(name) == Some(Role::Server));
    let count = servers.map(|(_, pool)| pool.count.map(u64::from)).sum::<Option<u64>>()?;
    (spec.has_embedded_etcd() && count > 0 && count.is_multiple_of(2)).then(|| {
        let cause = format!("etcd on {count} servers survives no more failures than on {}", count - 1);
        Mistake {
            key: "pools".into(),
            ..Mistake::new(file, None, cause, format!("make the servers' `count` {}", count + 1))
        }
    })
}
