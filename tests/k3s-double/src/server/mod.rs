//! `k3s server`, from its flags to a running control plane. Any failure on the way ends the process.

mod apiserver;
mod auth;
mod datastore;
mod encryption;
mod etcd;
mod helm;
mod housekeeping;
mod listener;
mod manifests;
mod membership;
mod node_password;
mod pki;
mod record;
mod routes;
pub mod settings;
mod snapshots;
mod storage;
mod trust;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};

use crate::client::{Client, https};
use crate::config::Config;
use crate::daemons::Daemons;
use crate::kubeconfig::{self, Credential};
use crate::node::host::{self, Host};
use crate::node::{Kubelet, registration, runtime};
use crate::{files, log, switches, token};
use apiserver::Api;
use auth::Passwords;
use datastore::Datastore;
use etcd::Etcd;
use pki::Pki;
use settings::Settings;

const RESET_FLAG: &str = "server/db/reset-flag";

/// How much of the server answers.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Starting,
    Supervisor,
    Api,
}

struct Server {
    config: Config,
    data_dir: PathBuf,
    host: Host,
    settings: Settings,
    datastore: Datastore,
    pki: Pki,
    admin: Credential,
    etcd: Etcd,
    api: Api,
    passwords: Mutex<Passwords>,
    stage: Mutex<Stage>,
}

pub async fn run(config: Config, daemons: &Daemons) -> Result<()> {
    let data_dir = config.data_dir();
    check_flags(&config)?;
    storage::set_aside_if_removed(&data_dir)?;
    let work = async {
        let (server, peer) = Server::prepare(config).await?;
        Arc::new(server).start(daemons, peer.as_ref()).await
    };
    let (daemon, output) = tokio::select! {
        outcome = work => return outcome,
        ended = daemons.first_exit() => ended,
    };
    if daemon == "etcd" && output.contains("permanently removed from the cluster") {
        files::write(storage::member_directory(&data_dir).join("tombstone"), "")?;
        bail!("This node has been removed from the cluster - please restart k3s to rejoin the cluster");
    }
    let lines: Vec<_> = output.lines().collect();
    // Later releases end in an orderly way, with no fatal line.
    log::info(format!(
        "Shutdown request received: {daemon} exited: {}",
        lines[lines.len().saturating_sub(3)..].join("\n")
    ));
    Ok(())
}

fn check_flags(config: &Config) -> Result<()> {
    ensure!(
        config.text("cluster-reset-restore-path").is_none() || config.is_on("cluster-reset"),
        "invalid flag use; --cluster-reset required with --cluster-reset-restore-path"
    );
    ensure!(
        !config.is_on("disable-etcd") || config.text("server").is_some(),
        "invalid flag use; --server is required with --disable-etcd"
    );
    for flag in ["disable-etcd", "disable-apiserver", "rootless"] {
        ensure!(!config.is_on(flag), "the k3s double cannot run with --{flag}");
    }
    let reset_flag = config.data_dir().join(RESET_FLAG);
    if config.is_on("cluster-reset") {
        ensure!(config.text("server").is_none(), "cannot perform cluster-reset while server URL is set");
        ensure!(
            !reset_flag.exists(),
            "Managed etcd cluster membership was previously reset, start k3s normally"
        );
    } else {
        let _ = std::fs::remove_file(reset_flag);
    }
    Ok(())
}

