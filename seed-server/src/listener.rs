//! Sockets, TLS and the life of a connection.

use crate::limits::{HANDSHAKE_TIME, HEAD_BYTES, HEAD_TIME, LINGER_TIME, STOP_TIME};
use crate::{Stopping, log, stopped};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::errno::Errno;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// A fleet that is powered on together connects together. The kernel lowers this to `somaxconn`.
const BACKLOG: i32 = 8192;

/// `[::]` takes IPv4 as well, and means `0.0.0.0` on a host without IPv6.
pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let lacks_ipv6 = |error: &io::Error| {
        matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EAFNOSUPPORT | Errno::EADDRNOTAVAIL))
    };
    let bound = match bind_exactly(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && lacks_ipv6(&error) => {
            bind_exactly((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    };
    bound.map_err(|error| anyhow::anyhow!("cannot listen on {address}: {error}; free it, or change `listen`"))
}

fn bind_exactly(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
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
pub async fn serve(listener: TcpListener, tls: rustls::ServerConfig, router: Router, stopping: Stopping) {
    let tls = TlsAcceptor::from(Arc::new(tls));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stopped(&stopping) => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    connections.spawn(converse(socket, tls.clone(), router.clone(), stopping.clone()));
                }
                // Out of files, most likely: trying again at once would spin.
                Err(error) => {
                    log(format!("cannot accept a connection: {error}"));
                    sleep(Duration::from_millis(250)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(STOP_TIME, async { while connections.join_next().await.is_some() {} }).await;
}

async fn converse(socket: TcpStream, tls: TlsAcceptor, router: Router, stopping: Stopping) {
    let _ = socket.set_nodelay(true);
    let mut stream = tokio::select! {
        () = stopped(&stopping) => return,
        shaken = timeout(HANDSHAKE_TIME, tls.accept(socket)) => match shaken {
            Ok(Ok(stream)) => stream,
            _ => return,
        },
    };
    {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router));
        tokio::pin!(connection);
        tokio::select! {
            ended = &mut connection => if ended.is_err() { return },
            () = stopped(&stopping) => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                return;
            }
        }
    }
    // Closing over a refused, unread body would reset the connection and lose the refusal.
    let _ = timeout(LINGER_TIME, tokio::io::copy(stream.get_mut().0, &mut tokio::io::sink())).await;
}
