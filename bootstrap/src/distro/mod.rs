//! What differs between k3s and kubeadm. Nothing outside this module asks which one it is.

mod audit;
mod containerd;
mod data;
mod encryption;
pub(crate) mod etcd;
mod k3s;
mod kube_vip;
mod kubeadm;
pub(crate) mod networks;
mod node;
mod oidc;
pub mod supplies;
mod survey;
mod traits;

pub(crate) use data::{DataLayout, FixedSetting, LocalDatastore, Runtime, Source};
pub use encryption::Encryption;
pub use encryption::encrypts_secrets;
pub(crate) use encryption::key_digests;
pub(crate) use k3s::SECRET_KEYS as K3S_SECRET_FLAGS;
pub(crate) use node::PRIVATE_NETWORKS;
pub use node::{LocalNode, Setup};
pub(crate) use survey::Survey;
pub(crate) use traits::{Distribution, Installed, TokenLogin};

use nodeseed_core::spec::{DistributionName, Role, Spec, Taint};

pub fn of(spec: &Spec) -> &'static dyn Distribution {
    match spec.distribution {
        DistributionName::K3s => &k3s::K3s,
        DistributionName::Kubeadm => &kubeadm::Kubeadm,
    }
}

/// A pool's taints, before a machine's own document has its say.
pub(crate) fn taints_of(spec: &Spec, pool: &str) -> Vec<Taint> {
    spec.pool(pool)
        .taints
        .unwrap_or_else(|| of(spec).default_taints(spec.role_of(pool).unwrap_or(Role::Agent)))
}
