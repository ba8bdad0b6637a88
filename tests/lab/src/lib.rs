//! Real clusters on one machine. Nodes are containers with a real init, cloud-init, containerd and kubelet,
//! on a network with no way out. Start from [`test`]; docs/testing.md has an example.

pub mod bare;
mod cgroups;
pub mod chaos;
mod cluster;
mod command;
mod demo;
mod disk;
mod etcd;
mod files;
mod firmware;
mod fleet;
mod image;
mod kube;
mod lab;
mod machine;
pub mod metadata;
mod network;
mod node;
mod nodeseed;
pub mod picture;
mod power;
mod sandbox;
pub mod settings;
mod site;
mod spec;
mod wait;
mod writer;

pub use cluster::Cluster;
pub use command::{Background, Outcome, Run};
pub use demo::Demo;
pub use etcd::EtcdMember;
pub use firmware::Firmware;
pub use fleet::Fleet;
pub use image::layers::{debug_program, k3s_program, product_dir, real_k3s, repository};
pub use image::older::{OLDER_VERSION, TWO_RELEASES};
pub use image::{Image, KUBERNETES_VERSION, Parts};
pub use kube::Kubectl;
pub use lab::Lab;
pub use machine::{Machine, cloud_config};
pub use network::{HOST, HOST_NAME, HOST_V6, Network};
pub use node::Node;
pub use sandbox::{run, test, test_within};
pub use spec::Distribution;
pub use wait::{eventually, minutes};
pub use writer::{Acknowledged, Writer};
