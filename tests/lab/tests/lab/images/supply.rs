//! Where an image's builder gets Kubernetes: a mirror, and a real registry.

use std::net::SocketAddr;

use anyhow::Result;
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{Background, HOST, Lab, supply};

pub const REGISTRIES: &str =
    "registries: {mirrors: {registry.k8s.io: {endpoints: ['http://10.77.0.1:5000']}}}\n";

/// Both stop when it is dropped.
pub struct Supply {
    mirror: Mirror,
    _registry: Background,
}

impl Supply {
    pub fn start(lab: &Lab) -> Result<Self> {
        let (registry, releases) = (supply::start_registry(lab)?, lab.dir().join("mirror"));
        supply::lay_out_releases(lab, &releases)?;
        let mirror = Mirror::start(SocketAddr::from((HOST, 0)), releases, Faults::default())?;
        Ok(Self { mirror, _registry: registry })
    }

    pub fn url(&self) -> String {
        self.mirror.url()
    }
}
