//! `k3s agent`. Past its flags, it logs a failure to join and tries again for ever.

mod balancer;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;

use crate::client::{self, Client, status_of};
use crate::config::Config;
use crate::kubeconfig::{self, Credential};
use crate::node::host::{self, Host};
use crate::node::{Kubelet, registration, runtime};
use crate::server::settings::Shared;
use crate::token::Token;
use crate::{access, log};
use balancer::Balancer;

struct Admission {
    ca: String,
    settings: Shared,
    kubelet: Credential,
}

pub async fn run(config: Config) -> Result<()> {
    let data_dir = config.data_dir();
    let earlier = Credential::read(&data_dir.join("agent/client-kubelet")).ok();
    let token = config.secret("token").await?;
    ensure!(token.is_some() || earlier.is_some(), "--token is required");
    let server = config.text("server").context("--server is required")?;
    let host = Host::discover(&config)?;
    let port = config.port("lb-server-port", 6444)?;
    let balancer = Balancer::start(server, port, &data_dir).await?;
    let local = client::https(Ipv4Addr::LOCALHOST.into(), port);

    let url = if balancer.knows_servers() { &local } else { server };
    let admission = log::retry("Waiting to retrieve agent configuration; server is not ready", || async {
        let token = Token::parse(token.as_deref().unwrap_or_default())?;
        join(url, token, &host, earlier.as_ref()).await.inspect_err(|_| balancer.prefer_another())
    })
    .await;
    host::wait_for_snapshotter(&config).await;
    host.check_ip_family(&admission.settings["cluster-cidr"])?;
    host::render_registries(&config)?;
    runtime::start(&data_dir)?;
    kubeconfig::write_kubelet(&data_dir, &local, &admission.ca, &admission.kubelet)?;

    let identity = admission.kubelet.identity();
    let connect = || Client::new(&local, &admission.ca, Some(&identity));
    let kubelet = Kubelet {
        api: connect()?,
        node: registration::describe(
            &config,
            &host,
            admission.settings["disable-cloud-controller"] == "false",
        )?,
        flannel: admission.settings["flannel-backend"] != "none",
    };
    let mut supervisor = connect()?;
    let learn_servers = log::repeat("Failed to list the API servers", Duration::from_secs(2), async || {
        match supervisor.get("/v1-k3s/apiservers").await {
            Ok(addresses) => balancer.learn(serde_json::from_value(addresses)?),
            Err(error) => {
                balancer.prefer_another();
                supervisor = connect()?;
                Err(error)
            }
        }
    });
    let work = async {
        kubelet.register().await;
        host::announce_ready("k3s agent is up and running").await?;
        kubelet.keep_alive().await
    };
    tokio::try_join!(learn_servers, work).map(drop)
}

/// The certificate of an earlier run outranks the token, and counts only while its Node exists.
async fn join(url: &str, token: Token, host: &Host, earlier: Option<&Credential>) -> Result<Admission> {
    let ca = access::verified_ca(url, &token).await?;
    if let Some(credential) = earlier {
        return ask(&Client::new(url, &ca, Some(&credential.identity()))?, &ca, host).await;
    }
    ask(&Client::new(url, &ca, None)?.logged_in("node", token.secret), &ca, host).await
}

async fn ask(server: &Client, ca: &str, host: &Host) -> Result<Admission> {
    let settings =
        server.get("/v1-k3s/config").await.context("failed to retrieve configuration from server")?;
    let request = server
        .request(Method::POST, "/v1-k3s/client-kubelet.crt")
        .header("k3s-Node-Name", &host.node_name)
        .header("k3s-Node-Password", &host.password);
    let kubelet = match client::send(request).await {
        Err(error) if status_of(&error) == Some(403) => bail!(
            "Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not match"
        ),
        answer => serde_json::from_str(&answer?)?,
    };
    Ok(Admission { ca: ca.to_owned(), settings: serde_json::from_value(settings)?, kubelet })
}