impl Server {
    /// Settles which cluster this is. Also returns the server to join through, if there is one.
    async fn prepare(config: Config) -> Result<(Self, Option<Client>)> {
        let data_dir = config.data_dir();
        let token = config.secret("token").await?;
        let agent_token = config.secret("agent-token").await?;
        let host = Host::discover(&config)?;
        let settings = Settings::new(&config, &host)?;
        host.check_ip_family(&settings.critical["cluster-cidr"])?;
        let has_etcd_data = storage::member_directory(&data_dir).join("member/wal").exists();
        let datastore = Datastore::choose(&config, has_etcd_data, token.is_some())?;

        let known =
            token.as_deref().map(token::server_password).transpose()?.or(trust::saved_password(&data_dir));
        let passwords = Passwords {
            server: known.clone().unwrap_or_else(|| token::random_hex(32)),
            agent: agent_token.map(|token| token::agent_password(&token).to_owned()),
        };
        let pki = Pki(data_dir.join("server/tls"));
        let mut peer = None;
        if let (Datastore::Join(url), Some(token)) = (&datastore, &token) {
            peer = Some(trust::join(url, token, &passwords, &settings, &pki).await?);
        }
        let etcd = if let Datastore::External(endpoints) = &datastore {
            let etcd = storage::external_client(&config, endpoints)?;
            if known.is_none() {
                // k3s does this before it finds that the datastore is taken, and the files stay.
                pki.generate()?;
            }
            trust::reconcile(&etcd, &config, &passwords, &settings, &pki).await?;
            etcd
        } else {
            pki.generate()?;
            storage::local_client(&datastore, &pki)?
        };

        let admin =
            pki.keep("client-admin", pki.issue("client-ca", "system:admin", Some("system:masters"), &[])?)?;
        let api = Api::new(&pki, settings.port, &admin)?;
        let (passwords, stage) = (Mutex::new(passwords), Mutex::new(Stage::Starting));
        Ok((
            Self { config, data_dir, host, settings, datastore, pki, admin, etcd, api, passwords, stage },
            peer,
        ))
    }

    async fn start(self: Arc<Self>, daemons: &Daemons, peer: Option<&Client>) -> Result<()> {
        if self.config.is_on("cluster-reset") {
            self.start_storage(daemons, None).await?;
            // The snapshot's keys open only with the token of its time.
            trust::reconcile(&self.etcd, &self.config, &self.passwords(), &self.settings, &self.pki).await?;
            files::write(self.data_dir.join(RESET_FLAG), "")?;
            log::info(
                "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now.",
            );
            return Ok(());
        }
        switches::hold("hold-listen").await;
        listener::start(&self)?;
        switches::hold("hold-supervisor").await;

        // A token that differs from the saved one must first prove itself against the datastore.
        let (ca, passwords) = (self.pki.ca("server-ca")?, self.passwords());
        if trust::saved_password(&self.data_dir).is_none_or(|saved| saved == passwords.server) {
            passwords.write_token_files(&self.data_dir, &ca)?;
        }
        kubeconfig::write_admin(&self.config, &self.local_url(), &ca, &self.admin)?;
        *self.stage.lock().unwrap() = Stage::Supervisor;
        switches::hold("hold-api").await;

        // k3s makes this on any datastore.
        self.member_name()?;
        self.start_storage(daemons, peer).await?;
        if !matches!(self.datastore, Datastore::External(_)) {
            trust::reconcile(&self.etcd, &self.config, &passwords, &self.settings, &self.pki).await?;
        }
        passwords.write_token_files(&self.data_dir, &ca)?;
        self.start_apiserver(daemons).await?;
        *self.stage.lock().unwrap() = Stage::Api;

        tokio::try_join!(
            host::announce_ready("k3s is up and running"),
            self.be_a_node(&ca),
            self.manage_members(),
            self.keep_house(),
            self.save_sqlite(),
            self.deploy_manifests(),
            self.install_charts(),
        )
        .map(drop)
    }

    async fn be_a_node(&self, ca: &str) -> Result<()> {
        if self.config.is_on("disable-agent") {
            return Ok(());
        }
        let Host { node_name, password, .. } = &self.host;
        host::wait_for_snapshotter(&self.config).await;
        host::render_registries(&self.config)?;
        runtime::start(&self.data_dir)?;
        let credential = self.pki.issue_kubelet(node_name)?;
        kubeconfig::write_kubelet(&self.data_dir, &self.local_url(), ca, &credential)?;
        let kubelet = Kubelet {
            api: Client::new(&self.local_url(), ca, Some(&credential.identity()))?,
            node: registration::describe(
                &self.config,
                &self.host,
                !self.config.is_on("disable-cloud-controller"),
            )?,
            flannel: self.settings.critical["flannel-backend"] != "none",
        };
        if !log::retry("Checking node password", || {
            node_password::claim(&self.api.admin, node_name, password)
        })
        .await
        {
            switches::record(&format!(
                "NodePasswordValidationFailed: {node_name} is bound to another password"
            ));
        }
        kubelet.register().await;
        log::retry("Unable to set control-plane role label", || self.mark_own_node()).await;
        kubelet.keep_alive().await
    }

    fn local_url(&self) -> String {
        https(self.settings.local, self.settings.port)
    }

    fn passwords(&self) -> Passwords {
        self.passwords.lock().unwrap().clone()
    }
}
