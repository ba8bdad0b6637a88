//! Runs the local etcd: a member of embedded etcd, or a private one that stands in for SQLite.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Server;
use super::datastore::Datastore;
use super::etcd::{Etcd, Member};
use super::pki::Pki;
use super::snapshots;
use crate::client::{Client, https};
use crate::config::Config;
use crate::daemons::Daemons;
use crate::{files, log, switches, token};

pub const SQLITE_STAND_IN: &str = "http://127.0.0.77:12379";
const SQLITE_DIRECTORY: &str = "server/db/state.double";
/// As in k3s, the client port speaks only gRPC, and HTTP has a port of its own on loopback.
const GATEWAY: &str = "https://127.0.0.1:2382";

pub fn member_directory(data_dir: &Path) -> PathBuf {
    data_dir.join("server/db/etcd")
}

/// A member that was removed starts again from nothing.
pub fn set_aside_if_removed(data_dir: &Path) -> Result<()> {
    let directory = member_directory(data_dir);
    if directory.join("tombstone").exists() {
        log::info("tombstone file has been detected, removing data dir to rejoin the cluster");
        let aside = directory.with_file_name(format!("etcd-old-{}", jiff::Timestamp::now().as_second()));
        fs::rename(directory, aside)?;
    }
    Ok(())
}

pub fn external_client(config: &Config, endpoints: &[String]) -> Result<Etcd> {
    let read = |flag| config.text(flag).map(files::read).transpose();
    let ca = read("datastore-cafile")?.or_else(|| files::read("/etc/ssl/certs/ca-certificates.crt").ok());
    let identity = read("datastore-certfile")?.zip(read("datastore-keyfile")?);
    let identity = identity.map(|(certificate, key)| format!("{certificate}\n{key}"));
    let client = Client::new("", &ca.unwrap_or_default(), identity.as_deref())?;
    Ok(Etcd(endpoints.iter().map(|url| client.at(url)).collect()))
}

pub fn local_client(datastore: &Datastore, pki: &Pki) -> Result<Etcd> {
    let url = if datastore.is_embedded_etcd() { GATEWAY } else { SQLITE_STAND_IN };
    let credential = pki.keep("etcd/client", pki.issue("etcd/server-ca", "etcd-client", None, &[])?)?;
    Ok(Etcd(vec![Client::new(url, &pki.ca("etcd/server-ca")?, Some(&credential.identity()))?]))
}

impl Server {
    /// Returns once the datastore works, which for a member means that it votes.
    pub(super) async fn start_storage(&self, daemons: &Daemons, peer: Option<&Client>) -> Result<()> {
        match self.datastore {
            Datastore::External(_) => Ok(()),
            Datastore::Sqlite => self.start_sqlite_stand_in(daemons),
            _ => self.start_member(daemons, peer).await,
        }
    }

    pub(super) fn member_name(&self) -> Result<String> {
        let fresh = format!("{}-{}", self.host.base_name, token::random_hex(8));
        files::read_or_create(member_directory(&self.data_dir).join("name"), fresh)
    }

    fn start_sqlite_stand_in(&self, daemons: &Daemons) -> Result<()> {
        snapshots::load_sqlite(&self.data_dir, &self.data_dir.join(SQLITE_DIRECTORY))?;
        let mut args = common_args(&self.data_dir.join(SQLITE_DIRECTORY));
        args.extend([
            format!("--listen-client-urls={SQLITE_STAND_IN}"),
            format!("--advertise-client-urls={SQLITE_STAND_IN}"),
            "--listen-peer-urls=http://127.0.0.77:12380".to_owned(),
        ]);
        daemons.start("etcd", &args, &self.data_dir)
    }

    async fn start_member(&self, daemons: &Daemons, peer: Option<&Client>) -> Result<()> {
        let alone_again = self.migrate_sqlite()? || self.config.is_on("cluster-reset");
        let name = self.member_name()?;
        check_upgrade_path(&member_directory(&self.data_dir))?;
        let peer_url = https(self.host.addresses[0], 2380);
        let mut cluster = vec![format!("{name}={peer_url}")];
        if let Some(snapshot) = self.config.text("cluster-reset-restore-path") {
            let member = [
                format!("--name={name}"),
                format!("--initial-cluster={}", cluster[0]),
                format!("--initial-advertise-peer-urls={peer_url}"),
            ];
            snapshots::restore(snapshot.as_ref(), &member_directory(&self.data_dir), &member)?;
        }
        if let Some(peer) = peer {
            let others = self.add_learner(peer, &name, &peer_url).await?;
            cluster.extend(others.iter().map(|member| format!("{}={}", member.name, member.peer_urls[0])));
        }
        let mut args = self.member_args(&name, &peer_url)?;
        args.extend([
            format!("--initial-cluster={}", cluster.join(",")),
            format!("--initial-cluster-state={}", if peer.is_some() { "existing" } else { "new" }),
            format!("--force-new-cluster={alone_again}"),
        ]);
        args.extend(self.config.passed_through("etcd-arg"));
        daemons.start("etcd", &args, &self.data_dir)?;

        log::retry("Failed to test etcd connection", || async {
            let members = self.etcd.members().await?;
            if let (true, [only]) = (alone_again, &members[..]) {
                let update = json!({"ID": only.id.to_string(), "peerURLs": [peer_url]});
                self.etcd.call("cluster/member/update", update).await?;
            }
            let own =
                members.iter().find(|member| member.name == name && member.peer_urls.contains(&peer_url));
            let own = own.with_context(|| {
                format!("this server is not a member of the etcd cluster: {name}={peer_url}")
            })?;
            ensure!(!own.is_learner, "this server has not yet been promoted from learner to voting member");
            Ok(())
        })
        .await;
        Ok(())
    }

