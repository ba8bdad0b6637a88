//! `GET /readyz` on a server: may a load balancer use it, and an instance refresh go on? `GET /metrics` beside it.

use crate::distro;
use crate::keeper::context::KeeperContext;
use crate::keeper::metrics;
use crate::kube::Api;
use crate::log::say;
use crate::net::Retry;
use anyhow::{Context, Result, ensure};
use nodeseed_core::secret::scrub;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: u64 = 8192;
const MOST_CLIENTS: usize = 64;

struct Answers {
    ready: Result<(), String>,
    metrics: String,
}

/// Listens whenever this server may be the keeper and its pool names a port. Never returns.
pub(crate) async fn serve(mut contexts: watch::Receiver<Option<KeeperContext>>) {
    let port_of =
        |context: &Option<KeeperContext>| context.as_ref().filter(|it| !it.is_leaving)?.node.pool.ready_port;
    let mut retry = Retry::new();
    loop {
        let Some(port) = contexts
            .wait_for(|context| port_of(context).is_some())
            .await
            .ok()
            .and_then(|context| port_of(&context))
        else {
            return;
        };
        let (verdicts, verdict) = watch::channel(Answers {
            ready: Err("not checked yet".into()),
            metrics: metrics::text(None, None, &[], jiff::Timestamp::now()),
        });
        let current = contexts.clone();
        let judge = async {
            let mut api = None;
            loop {
                let context = current.borrow().clone();
                if let Some(context) = context {
                    let ready = check(&context, &mut api).await.map_err(|error| scrub(&format!("{error:#}")));
                    let metrics = metrics::text(
                        context.figures.borrow().as_ref(),
                        context.reporter.authority_expires(),
                        &context.reporter.backups(),
                        jiff::Timestamp::now(),
                    );
                    verdicts.send_replace(Answers { ready, metrics });
                }
                sleep(CHECK_EVERY).await;
            }
        };
        tokio::select! {
            () = judge => {}
            Err(error) = listen(port, verdict) => {
                say(&format!("cannot answer /readyz on port {port}: {error:#}"));
                sleep(retry.next_delay()).await;
            }
            _ = contexts.wait_for(|context| port_of(context) != Some(port)) => {}
        }
    }
}

/// `api` keeps its connection from one good check to the next.
async fn check(context: &KeeperContext, api: &mut Option<Api>) -> Result<()> {
    let (node, distro) = (&context.node, distro::of(&context.node.spec));
    let own = api.take().map_or_else(|| context.api(), Ok)?;
    own.ready().await.ok().context("the API is not ready here")?;
    *api = Some(own);
    if node.spec.has_embedded_etcd() {
        let members =
            distro.etcd_members(&context.host, node, None).await.ok().context("etcd has no quorum")?;
        let votes = members.iter().any(|member| member.address == Some(node.address()) && !member.learner);
        ensure!(votes, "this server does not vote");
        ensure!(members.iter().all(|member| member.reachable), "an etcd member does not answer");
    }
    Ok(())
}

async fn listen(port: u16, verdict: watch::Receiver<Answers>) -> Result<()> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(both_families) => both_families,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
    };
    let mut clients = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await?;
        while clients.try_join_next().is_some() {}
        if clients.len() < MOST_CLIENTS {
            clients.spawn(timeout(PATIENCE, answer(stream, verdict.clone())));
        }
    }
}

async fn answer(mut stream: TcpStream, verdict: watch::Receiver<Answers>) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(LARGEST_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, kind, body) = match (request.split([' ', '?']).nth(1), &*verdict.borrow()) {
        (Some("/readyz"), Answers { ready: Ok(()), .. }) => ("200 OK", "text/plain", "ok\n".into()),
        (Some("/readyz"), Answers { ready: Err(reason), .. }) => {
            ("503 Service Unavailable", "text/plain", format!("{reason}\n"))
        }
        (Some("/metrics"), answers) => ("200 OK", metrics::CONTENT_TYPE, answers.metrics.clone()),
        _ => ("404 Not Found", "text/plain", "only /readyz and /metrics are here\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    let body = if request.starts_with("HEAD ") { String::new() } else { body };
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}
