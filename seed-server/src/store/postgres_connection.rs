//! Reaching PostgreSQL. The driver is handed an open socket and a user's name, so that it never asks glibc's NSS.

use super::engine::Event;
use crate::config::Database;
use anyhow::{Result, anyhow, ensure};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::LookupIpStrategy;
use nodeseed_tls::Verify;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_TIME: Duration = Duration::from_secs(5);
const DEFAULT_PORT: u16 = 5432;

/// Dropping it closes the socket, even with a query unanswered.
pub struct Link {
    pub client: Client,
    _hang_up: oneshot::Sender<()>,
}

/// To the first of the URL's hosts that takes writes. Names are looked up each time: a failover moves them.
pub async fn connect(database: &Database, events: &UnboundedSender<Event>) -> Result<Link> {
    let (hosts, ports) = (database.settings.get_hosts(), database.settings.get_ports());
    let mut causes = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        match timeout(CONNECT_TIME, connect_to(host, port, database, events)).await {
            Ok(Ok(link)) => return Ok(link),
            Ok(Err(error)) => causes.push(error.to_string()),
            Err(_) => causes.push(format!("no answer within {CONNECT_TIME:?}")),
        }
    }
    Err(anyhow!(
        "cannot connect to {database}: {}; check that it runs, and `database`",
        causes.join(", then ")
    ))
}

async fn connect_to(
    host: &Host,
    port: u16,
    database: &Database,
    events: &UnboundedSender<Event>,
) -> Result<Link> {
    let link = match host {
        Host::Unix(directory) => {
            let socket = UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await?;
            greet(socket, "localhost", false, database, events).await?
        }
        Host::Tcp(name) => {
            let addresses: Vec<_> =
                resolve(name).await?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
            let socket = TcpStream::connect(&addresses[..]).await?;
            socket.set_nodelay(true)?;
            let is_remote = !socket.peer_addr()?.ip().is_loopback();
            greet(socket, name, database.tls.unwrap_or(is_remote), database, events).await?
        }
    };
    let row = link.client.query_typed_one("SELECT pg_is_in_recovery()", &[]).await.map_err(explain)?;
    ensure!(!row.try_get::<_, bool>(0)?, "it is a standby");
    Ok(link)
}

async fn resolve(name: &str) -> Result<Vec<IpAddr>> {
    if let Ok(address) = name.parse() {
        return Ok(vec![address]);
    }
    // With no name server, /etc/hosts still counts.
    let mut builder = TokioResolver::builder_tokio()
        .unwrap_or_else(|_| TokioResolver::builder_with_config(Default::default(), Default::default()));
    builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
    let found = builder.build()?.lookup_ip(name).await;
    Ok(found.map_err(|error| anyhow!("the name {name} does not resolve ({error})"))?.iter().collect())
}

async fn greet<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    socket: S,
    name: &str,
    encrypted: bool,
    database: &Database,
    events: &UnboundedSender<Event>,
) -> Result<Link> {
    let mut settings = database.settings.clone();
    settings.ssl_mode(if encrypted { SslMode::Require } else { SslMode::Disable });
    let authorities = match &database.authorities {
        Some(given) => given.clone(),
        None if encrypted => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let verify = if database.checks_name { Verify::AuthorityAndAnyName } else { Verify::Authority };
    let tls = nodeseed_tls::builder(Arc::new(crate::config::tls_provider()), verify, authorities)?
        .with_no_client_auth();
    let tls = MakeTlsConnect::<S>::make_tls_connect(&mut MakeRustlsConnect::new(tls), name)?;
    let (client, mut connection) =
        settings.connect_raw(socket, tls).await.map_err(|error| match explain(error) {
            error if error.to_string().contains("TLS") => {
                anyhow!(
                    "{error} (name its authority with sslrootcert=FILE, or do without TLS by sslmode=disable)"
                )
            }
            error => error,
        })?;

    let (events, (hang_up, hung_up)) = (events.clone(), oneshot::channel());
    let listen = async move {
        while let Some(Ok(message)) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(word) = message {
                let _ = events.send(match word.payload() {
                    "" => Event::AnyChanged,
                    root_id => Event::Changed(root_id.into()),
                });
            }
        }
        let _ = events.send(Event::Disconnected);
    };
    tokio::spawn(async move {
        tokio::select! {
            () = listen => {}
            _ = hung_up => {}
        }
    });
    Ok(Link { client, _hang_up: hang_up })
}

/// Without PostgreSQL's details, which may quote a row.
pub fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(said) => anyhow!("PostgreSQL says: {}", said.message()),
        None => anyhow!("{:#}", anyhow::Error::from(error)),
    }
}
