//! Thousands of waiters for one ticket, each on a TLS connection of its own: at the seed, and at a real etcd.

mod etcd;
mod seed;

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nodeseed::net::Trust;
use nodeseed_lab::Lab;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::report::{Row, Samples};
use crate::{in_turn, megabytes};

/// Memory is read at each; the middle one is halfway, so that two slopes can be compared.
const COUNTS: [usize; 3] = [500, 2750, 5000];

type Tls = StreamOwned<ClientConnection, TcpStream>;

trait Store {
    fn process(&self) -> u32;
    /// Connects, and asks to be told of the ticket.
    fn add_waiter(&self) -> Result<Tls>;
    /// Returns once the store has this many.
    fn await_waiters(&mut self, count: usize) -> Result<()>;
    fn publish(&mut self) -> Result<()>;
    /// All that the waiter has been sent of it.
    fn read_ticket(&self, waiter: &mut Tls) -> Result<Vec<u8>>;
}

struct ControlSocket {
    address: SocketAddr,
    config: Arc<ClientConfig>,
}

impl ControlSocket {
    fn new(address: SocketAddr, pins: Vec<String>, protocol: &str) -> Result<Self> {
        let mut config = Trust::Pins(pins).tls_config(None)?;
        config.alpn_protocols = vec![protocol.into()];
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self { address, config: config.into() })
    }

    fn connect(&self) -> Result<Tls> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(StreamOwned::new(ClientConnection::new(self.config.clone(), self.address.ip().into())?, socket))
    }
}

#[derive(Default)]
struct Figures {
    seconds: Vec<f64>,
    peak: Vec<f64>,
    bend: Vec<f64>,
}

pub fn measure(lab: &Lab, rounds: u32) -> Result<Vec<Row>> {
    crate::allow_many_files()?;
    let mut figures = [Figures::default(), Figures::default()];
    for round in 0..rounds {
        let seed = seed::Seed::prepare(lab, round)?;
        let ticket = seed.ticket()?;
        for index in in_turn(&[0, 1], round) {
            let mut store: Box<dyn Store> = match index {
                0 => Box::new(seed.start()?),
                _ => Box::new(etcd::Etcd::start(lab, round, &ticket)?),
            };
            let Figures { seconds, peak, .. } = wake(store.as_mut(), &ticket, &mut figures[index])?;
            let name = ["seed", "etcd"][index];
            lab.note(&format!(
                "round {}, {name}: {:.3} s, {:.0} MB",
                round + 1,
                seconds[round as usize],
                peak[round as usize]
            ));
        }
    }
    let [ours, theirs] = figures;
    let beside = |what, unit, ours, theirs, target| {
        Row::beside(what, unit, Samples::of(ours), ("etcd", Samples::of(theirs)), target)
    };
    Ok(vec![
        beside(
            "publish until the last of 5,000 waiters has its ticket",
            "s",
            ours.seconds,
            theirs.seconds,
            1.0,
        ),
        beside("the seed's peak memory with 5,000 waiters", "MB", ours.peak, theirs.peak, 0.5),
        Row::alone(
            "its memory for each waiter from 2,750 to 5,000, over that from 500 to 2,750",
            "×",
            Samples::of(ours.bend),
            1.1,
        ),
    ])
}

fn wake<'a>(store: &mut dyn Store, ticket: &[u8], figures: &'a mut Figures) -> Result<&'a Figures> {
    let status = format!("/proc/{}/status", store.process());
    let memory = |field| megabytes(&fs::read_to_string(&status)?, field);
    let (mut waiters, mut resident) = (Vec::new(), Vec::new());
    for count in COUNTS {
        while waiters.len() < count {
            waiters.push(store.add_waiter()?);
        }
        store.await_waiters(count)?;
        resident.push(memory("VmRSS")?);
    }

    let mut arrived = vec![0; ticket.len()];
    let began = Instant::now();
    store.publish()?;
    // Decrypting is left for later: here the waiters share two cores with the store, and in a fleet they do not.
    for waiter in &waiters {
        while waiter.sock.peek(&mut arrived)? < ticket.len() {
            ensure!(began.elapsed() < Duration::from_secs(60), "a waiter got less than a ticket");
            std::thread::yield_now();
        }
    }
    figures.seconds.push(began.elapsed().as_secs_f64());

    let sample = &ticket[ticket.len() / 2..][..32];
    for waiter in &mut waiters {
        ensure!(
            store.read_ticket(waiter)?.windows(32).any(|part| part == sample),
            "a waiter got something else"
        );
    }
    figures.peak.push(memory("VmHWM")?);
    figures.bend.push((resident[2] - resident[1]) / (resident[1] - resident[0]));
    Ok(figures)
}
