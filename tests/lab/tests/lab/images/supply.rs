//! Where an image's builder gets Kubernetes: a mirror, and a real registry.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use anyhow::Result;
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{Background, HOST, Lab, Machine, eventually, minutes};

pub const REGISTRIES: &str =
    "registries: {mirrors: {registry.k8s.io: {endpoints: ['http://10.77.0.1:5000']}}}\n";
const PUSH: &str = "for image in $(ctr -n k8s.io images list -q | grep ^registry.k8s.io/); do
    ctr -n k8s.io images push --plain-http 10.77.0.1:5000/${image#*/} $image; done";

/// Both stop when it is dropped.
pub struct Supply {
    mirror: Mirror,
    _registry: Background,
}

impl Supply {
    pub fn start(lab: &Lab) -> Result<Self> {
        let [pusher] = lab.power_on([Machine::without_nodeseed("pusher")])?;
        let (releases, config) = (lab.dir().join("mirror"), lab.dir().join("registry.yaml"));
        let storage = format!("{{filesystem: {{rootdirectory: {:?}}}}}", lab.dir().join("registry"));
        fs::write(&config, format!("version: 0.1\nhttp: {{addr: '{HOST}:5000'}}\nstorage: {storage}\n"))?;
        let registry = lab.spawn("registry", lab.command("docker-registry").arg("serve").arg(config))?;
        crate::installing::lay_out_releases(lab, &releases)?;
        eventually("the registry and containerd", minutes(3), || {
            TcpStream::connect((HOST, 5000))?;
            pusher.sh("ctr version")
        })?;
        pusher.sh(PUSH)?;
        pusher.power_cut()?;
        let mirror = Mirror::start(SocketAddr::from((HOST, 0)), releases, Faults::default())?;
        Ok(Self { mirror, _registry: registry })
    }

    pub fn url(&self) -> String {
        self.mirror.url()
    }
}
