use crate::metadata::{MetadataDouble, Provider};
use crate::{Image, Network};

/// What to boot: by default the kubeadm image, on IPv4, with nodeseed enabled.
#[derive(Clone)]
pub struct Machine {
    pub(crate) name: String,
    pub(crate) user_data: Vec<u8>,
    pub(crate) image: Image,
    pub(crate) network: Network,
    pub(crate) has_nodeseed: bool,
    pub(crate) has_k3s: bool,
    pub(crate) has_provisioners: bool,
    pub(crate) has_ssh_server: bool,
    pub(crate) has_firewalls: bool,
    pub(crate) has_resolved: bool,
    pub(crate) files: Vec<(String, u32, Vec<u8>)>,
}

impl Machine {
    /// `name` is the host name. Two machines may share one.
    pub fn new(name: &str, user_data: &str) -> Self {
        Self {
            name: name.to_owned(),
            user_data: user_data.into(),
            image: Image::Kubeadm,
            network: Network::Ipv4,
            has_nodeseed: true,
            has_k3s: false,
            has_provisioners: false,
            has_ssh_server: false,
            has_firewalls: false,
            has_resolved: false,
            files: Vec::new(),
        }
    }

    /// A machine with neither nodeseed nor anything in its user-data.
    pub fn without_nodeseed(name: &str) -> Self {
        Self { has_nodeseed: false, ..Self::new(name, "#cloud-config\n{}\n") }
    }

    pub fn user_data(self, user_data: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { user_data: user_data.as_ref().into(), ..self }
    }

    pub fn image(self, image: Image) -> Self {
        Self { image, ..self }
    }

    pub fn network(self, network: Network) -> Self {
        Self { network, ..self }
    }

    /// Bakes [`crate::k3s_program`] into the image as `/usr/local/bin/k3s`.
    pub fn with_k3s(self) -> Self {
        Self { has_k3s: true, ..self }
    }

    /// Adds Ignition and isoinfo under `/opt/debian12`, and Debian 13's cloud-init under `/opt/debian13`.
    pub fn with_provisioners(self) -> Self {
        Self { has_provisioners: true, ..self }
    }

    pub fn without_cloud_init(self) -> Self {
        let name = format!("{}\n", self.name);
        self.file("/etc/cloud/cloud-init.disabled", 0o644, "").file("/etc/hostname", 0o644, name)
    }

    /// Shows nodeseed's service the firmware of that provider's machines, and sends it to the double.
    pub fn in_cloud(self, provider: Provider, service: &MetadataDouble) -> Self {
        let (field, mark) = provider.dmi();
        // Not every host has a /sys/class/dmi to mount over.
        let mounts = "[Service]\nTemporaryFileSystem=/sys/class\n\
                      BindReadOnlyPaths=/sys/class/net /etc/lab-dmi:/sys/class/dmi/id\n";
        self.file(&format!("/etc/lab-dmi/{field}"), 0o644, mark)
            .file("/etc/systemd/system/nodeseed.service.d/lab-dmi.conf", 0o644, mounts)
            .file("/etc/systemd/system/nodeseed-leave.service.d/lab-dmi.conf", 0o644, mounts)
            .file("/etc/nodeseed/metadata-url", 0o644, service.url.as_str())
    }

    /// Bakes in an enabled service.
    pub fn service(self, name: &str, unit: &str) -> Self {
        let wanted = format!("[Unit]\nWants={name}.service\n");
        self.file(&format!("/etc/systemd/system/{name}.service"), 0o644, unit).file(
            &format!("/etc/systemd/system/multi-user.target.d/{name}.conf"),
            0o644,
            wanted,
        )
    }

    /// Adds [`crate::Parts::ssh_server`] under `/opt/ssh`. Only what nodeseed is measured against has it.
    pub fn with_ssh_server(self) -> Self {
        Self { has_ssh_server: true, ..self }
    }

    /// Adds [`crate::Parts::firewalls`], both of them off.
    pub fn with_firewalls(self) -> Self {
        Self { has_firewalls: true, ..self }
    }

    /// Adds [`crate::Parts::resolved`], with `/etc/resolv.conf` naming its stub.
    pub fn with_resolved(self) -> Self {
        Self { has_resolved: true, ..self }.file("/etc/resolv.conf", 0o644, "nameserver 127.0.0.53\n")
    }

    /// Bakes a file into the image.
    pub fn file(mut self, path: &str, mode: u32, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.to_owned(), mode, contents.into()));
        self
    }
}

/// Wraps a node document in a cloud-config that writes it to `/etc/nodeseed/config.yaml`.
pub fn cloud_config(node_document: &str) -> String {
    let file = serde_json::json!({
        "path": "/etc/nodeseed/config.yaml", "permissions": "0600", "content": node_document,
    });
    format!("#cloud-config\nwrite_files:\n- {file}\n")
}
