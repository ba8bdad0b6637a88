//! The built-in add-ons.

mod calico;
mod cilium;
mod flannel;
mod kube_vip;
mod metallb;
mod parts;

pub use calico::calico;
pub use cilium::cilium;
pub use flannel::flannel;
pub use kube_vip::kube_vip;
pub use metallb::metallb;
