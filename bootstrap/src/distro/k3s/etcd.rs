//! The members of the embedded etcd, as k3s lists them at `/db/info`.

use super::tokens::{JoinCredentials, SERVER_CA, Token};
use super::{config, layout};
use crate::distro::LocalNode;
use crate::distro::etcd::{self, ETCD_PEER_PORT};
use crate::host::Host;
use crate::kube::{Api, Credentials, nodes};
use crate::net::{self, Trust};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::etcd::EtcdMember;
use nodeseed_core::model::records::Ticket;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::round::NodeVersion;
use nodeseed_core::spec::Version;
use serde::Deserialize;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

const PROBE: Duration = Duration::from_secs(2);
const ANSWER: Duration = Duration::from_secs(6);

#[derive(Deserialize)]
struct Info {
    members: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    #[serde(rename = "ID")]
    id: u64,
    /// The Node's name, a hyphen and eight random digits.
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    learner: bool,
}

pub(crate) async fn roster(
    host: &Host,
    node: &LocalNode,
    ticket: Option<&Ticket>,
) -> Result<Vec<EtcdMember>> {
    if !config::has_etcd(node) {
        return Ok(Vec::new());
    }
    // An adopted server may have no etcd, and is then the whole of its datastore.
    if super::survey::is_on_sqlite(host, node) {
        let address = Some(node.address());
        return Ok(vec![EtcdMember {
            id: 0,
            node: node.name.clone(),
            address,
            learner: false,
            reachable: true,
        }]);
    }
    match ticket {
        Some(ticket) => as_peers_know(host, node, ticket).await,
        None => as_known_here(host, node).await,
    }
}

pub(crate) async fn members(
    host: &Host,
    node: &LocalNode,
    ticket: Option<&Ticket>,
) -> Result<Vec<EtcdMember>> {
    let mut members = roster(host, node, ticket).await?;
    if members.iter().all(|member| member.reachable) {
        return Ok(members);
    }
    let (authority, token) = &login(host, node, ticket)?;
    // One that is cut off still accepts connections, but lists members only with a quorum. A learner never does.
    let probe = async |member: &mut EtcdMember| {
        let Some(address) = member.address else { return };
        let accepts =
            timeout(PROBE, TcpStream::connect((address, ETCD_PEER_PORT))).await.is_ok_and(|it| it.is_ok());
        let server = format!("https://{}", node.api_at(address));
        member.reachable =
            accepts && (member.learner || ask(&server, authority.clone(), token).await.is_ok());
    };
    futures_util::future::join_all(members.iter_mut().map(probe)).await;
    Ok(members)
}

/// The cluster's authority and the servers' token: this server's own, or the ticket's.
fn login(host: &Host, node: &LocalNode, ticket: Option<&Ticket>) -> Result<(String, Token)> {
    let Some(ticket) = ticket else {
        return Ok((
            Credentials::read(host, layout::ADMIN_KUBECONFIG)?.authority,
            Token::of_server(host, node)?,
        ));
    };
    let join_credentials = JoinCredentials::of(ticket)?;
    let token = Token::parse(&join_credentials.token).context("the ticket's token is damaged")?;
    let authority = join_credentials.authority.or(host.read(layout::in_data_dir(node, SERVER_CA))?);
    Ok((authority.context("this node does not have the cluster's certificate authority yet")?, token))
}

pub(crate) async fn as_known_here(host: &Host, node: &LocalNode) -> Result<Vec<EtcdMember>> {
    let Credentials { server, authority, .. } = Credentials::read(host, layout::ADMIN_KUBECONFIG)?;
    ask(&server, authority, &Token::of_server(host, node)?).await
}

pub(crate) async fn as_peers_know(host: &Host, node: &LocalNode, ticket: &Ticket) -> Result<Vec<EtcdMember>> {
    let (authority, token) = login(host, node, Some(ticket))?;
    let mut answer = Err(config::no_server().into());
    for peer in config::other_servers(node, ticket).iter().chain(&node.spec.endpoint) {
        answer = ask(&format!("https://{peer}"), authority.clone(), &token).await;
        if answer.is_ok() {
            break;
        }
    }
    answer
}

async fn ask(server: &str, authority: String, token: &Token) -> Result<Vec<EtcdMember>> {
    let request = net::client(&Trust::Authority(authority), None)?.get(format!("{server}/db/info"));
    let explain = |error| net::explain("the k3s server", server, &error);
    let response =
        request.basic_auth("server", token.password()).timeout(ANSWER).send().await.map_err(explain)?;
    let status = response.status();
    ensure!(status.is_success(), "{server} answered {status} when asked for etcd's members");
    parse(&response.bytes().await.map_err(explain)?)
        .with_context(|| format!("{server} cannot list etcd's members"))
}

pub(crate) fn parse(answer: &[u8]) -> Result<Vec<EtcdMember>> {
    let Info { members } = serde_json::from_slice(answer)?;
    // When etcd does not answer, k3s makes up a list of itself alone, with no id.
    ensure!(!members.is_empty() && members.iter().all(|member| member.id != 0), "its etcd does not answer");
    let convert = |member: Listed| EtcdMember {
        id: member.id,
        node: member.name.rsplit_once('-').map_or(member.name.as_str(), |(node, _)| node).into(),
        address: member.peer_urls.first().and_then(|url| etcd::peer_address(url)),
        learner: member.learner,
        reachable: false,
    };
    Ok(members.into_iter().map(convert).collect())
}

/// k3s removes a member some time after its Node is deleted, and offers no other way.
pub(crate) async fn remove(
    host: &Host,
    node: &LocalNode,
    api: &Api,
    id: u64,
    its_node: Option<&NodeVersion>,
) -> Result<()> {
    if let Some(its_node) = its_node
        && nodes::delete(api, its_node).await?
    {
        return Ok(());
    }
    let Some(member) = as_known_here(host, node).await?.into_iter().find(|member| member.id == id) else {
        return Ok(());
    };
    let cause = format!("etcd member {id:x} has no Node, and k3s removes a member only with its Node");
    let fix = match member.learner {
        true => "wait: k3s drops a learner that has made no progress for five minutes".into(),
        false => format!("run `etcdctl member remove {id:x}` on a server"),
    };
    Err(Problem::new(cause, fix).into())
}

/// etcd 3.6, in k3s 1.34, may bring removed members back unless every member has run 3.5.26 or later.
pub(crate) fn upgrade_fault(to: Version, running: &[Version]) -> Option<String> {
    const FIRST_SAFE: Version = Version { major: 1, minor: 33, patch: 7, k3s: Some(3) };
    let oldest =
        running.iter().min().filter(|oldest| to.minor > FIRST_SAFE.minor && **oldest < FIRST_SAFE)?;
    Some(format!(
        "a server runs {oldest}, from which etcd 3.6 may bring removed members back; apply {FIRST_SAFE} or a later v1.33 first"
    ))
}
