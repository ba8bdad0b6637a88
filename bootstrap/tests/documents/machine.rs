//! A machine in a scratch directory, and a cloud's metadata service on loopback.

#[path = "../../../tests/lab/src/metadata.rs"]
pub mod metadata;

use metadata::{MetadataDouble, Provider};
use nodeseed::host::Host;
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

pub struct Machine(tempfile::TempDir);

impl Machine {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A machine of that provider, whose service is the double.
    pub fn at(provider: Provider) -> (Self, MetadataDouble) {
        let (machine, (field, mark)) = (Self::new(), provider.dmi());
        let double = MetadataDouble::start(provider, Ipv4Addr::LOCALHOST.into()).unwrap();
        machine.write("/etc/nodeseed/metadata-url", format!("{}/\n", double.url));
        machine.write(&format!("/sys/class/dmi/id/{field}"), mark);
        (machine, double)
    }

    pub fn host(&self) -> Host {
        Host::at(&self.0)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }
}
