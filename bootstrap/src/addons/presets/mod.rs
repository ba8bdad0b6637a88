//! The built-in add-ons.

mod calico;
mod cilium;
mod flannel;
mod kube_vip;
mod metallb;
mod parts;

pub(crate) use calico::calico;
pub(crate) use cilium::cilium;
pub(crate) use flannel::flannel;
pub(crate) use kube_vip::kube_vip;
pub(crate) use metallb::metallb;
