//! Opens the cluster's ports in ufw and firewalld, or turns them off.

use super::{State, listed};
use crate::config::Firewall;
use crate::host::{Command, Host, Needs, ServiceState, Step};
use anyhow::Result;
use ipnet::IpNet;

pub(super) async fn state(host: &Host, needs: &Needs) -> Result<State> {
    Ok(match &remedy(host, needs).await?[..] {
        [] if needs.settings.firewall == Some(Firewall::Ignore) => State::Ok("left as it is".into()),
        [] => State::Ok("neither ufw nor firewalld is in the way".into()),
        steps => State::Mendable(format!("a firewall is in the way; will {}", listed(steps))),
    })
}

pub(super) async fn mend(host: &Host, needs: &Needs) -> Result<()> {
    host.apply(&remedy(host, needs).await?).await.map(drop)
}

async fn remedy(host: &Host, needs: &Needs) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    match needs.settings.firewall.unwrap_or(Firewall::Open) {
        Firewall::Ignore => {}
        Firewall::Open => {
            if ufw_is_on(host) {
                steps.extend(open_ufw(host, needs).await?);
            }
            if firewalld_is_running(host).await {
                steps.extend(open_firewalld(host, needs).await?);
            }
        }
        Firewall::Disable => {
            if ufw_is_on(host) {
                steps.push(Step::Run(Command::new("ufw", &["disable"])));
            }
            let comes_at_boot = host.has_service("firewalld") && host.is_enabled("firewalld").await;
            if comes_at_boot || firewalld_is_running(host).await {
                steps.extend(
                    [ServiceState::Disabled, ServiceState::Stopped].map(|it| Step::service("firewalld", it)),
                );
            }
        }
    }
    Ok(steps)
}

/// Its file is asked, since ufw itself is slow and fails where it is installed but cannot work.
fn ufw_is_on(host: &Host) -> bool {
    let settings = host.text("/etc/ufw/ufw.conf").to_lowercase().replace(['"', '\''], "");
    host.which("ufw").is_some() && settings.lines().any(|line| line.trim() == "enabled=yes")
}

async fn firewalld_is_running(host: &Host) -> bool {
    host.call("firewall-cmd", &["--state"]).await.is_ok()
}

fn ports(needs: &Needs) -> impl Iterator<Item = String> {
    let tcp = needs.tcp_ports.iter().map(|port| format!("{port}/tcp"));
    tcp.chain(needs.udp_ports.iter().map(|port| format!("{port}/udp")))
}

/// Spelt as ufw lists them.
fn networks(needs: &Needs) -> impl Iterator<Item = String> {
    needs.trusted_networks.iter().map(|network: &IpNet| match network.prefix_len() {
        length if length == network.max_prefix_len() => network.addr().to_string(),
        _ => network.trunc().to_string(),
    })
}

async fn open_ufw(host: &Host, needs: &Needs) -> Result<Vec<Step>> {
    let added = host.call("ufw", &["show", "added"]).await?;
    let added: Vec<_> =
        added.lines().filter_map(|line| line.strip_prefix("ufw ")?.split(" comment ").next()).collect();
    let from_networks =
        networks(needs).flat_map(|it| [format!("allow from {it}"), format!("route allow from {it}")]);
    let rules = ports(needs).map(|port| format!("allow {port}")).chain(from_networks);
    let missing = rules.filter(|rule| !added.contains(&rule.as_str()));
    Ok(missing.map(|rule| Step::Run(Command::new("ufw", &rule.split(' ').collect::<Vec<_>>()))).collect())
}

/// Changes both the stored and the running rules: a reload would drop those of the pod network.
async fn open_firewalld(host: &Host, needs: &Needs) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for store in [&["--permanent"][..], &[]] {
        for (zone, kind, wanted) in [
            (&[][..], "port", ports(needs).collect::<Vec<_>>()),
            (&["--zone=trusted"], "source", networks(needs).collect()),
        ] {
            let present =
                host.call("firewall-cmd", &[store, zone, &[&format!("--list-{kind}s")]].concat()).await?;
            let missing = wanted.iter().filter(|item| !present.split_whitespace().any(|it| it == *item));
            let additions: Vec<_> = missing.map(|item| format!("--add-{kind}={item}")).collect();
            if !additions.is_empty() {
                let mut command = Command::new("firewall-cmd", &[store, zone].concat());
                command.args.extend(additions);
                steps.push(Step::Run(command));
            }
        }
    }
    Ok(steps)
}
