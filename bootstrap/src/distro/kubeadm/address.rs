//! Follows a change of the machine's address or host name.

use super::ticket::read_pki;
use super::update::{self, FLAGS};
use super::{CONFIG, KUBELET, MANIFESTS, config, data, encryption, steps};
use crate::distro::{LocalNode, etcd};
use crate::host::Host;
use anyhow::Result;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{ServiceState, Step};
use regex_lite::{Captures, Regex};
use std::net::IpAddr;

/// Those that name the server's own address. The others name the endpoint.
const KUBECONFIGS: [&str; 3] = ["controller-manager", "scheduler", "kubelet"];

/// A node of the first release has a kubelet that goes by the host name.
pub(super) async fn keep_name(host: &Host, node: &LocalNode) -> Result<()> {
    if host.read(FLAGS)?.is_none_or(|flags| flags.contains("--hostname-override=")) {
        return Ok(());
    }
    host.apply(&[update::flags(host, &Vec::new(), &vec![("hostname-override".into(), node.name.clone())])?])
        .await?;
    if host.hostname() != node.name {
        host.apply(&update::restart_kubelet()).await?;
    }
    Ok(())
}

pub(super) async fn readdress(
    host: &Host,
    node: &LocalNode,
    earlier: &[IpAddr],
    ticket: Option<&Ticket>,
) -> Result<()> {
    let mut steps = vec![
        Step::service(KUBELET, ServiceState::Stopped),
        update::flags(host, &Vec::new(), &config::kubelet_arguments(node))?,
    ];
    if node.is_server() {
        steps.extend(certificates(node, host.exists(encryption::PATH))?);
        let manifests =
            host.list(MANIFESTS).into_iter().filter(|name| name.starts_with("kube-") || name == "etcd.yaml");
        let kubeconfigs = KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf"));
        for path in manifests.map(|name| format!("{MANIFESTS}/{name}")).chain(kubeconfigs) {
            let text = host.read(&path)?.map(|text| with_address(&text, earlier, node.address()));
            steps.extend(text.map(|text| Step::private_file(path, text)));
        }
    }
    host.apply(&steps).await?;
    host.flush(&["/etc/kubernetes"])?;
    host.kill_host_network_pods().await?;
    host.apply(&steps::start(node, ticket.map_or(&[], |ticket| &ticket.servers))).await?;
    if !data::has_etcd(node) {
        return Ok(());
    }
    let pem = |name| read_pki(host, &format!("etcd/{name}"));
    let login = || Ok([pem("ca.crt")?, pem("healthcheck-client.crt")?, pem("healthcheck-client.key")?]);
    etcd::move_member(node, ticket, |name| name == node.name, login).await
}

fn certificates(node: &LocalNode, encrypts: bool) -> Result<Vec<Step>> {
    let mut steps = steps::configure(node, config::init(node, encrypts))?;
    let of_etcd = ["etcd/server", "etcd/peer"].into_iter().filter(|_| data::has_etcd(node));
    steps.extend(["apiserver"].into_iter().chain(of_etcd).flat_map(update::remake_certificate));
    steps.push(Step::remove(CONFIG));
    Ok(steps)
}

fn with_address(text: &str, earlier: &[IpAddr], address: IpAddr) -> String {
    let any = Regex::new(if address.is_ipv4() { r"[0-9][0-9.]+" } else { r"[0-9a-f]*:[0-9a-f:]+" })
        .expect("the pattern is valid");
    let replace = |found: &Captures| match found[0].parse() {
        Ok(found) if earlier.contains(&found) => address.to_string(),
        _ => found[0].to_owned(),
    };
    any.replace_all(text, replace).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_addresses_change() {
        for (text, earlier, address, expected) in [
            (
                "a=https://10.0.0.1:2380,b=10.0.0.11 host: 10.0.0.1",
                "10.0.0.1",
                "10.0.0.9",
                "a=https://10.0.0.9:2380,b=10.0.0.11 host: 10.0.0.9",
            ),
            (
                "https://[fd00::1]:6443 host: fd00::1 fd00::11",
                "fd00::1",
                "fd00::9",
                "https://[fd00::9]:6443 host: fd00::9 fd00::11",
            ),
        ] {
            assert_eq!(with_address(text, &[earlier.parse().unwrap()], address.parse().unwrap()), expected);
        }
    }
}
