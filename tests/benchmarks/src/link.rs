//! A slow link in front of the lab's own servers. Not every kernel has netem, so it is a relay.

use anyhow::Result;
use nodeseed_lab::HOST;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

const BYTES_A_SECOND: f64 = 200e6 / 8.0;
const ROUND_TRIP: Duration = Duration::from_millis(30);
/// How far a sender may be ahead of the wire, so that a late timer does not leave that idle.
const QUEUE: Duration = Duration::from_millis(10);

/// One direction, and when it is next free. All connections share it.
type Wire = Arc<Mutex<Instant>>;

/// It stops when it is dropped.
pub struct Link {
    wires: [Wire; 2],
    relays: JoinSet<Result<()>>,
}

impl Link {
    pub fn new() -> Self {
        Self { wires: [(); 2].map(|()| Arc::new(Mutex::new(Instant::now()))), relays: JoinSet::new() }
    }

    /// Returns the URL at which `server` is reached over the link.
    pub async fn lead_to(&mut self, server: SocketAddr) -> Result<String> {
        let (listener, wires) = (TcpListener::bind((HOST, 0)).await?, self.wires.clone());
        let url = format!("http://{}", listener.local_addr()?);
        self.relays.spawn(async move {
            loop {
                tokio::spawn(relay(listener.accept().await?.0, server, wires.clone()));
            }
        });
        Ok(url)
    }
}

async fn relay(client: TcpStream, server: SocketAddr, [up, down]: [Wire; 2]) -> Result<()> {
    // For the handshake.
    sleep(ROUND_TRIP).await;
    let server = TcpStream::connect(server).await?;
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::try_join!(carry(from_client, to_server, up), carry(from_server, to_client, down)).map(drop)
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, wire: Wire) -> Result<()> {
    let (sender, mut under_way) = mpsc::channel::<(Instant, Vec<u8>)>(64);
    let send = async move {
        loop {
            let mut bytes = Vec::with_capacity(64 << 10);
            if from.read_buf(&mut bytes).await? == 0 {
                return anyhow::Ok(());
            }
            let sent = {
                let mut free = wire.lock().expect("adding times does not panic");
                *free =
                    Instant::now().max(*free) + Duration::from_secs_f64(bytes.len() as f64 / BYTES_A_SECOND);
                *free
            };
            sender.send((sent + ROUND_TRIP / 2, bytes)).await?;
            sleep_until(sent - QUEUE).await;
        }
    };
    let deliver = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(send, deliver).map(drop)
}