    fn migrate_sqlite(&self) -> Result<bool> {
        let old = self.data_dir.join(SQLITE_DIRECTORY).join("member");
        if self.datastore != Datastore::Found || !old.exists() {
            return Ok(false);
        }
        log::info("Migrating content from sqlite to etcd");
        fs::create_dir_all(member_directory(&self.data_dir))?;
        fs::rename(old, member_directory(&self.data_dir).join("member"))?;
        let marker = self.data_dir.join("server/db/state.db");
        fs::rename(&marker, marker.with_extension("db.migrated"))?;
        Ok(true)
    }

    /// Returns the other members.
    async fn add_learner(&self, peer: &Client, name: &str, peer_url: &str) -> Result<Vec<Member>> {
        let is_own = |member: &Member| member.peer_urls.iter().any(|url| url == peer_url);
        let is_namesake = |member: &Member| {
            member.name != name
                && member.name.rsplit_once('-').is_some_and(|(node, _)| node == self.host.base_name)
        };
        let mut members = log::retry("Waiting for other members to finish joining etcd cluster", || async {
            let members: Vec<Member> = serde_json::from_value(peer.get("/db/info").await?["members"].take())?;
            if !members.iter().any(|member| is_own(member) || is_namesake(member)) {
                peer.post("/v1-k3s/double/learner", &json!({"peerURL": peer_url})).await?;
                return Ok(serde_json::from_value(peer.get("/db/info").await?["members"].take())?);
            }
            Ok(members)
        })
        .await;
        ensure!(
            !members.iter().any(is_namesake),
            "etcd cluster join failed: duplicate node name found, please use a unique name for this node"
        );
        members.retain(|member| !is_own(member));
        Ok(members)
    }

    fn member_args(&self, name: &str, peer_url: &str) -> Result<Vec<String>> {
        let client_url = https(self.host.addresses[0], 2379);
        let mut args = common_args(&member_directory(&self.data_dir));
        args.extend([
            format!("--name={name}"),
            format!("--listen-client-urls=https://127.0.0.1:2379,{client_url}"),
            format!("--listen-client-http-urls={GATEWAY}"),
            format!("--advertise-client-urls={client_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
        ]);
        let sans = ["127.0.0.1".to_owned(), self.host.addresses[0].to_string()];
        for (prefix, authority) in [("", "etcd/server-ca"), ("peer-", "etcd/peer-ca")] {
            let stem = format!("etcd/{prefix}server-client");
            self.pki.keep(&stem, self.pki.issue(authority, "etcd", None, &sans)?)?;
            args.extend([
                format!("--{prefix}client-cert-auth"),
                self.pki.argument(&format!("{prefix}trusted-ca-file"), &format!("{authority}.crt")),
                self.pki.argument(&format!("{prefix}cert-file"), &format!("{stem}.crt")),
                self.pki.argument(&format!("{prefix}key-file"), &format!("{stem}.key")),
            ]);
        }
        Ok(args)
    }
}

/// Release 1.34 has etcd 3.6, which may bring removed members back unless the data has been through 3.5.26.
fn check_upgrade_path(directory: &Path) -> Result<()> {
    let numbers = |version: &str| {
        Vec::from_iter(version.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>))
    };
    let (note, now) = (directory.join("double-release"), switches::version());
    // The 3 is that of `k3s`.
    if files::read(&note).is_ok_and(|before| numbers(&before) < vec![1, 33, 7, 3, 3])
        && numbers(&now) >= vec![1, 34]
    {
        switches::record("etcd 3.6 was reached without 3.5.26");
    }
    files::write(note, now)
}

fn common_args(directory: &Path) -> Vec<String> {
    let fixed = ["--log-level=warn", "--heartbeat-interval=200", "--election-timeout=2000"];
    fixed.map(str::to_owned).into_iter().chain([format!("--data-dir={}", directory.display())]).collect()
}
