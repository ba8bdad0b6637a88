//! What a k3s server that something else installed says of itself and of its cluster.

use super::tokens::Token;
use super::{layout, release};
use crate::distro::{Setup, Survey, networks, survey};
use crate::host::Host;
use crate::kube::{Api, Credentials, nodes};
use anyhow::{Context, Result};
use kube::ResourceExt;
use nodeseed_core::spec::pass_through::k3s_flag;
use nodeseed_core::spec::{Cni, Endpoint, Release, Secret};
use serde_json::{Value, json};

/// A server whose value for one of these differs from its peers' is refused, or undoes their work.
const SHARED_FLAGS: &str = "\
    cluster-dns cluster-domain disable disable-cloud-controller disable-helm-controller disable-kube-proxy \
    disable-network-policy egress-selector-mode embedded-registry flannel-backend flannel-external-ip \
    flannel-ipv6-masq secrets-encryption secrets-encryption-provider supervisor-metrics";

pub(crate) async fn survey(host: &Host, setup: &Setup) -> Result<Survey> {
    let name =
        Credentials::read(host, &layout::in_data_dir(setup, "agent/kubelet.kubeconfig"))?.node_name()?;
    let admin = Credentials::read(host, layout::ADMIN_KUBECONFIG)?;
    let own = nodes::get(&Api::new(&admin)?, &name).await?;
    let arguments = own.annotations().get("k3s.io/node-args").map_or("[]", String::as_str);
    let arguments: Vec<String> = serde_json::from_str(arguments).context("its Node's k3s.io/node-args")?;

    let is_sqlite = is_on_sqlite(host, setup);
    survey::check_datastore(&setup.spec, !is_sqlite && !host.exists(layout::in_data_dir(setup, ETCD)))?;
    let mut spec = setup.spec.clone();
    spec.version =
        Release::Exact(release::installed(host, setup).await?.version.context("k3s is not installed")?);
    let port = admin.server.trim_start_matches("https://").parse::<Endpoint>().map(|local| local.port);
    spec.api_port = port.ok().filter(|port| *port != setup.api_port()).or(spec.api_port);

    let password = |token: Token| token.password().map(|password| Secret::Text(password.into()));
    let of_agents = host.read(layout::in_data_dir(setup, "server/agent-token"))?;
    spec.k3s.token = password(Token::of_server(host, setup)?);
    spec.k3s.agent_token =
        of_agents.and_then(|text| password(Token::parse(&text)?)).or(spec.k3s.token.clone());

    let [pods, services] = spec.distribution.default_ipv4_networks();
    let networks = [("cluster-cidr", pods), ("service-cidr", services)].map(|(flag, default)| {
        spec.k3s.config.remove(flag);
        let found = networks::parse_networks(&values(&arguments, flag).join(","));
        if found.is_empty() { vec![default] } else { found }
    });
    survey::take_networks(&mut spec, networks);
    let has_flannel = values(&arguments, "flannel-backend").last() != Some(&"none");
    spec.cni =
        if has_flannel { spec.cni.filter(|cni| matches!(cni, Cni::Flannel(_))) } else { Some(Cni::None) };
    for flag in SHARED_FLAGS.split(' ') {
        let found = values(&arguments, flag);
        let value: Value = match found.last() {
            None => continue,
            Some(_) if k3s_flag(flag).is_some_and(|flag| flag.is_list) => json!(found),
            Some(last) => last.parse::<bool>().map_or(json!(last), Value::from),
        };
        spec.k3s.config.insert(flag.into(), value);
    }
    if !has_flannel {
        spec.k3s.config.entry("disable-network-policy").or_insert(false.into());
    }
    // As every reader of it will see it.
    let spec = serde_json::from_value(json!(spec))?;
    let address = nodes::address(&own).context("its Node has no address")?;
    Ok(Survey { spec, name, address, lacks: is_sqlite.then_some("it keeps its state in SQLite") })
}

/// k3s makes the folders above it on any datastore.
const ETCD: &str = "server/db/etcd/member/wal";

/// A lone server that was not given `cluster-init`. k3s leaves the file behind when it migrates.
pub(crate) fn is_on_sqlite(host: &Host, setup: &Setup) -> bool {
    host.exists(layout::in_data_dir(setup, "server/db/state.db"))
        && !host.exists(layout::in_data_dir(setup, ETCD))
}

/// Each value that the flag was given; "true" where it stands alone.
fn values<'a>(arguments: &'a [String], flag: &str) -> Vec<&'a str> {
    let value = |(index, argument): (usize, &'a String)| match argument
        .strip_prefix("--")?
        .strip_prefix(flag)?
    {
        "" => Some(
            arguments.get(index + 1).filter(|next| !next.starts_with("--")).map_or("true", String::as_str),
        ),
        rest => rest.strip_prefix('='),
    };
    arguments.iter().enumerate().filter_map(value).collect()
}

#[cfg(test)]
mod tests {

    #[test]
    fn a_flag_is_found_in_each_spelling_and_by_its_whole_name() {
        let arguments =
            "server --disable traefik --disable-network-policy --disable=servicelb --secrets-encryption";
        let arguments: Vec<String> = arguments.split(' ').map(String::from).collect();
        assert_eq!(super::values(&arguments, "disable"), ["traefik", "servicelb"]);
        assert_eq!(super::values(&arguments, "disable-network-policy"), ["true"]);
        assert_eq!(super::values(&arguments, "secrets-encryption"), ["true"]);
    }
}
