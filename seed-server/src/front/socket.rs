//! A socket that tells the gate what passes, and gives up on a peer that does not read.

use super::gate::Seat;
use crate::limits::WRITE_TIME;
use crate::metrics::METRICS;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// What is read may lie in the buffers of both TLS and HTTP, and each doubles as it grows.
const MEMORY_PER_BYTE_READ: usize = 4;

pub struct Socket<'a> {
    stream: &'a mut TcpStream,
    seat: &'a Seat,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<'a> Socket<'a> {
    pub fn new(stream: &'a mut TcpStream, seat: &'a Seat) -> Self {
        Self { stream, seat, stalled: None }
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut *self.stream).poll_read(cx, buffer))?;
        self.seat.charge(MEMORY_PER_BYTE_READ * (buffer.filled().len() - before));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut *self.stream).poll_write_vectored(cx, slices)? {
            self.stalled = None;
            self.seat.charge(written);
            return Poll::Ready(Ok(written));
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(WRITE_TIME))).as_mut().poll(cx));
        METRICS.count_cut("write");
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
