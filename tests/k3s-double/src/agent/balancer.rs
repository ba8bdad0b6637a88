//! An agent's local TCP balancer, which starts from `server` and then learns every API address.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::files;

pub struct Balancer {
    server_url: String,
    configured: String,
    state_file: PathBuf,
    /// The preferred address comes first.
    learned: Mutex<Vec<String>>,
}

impl Balancer {
    pub async fn start(server_url: &str, port: u16, data_dir: &Path) -> Result<Arc<Self>> {
        let url =
            reqwest::Url::parse(server_url).with_context(|| format!("invalid server URL {server_url}"))?;
        let host = url.host_str().with_context(|| format!("no host in server URL {server_url}"))?;
        let state_file = data_dir.join("agent/etc/k3s-agent-load-balancer.json");
        let saved = files::read(&state_file).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
        // What was learned counts only for the same `server`.
        let saved = saved.filter(|saved| saved["ServerURL"] == server_url);
        let learned =
            saved.and_then(|mut saved| serde_json::from_value(saved["ServerAddresses"].take()).ok());
        let balancer = Arc::new(Self {
            server_url: server_url.to_owned(),
            configured: format!("{host}:{}", url.port().unwrap_or(443)),
            state_file,
            learned: Mutex::new(learned.unwrap_or_default()),
        });
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context("starting the load balancer")?;
        let shared = balancer.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(shared.clone().forward(stream));
            }
        });
        Ok(balancer)
    }

    pub fn knows_servers(&self) -> bool {
        !self.learned.lock().unwrap().is_empty()
    }

    pub fn learn(&self, mut addresses: Vec<String>) -> Result<()> {
        let mut learned = self.learned.lock().unwrap();
        addresses
            .sort_by_key(|address| learned.iter().position(|known| known == address).unwrap_or(usize::MAX));
        if !addresses.is_empty() && addresses != *learned {
            let state = json!({"ServerURL": self.server_url, "ServerAddresses": addresses});
            files::write(&self.state_file, state.to_string())?;
            *learned = addresses;
        }
        Ok(())
    }

    /// For a server that accepts connections but does not answer well.
    pub fn prefer_another(&self) {
        let mut learned = self.learned.lock().unwrap();
        if !learned.is_empty() {
            learned.rotate_left(1);
        }
    }

    async fn forward(self: Arc<Self>, mut client: TcpStream) {
        let learned = self.learned.lock().unwrap().clone();
        for address in learned.iter().chain([&self.configured]) {
            let connecting = tokio::time::timeout(Duration::from_secs(1), TcpStream::connect(address));
            if let Ok(Ok(mut server)) = connecting.await {
                let _ = (client.set_nodelay(true), server.set_nodelay(true));
                let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                return;
            }
            self.learned.lock().unwrap().sort_by_key(|known| known == address);
        }
    }
}
