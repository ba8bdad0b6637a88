//! Settings that go to k3s or kubeadm: the keys that those take, and the ones that stand for a key of ours.

mod arguments;
mod keys;
mod ours;

pub use arguments::{Argument, arguments};
pub(crate) use keys::fit;
pub use keys::{K3sFlag, is_known_release, k3s_flag, reaches_k3s_agents};
pub(crate) use ours::{SOURCES_OF_THE_CLUSTER, take_address, take_ours};
