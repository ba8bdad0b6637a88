//! Where on the network a machine's user-data can be read.

use super::cmdline::{URL_PARAMETER, words};
use crate::cloud;
use crate::host::Host;
use crate::host::routing::Ports;
use nodeseed_core::spec::UserDataSource;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use url::Url;

/// Far more clouds use these than the firmware can tell. A link-local IPv6 address is never forwarded to.
const METADATA_SERVICES: [(&str, Ports); 10] = [
    ("169.254.169.254", Ports::All),
    // Scaleway, Alibaba.
    ("169.254.42.42", Ports::All),
    ("100.100.100.200", Ports::All),
    // Azure's wire server. Load balancers' probes come from its other ports, and pods answer them.
    ("168.63.129.16", Ports::Tcp(80)),
    ("168.63.129.16", Ports::Tcp(32526)),
    // AWS, GCP, Oracle, Akamai, Scaleway.
    ("fd00:ec2::254", Ports::All),
    ("fd20:ce::254", Ports::All),
    ("fd00:c1::a9fe:a9fe", Ports::All),
    ("fd00:a9fe:a9fe::1", Ports::All),
    ("fd00:42::42", Ports::All),
];
/// Ours, cloud-init's and Ignition's.
const URL_PARAMETERS: [&str; 7] = [
    URL_PARAMETER,
    "cloud-config-url",
    "url",
    "ignition.config.url",
    "flatcar.config.url",
    "coreos.config.url",
    "coreos.inst.ignition_url",
];
const CLOUD_INITS_FACTS: &str = "/run/cloud-init/instance-data.json";

/// It holds no path, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub source: UserDataSource,
    /// A name or an address.
    pub host: String,
    pub ports: Ports,
}

pub(crate) fn of_clouds() -> impl Iterator<Item = Origin> {
    METADATA_SERVICES.into_iter().map(|(host, ports)| Origin {
        source: UserDataSource::Metadata,
        host: host.into(),
        ports,
    })
}

/// Those that this machine was pointed at in this boot.
pub(crate) fn of_machine(host: &Host) -> BTreeSet<Origin> {
    let text = |path| host.read(path).ok().flatten().unwrap_or_default();
    // cloud-init reads the serial number as it does the command line.
    let parameters = words(&format!("{} {}", text("/proc/cmdline"), host.dmi("product_serial")));
    let boot_urls =
        parameters.iter().filter_map(|parameter| url_in(parameter)).map(|url| (UserDataSource::BootUrl, url));
    let facts: Value = serde_json::from_str(&text(CLOUD_INITS_FACTS)).unwrap_or_default();
    // Such as "metadata (http://10.1.1.1/)" or "seed-dir (cmdline,http://10.0.0.5/)".
    let used = facts["v1"]["subplatform"].as_str().unwrap_or_default();
    let source =
        if used.starts_with("metadata") { UserDataSource::Metadata } else { UserDataSource::BootUrl };
    let used = used.split(['(', ',', ')']).map(|url| (source, url));
    let given = cloud::given_url(host).and_then(|url| Origin::of(UserDataSource::Metadata, &url));
    let given = given.map(|origin| Origin { ports: Ports::All, ..origin });
    boot_urls.chain(used).filter_map(|(source, url)| Origin::of(source, url)).chain(given).collect()
}

fn url_in(parameter: &str) -> Option<&str> {
    let (name, value) = parameter.split_once('=')?;
    if name == "ds" {
        let mut options = value.split(';').filter_map(|option| option.trim_end_matches('\\').split_once('='));
        return options.rfind(|(key, _)| ["s", "seedfrom"].contains(key)).map(|(_, url)| url);
    }
    // Ubuntu's installer takes its own image from `url`.
    let is_image = name == "url" && value.ends_with(".iso");
    (URL_PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(name)) && !is_image).then_some(value)
}

impl Origin {
    fn of(source: UserDataSource, url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let ports = match url.scheme() {
            "http" | "https" | "ftp" => Ports::Tcp(url.port_or_known_default()?),
            // cloud-init begins in plain FTP, and asks for TLS there.
            "ftps" => Ports::Tcp(url.port().unwrap_or(21)),
            "tftp" => Ports::Udp(url.port().unwrap_or(69)),
            // A bucket is read with the machine's role, which comes from the metadata service.
            _ => return None,
        };
        Some(Self { source, host: url.host_str()?.trim_matches(['[', ']']).to_lowercase(), ports })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(files: &[(&str, &str)]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path());
        files.iter().for_each(|(path, text)| host.write(path, 0o644, text).unwrap());
        of_machine(&host).iter().map(|it| format!("{:?} {} {:?}", it.source, it.host, it.ports)).collect()
    }

    #[test]
    fn every_provisioners_url_on_the_command_line_is_found() {
        for (parameter, expected) in [
            ("nodeseed.url=http://10.0.0.5:8080/secret/server.user-data", "10.0.0.5 Tcp(8080)"),
            ("\"nodeseed.url=https://me:word@Boot.test/a b\"", "boot.test Tcp(443)"),
            ("ds=nocloud;s=http://[fd00::5]/__dmi.system-uuid__/", "fd00::5 Tcp(80)"),
            (r"ds=nocloud-net\;seedfrom=ftp://boot.test\;h=one", "boot.test Tcp(21)"),
            (
                "url=http://releases.test/live.iso cloud-config-url=http://maas.test:5248/x",
                "maas.test Tcp(5248)",
            ),
            ("ignition.config.url=tftp://10.0.0.5/server.ign", "10.0.0.5 Udp(69)"),
            ("coreos.inst.ignition_url=http://10.0.0.5/ignition?mac=a", "10.0.0.5 Tcp(80)"),
        ] {
            let line = format!("ro coreos.live.rootfs_url=http://mirror.test/rootfs {parameter} quiet\n");
            assert_eq!(found(&[("/proc/cmdline", &line)]), [format!("BootUrl {expected}")]);
        }
        let none = "ds=nocloud;s=file:///boot/ ds=ec2 ignition.config.url=s3://bucket/key nodeseed.url= url";
        assert_eq!(found(&[("/proc/cmdline", none)]), [""; 0]);
    }

    #[test]
    fn so_are_the_places_that_files_and_the_firmware_name() {
        let all = found(&[
            (cloud::URL_PATH, "\u{feff}http://[fd77::1]:8775/\r\n\r\n"),
            ("/sys/class/dmi/id/product_serial", "ds=nocloud;s=http://10.0.2.2:8000/\n"),
            (CLOUD_INITS_FACTS, r#"{"v1": {"subplatform": "metadata (http://10.1.1.1/)"}}"#),
        ]);
        assert_eq!(all, ["Metadata 10.1.1.1 Tcp(80)", "Metadata fd77::1 All", "BootUrl 10.0.2.2 Tcp(8000)"]);
    }
}
