//! Oversized, slow, malformed and unauthenticated requests without end, at a test's own seed. The lab uses this too.

use super::client::{Call, connect, raise_file_limit};
use std::any::Any;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::{self, JoinHandle};

#[derive(Clone)]
pub struct Target {
    pub address: SocketAddr,
    pub pin: String,
    pub root_id: String,
    /// Takes bodies past authentication.
    pub agent_bearer: String,
}

type Attack = fn(&Target) -> io::Result<Box<dyn Any>>;

/// One wave. Its connections stay open until the next takes their place: far more than the seed allows, and
/// more than 256 MiB if it kept them. Those with a handshake hold the siege to the pace of a busy machine.
const WAVE: [(usize, Attack); 9] = [
    (100, |target| target.post("wrong", 2, "{}")),
    (50, |target| target.secure("\0\u{7f} not HTTP\r\n\r\n")),
    (20, |target| target.secure(&format!("GET /{} HTTP/1.1\r\n\r\n", "x".repeat(100_000)))),
    (20, |target| target.post(&target.agent_bearer, 9 << 30, &"[".repeat(200_000))),
    (20, |target| target.post(&target.agent_bearer, 60_000, &"[".repeat(59_999))),
    (200, |target| target.secure(&format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(30_000)))),
    (200, |target| target.raw(b"GET / HTTP/1.1\r\n\r\n\x00\xff")),
    (5500, |target| Ok(Box::new(connect(target.address)?))),
    (5000, |target| target.raw(&UNFINISHED_HELLO)),
];

/// Most of the largest ClientHello that TLS libraries take.
static UNFINISHED_HELLO: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut hello = vec![0; 4 * 16_000];
    hello[..4].copy_from_slice(&[1, 0, 0xff, 0]);
    hello.chunks(16_000).flat_map(|piece| [&[22, 3, 1, 0x3e, 0x80], piece]).collect::<Vec<_>>().concat()
});

impl Target {
    fn raw(&self, bytes: &[u8]) -> io::Result<Box<dyn Any>> {
        let mut socket = connect(self.address)?;
        // The seed may hang up at any point.
        let _ = socket.write_all(bytes);
        Ok(Box::new(socket))
    }

    fn secure(&self, text: &str) -> io::Result<Box<dyn Any>> {
        Ok(Box::new(Call::start(self.address, &self.pin, text)?))
    }

    fn post(&self, bearer: &str, length: u64, body: &str) -> io::Result<Box<dyn Any>> {
        let head = format!("Host: seed\r\nAuthorization: Bearer {bearer}\r\nContent-Length: {length}");
        self.secure(&format!("POST /v1/clusters/{}/nodes HTTP/1.1\r\n{head}\r\n\r\n{body}", self.root_id))
    }
}

/// Lasts until it is dropped.
pub struct Siege {
    over: Arc<AtomicBool>,
    attacker: Option<JoinHandle<()>>,
}

impl Siege {
    /// Returns when the first wave is in.
    pub fn lay(target: Target) -> Self {
        raise_file_limit();
        let (over, (wave_is_in, waves)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let is_over = over.clone();
        let attacker = thread::spawn(move || {
            let (mut open, size) = (VecDeque::new(), WAVE.iter().map(|(count, _)| count).sum::<usize>());
            let attacks = WAVE.iter().flat_map(|(count, attack)| std::iter::repeat_n(attack, *count));
            for attack in attacks.cycle().take_while(|_| !is_over.load(Relaxed)) {
                open.push_back(attack(&target));
                if open.len() == size {
                    open.pop_front();
                    let _ = wave_is_in.send(());
                }
            }
        });
        waves.recv().unwrap();
        Self { over, attacker: Some(attacker) }
    }
}

impl Drop for Siege {
    fn drop(&mut self) {
        self.over.store(true, Relaxed);
        self.attacker.take().map(JoinHandle::join);
    }
}
