//! Sockets, TLS and the life of a connection.

use super::gate::{Gate, Seat};
use super::refused::{Refused, too_slow};
use super::socket::Socket;
use super::{Stopping, stopped};
use crate::limits::{
    HANDSHAKE_TIME, HEAD_BUFFER_BYTES, HEAD_BYTES, HEAD_TIME, LINGER_BYTES, LINGER_TIME, SPARE_FILES,
    STOP_TIME, STRANGERS,
};
use crate::log;
use crate::metrics::METRICS;
use axum::Router;
use axum::http::Request;
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::errno::Errno;
use serde_json::json;
use socket2::{Domain, Type};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// A fleet that is powered on together connects together. The kernel lowers this to `somaxconn`.
const BACKLOG: i32 = 8192;
/// One TLS record. An answer is encrypted as it leaves, and not copied whole for each waiter.
const TLS_SEND_BYTES: usize = 16 * 1024;

/// The terms on which a listener takes connections.
pub struct Acceptor {
    gate: Arc<Gate>,
    tls: watch::Sender<Option<TlsAcceptor>>,
    files_for_members: usize,
}

impl Acceptor {
    /// Its connections fit in `files`, so that accepting one never fails for want of a file.
    pub fn new(files: usize) -> Self {
        let files = files.saturating_sub(SPARE_FILES);
        let strangers = STRANGERS.min(files / 3);
        Self { gate: Gate::new(strangers), tls: Default::default(), files_for_members: files - strangers }
    }

    pub fn for_monitoring() -> Self {
        Self { gate: Gate::new(SPARE_FILES / 2), tls: Default::default(), files_for_members: 0 }
    }

    /// For connections from now on. Returns how many of the `connections` it can allow.
    pub fn configure(&self, tls: Option<rustls::ServerConfig>, connections: usize) -> usize {
        let connections = connections.min(self.files_for_members);
        self.gate.limit_members(connections);
        self.tls.send_replace(tls.map(|tls| Arc::new(tls).into()));
        connections
    }
}

/// `[::]` takes IPv4 as well, and means `0.0.0.0` on a host without IPv6.
pub fn bind(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    let lacks_ipv6 = |error: &io::Error| {
        matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EAFNOSUPPORT | Errno::EADDRNOTAVAIL))
    };
    let bound = match bind_exactly(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && lacks_ipv6(&error) => {
            bind_exactly((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    };
    bound.map_err(|error| anyhow::anyhow!("cannot listen on {address}: {error}; free it, or change `{key}`"))
}

fn bind_exactly(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Serves until told to stop, then lets the requests under way finish.
pub async fn serve(listener: TcpListener, acceptor: Arc<Acceptor>, router: Router, stopping: Stopping) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = stopped(&stopping) => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let (seat, tls) = (acceptor.gate.seat(peer.ip()), acceptor.tls.borrow().clone());
                    connections.spawn(attend(stream, seat, tls, router.clone(), stopping.clone()));
                    // Lets an evicted connection close, and those under way get on, before the next is taken.
                    tokio::task::yield_now().await;
                }
                // Trying again at once could spin.
                Err(error) => {
                    log::warn("accept-failed", json!({"cause": error.to_string()}));
                    sleep(Duration::from_millis(250)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(STOP_TIME, async { while connections.join_next().await.is_some() {} }).await;
}

async fn attend(
    mut stream: TcpStream,
    seat: Arc<Seat>,
    tls: Option<TlsAcceptor>,
    router: Router,
    stopping: Stopping,
) {
    let _ = stream.set_nodelay(true);
    let visit = async {
        let conversation = async {
            let secured = tokio::select! {
                () = stopped(&stopping) => return None,
                secured = timeout(HANDSHAKE_TIME, Box::pin(secure(&mut stream, &seat, tls))) => secured,
            };
            let secured = secured.inspect_err(|_| METRICS.count_cut("handshake")).ok()?.ok()?;
            Some(Box::pin(converse(secured, &seat, router, &stopping)).await)
        };
        if conversation.await == Some(true) {
            // Closing over a refused, unread body would reset the connection and lose the refusal.
            let mut rest = (&mut stream).take(LINGER_BYTES as u64);
            let _ = timeout(LINGER_TIME, tokio::io::copy(&mut rest, &mut tokio::io::sink())).await;
        }
    };
    tokio::select! {
        biased;
        () = seat.evicted() => METRICS.count_cut("crowded"),
        () = visit => {}
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn secure<'a>(
    stream: &'a mut TcpStream,
    seat: &'a Seat,
    tls: Option<TlsAcceptor>,
) -> io::Result<Box<dyn Stream + 'a>> {
    let Some(tls) = tls else { return Ok(Box::new(Socket::new(stream, seat))) };
    // A silent connection gets no buffers.
    stream.readable().await?;
    let limit = |session: &mut rustls::ServerConnection| session.set_buffer_limit(Some(TLS_SEND_BYTES));
    Ok(Box::new(tls.accept_with(Socket::new(stream, seat), limit).await?))
}

/// Returns whether the peer may have an answer still to read.
async fn converse(
    mut stream: Box<dyn Stream + '_>,
    seat: &Arc<Seat>,
    router: Router,
    stopping: &Stopping,
) -> bool {
    let router = TowerToHyperService::new(router);
    let answer = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(seat.clone());
        let routed = (head_bytes(&request) <= HEAD_BYTES).then(|| Box::pin(router.call(request)));
        async move {
            let response = match routed {
                Some(routed) => routed.await?,
                None => Refused::large_head().into_response(),
            };
            METRICS.responses.get_or_create(&[("code", response.status().as_u16())]).inc();
            Ok::<_, Infallible>(response)
        }
    });
    let ended = {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(HEAD_BUFFER_BYTES)
            .serve_connection(TokioIo::new(&mut stream), answer);
        tokio::pin!(connection);
        tokio::select! {
            ended = &mut connection => ended,
            () = stopped(stopping) => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                return false;
            }
        }
    };
    let Err(error) = ended else { return true };
    // A member's connection is merely idle, and an answer now might be taken for that of its next request.
    if error.is_timeout() && seat.is_strangers() {
        METRICS.count_cut("head");
        return stream.write_all(too_slow().as_bytes()).await.is_ok() && stream.shutdown().await.is_ok();
    }
    error.is_parse()
}

fn head_bytes(request: &Request<Incoming>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}
