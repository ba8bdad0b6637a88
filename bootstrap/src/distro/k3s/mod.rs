//! Kubernetes by k3s.

pub use super::kubeadm::Kubeadm as K3s;
