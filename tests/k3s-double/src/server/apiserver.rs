//! The real kube-apiserver, and the proxy that puts it on the supervisor's port.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use hyper::body::Bytes;
use hyper::http::request::Parts;
use reqwest::Body;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::Server;
use super::auth::User;
use super::datastore::Datastore;
use super::pki::{ENCRYPTION, Pki, new_encryption};
use super::storage::SQLITE_STAND_IN;
use crate::client::{Client, https};
use crate::daemons::Daemons;
use crate::kubeconfig::Credential;
use crate::log;

/// The API server shares the supervisor's port number on an address of its own, so that the
/// `kubernetes` Endpoints, which it keeps, name the port that clients use.
const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 77));

/// Direct connections to the API server.
pub struct Api {
    pub admin: Client,
    pub anonymous: Client,
    front_proxy: Client,
}

impl Api {
    pub fn new(pki: &Pki, port: u16, admin: &Credential) -> Result<Self> {
        let (url, ca) = (https(ADDRESS, port), pki.ca("server-ca")?);
        let proxy = pki.issue("request-header-ca", "system:auth-proxy", None, &[])?;
        Ok(Self {
            admin: Client::new(&url, &ca, Some(&admin.identity()))?,
            anonymous: Client::new(&url, &ca, None)?,
            front_proxy: Client::new(&url, &ca, Some(&proxy.identity()))?,
        })
    }

    /// Streams the answer, so that watches work. `user` is who the client certificate names.
    pub async fn forward(
        &self,
        head: Parts,
        body: Bytes,
        user: Option<&User>,
    ) -> Result<hyper::Response<Body>> {
        let upstream = if user.is_some() { &self.front_proxy } else { &self.anonymous };
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut request = upstream.http.request(head.method, format!("{}{path}", upstream.base));
        for (name, value) in &head.headers {
            let dropped = ["host", "connection", "transfer-encoding"].contains(&name.as_str());
            if !dropped && !name.as_str().starts_with("x-remote-") {
                request = request.header(name, value);
            }
        }
        if let Some(user) = user {
            request = request.header("X-Remote-User", &user.name);
            for group in &user.groups {
                request = request.header("X-Remote-Group", group);
            }
        }
        Ok(request.body(body).send().await?.into())
    }
}

impl Server {
    pub(super) async fn start_apiserver(&self, daemons: &Daemons) -> Result<()> {
        let serving = self.pki.issue(
            "server-ca",
            "kube-apiserver",
            None,
            &[ADDRESS.to_string(), self.settings.local.to_string()],
        )?;
        self.pki.keep("serving-kube-apiserver", serving)?;
        let fixed = [
            "--permit-port-sharing",
            "--permit-address-sharing",
            "--allow-privileged",
            "--anonymous-auth=false",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            // No controller makes the default service accounts that this plugin asks of a pod.
            "--disable-admission-plugins=ServiceAccount",
            "--enable-bootstrap-token-auth",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
            "--requestheader-allowed-names=system:auth-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
        ];
        let files = [
            ("tls-cert-file", "serving-kube-apiserver.crt"),
            ("tls-private-key-file", "serving-kube-apiserver.key"),
            ("client-ca-file", "client-ca.crt"),
            ("requestheader-client-ca-file", "request-header-ca.crt"),
            ("service-account-key-file", "service.key"),
            ("service-account-signing-key-file", "service.key"),
        ];
        let critical = &self.settings.critical;
        let mut args = Vec::from(fixed.map(str::to_owned));
        args.extend(files.map(|(flag, file)| self.pki.argument(flag, file)));
        args.extend([
            format!("--bind-address={ADDRESS}"),
            format!("--secure-port={}", self.settings.port),
            format!("--advertise-address={}", self.settings.advertised),
            format!("--service-cluster-ip-range={}", critical["service-cidr"]),
            format!("--service-account-issuer=https://kubernetes.default.svc.{}", critical["cluster-domain"]),
        ]);
        if self.config.is_on("secrets-encryption") {
            // Where the cluster began without, each server makes a key of its own.
            crate::files::read_or_create(self.pki.0.join(ENCRYPTION), new_encryption())?;
            args.push(self.pki.argument("encryption-provider-config", ENCRYPTION));
        }
        args.extend(self.storage_args());
        args.extend(self.config.passed_through("kube-apiserver-arg"));
        daemons.start("kube-apiserver", &args, &self.data_dir)?;
        log::retry("Waiting for API server to become available", || self.api.admin.text("/readyz")).await;
        self.serve_on_loopback().await
    }

    /// k3s has its API server there, one port above the supervisor's.
    async fn serve_on_loopback(&self) -> Result<()> {
        let (port, loopback) =
            (self.settings.port, if self.settings.local.is_ipv6() { "::1" } else { "127.0.0.1" });
        let listener = TcpListener::bind((loopback, port + 1)).await?;
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                tokio::spawn(async move {
                    copy_bidirectional(&mut client, &mut TcpStream::connect((ADDRESS, port)).await?).await
                });
            }
        });
        Ok(())
    }

    fn storage_args(&self) -> Vec<String> {
        match &self.datastore {
            Datastore::Sqlite => vec![format!("--etcd-servers={SQLITE_STAND_IN}")],
            Datastore::External(endpoints) => ["cafile", "certfile", "keyfile"]
                .iter()
                .filter_map(|file| {
                    Some(format!("--etcd-{file}={}", self.config.text(&format!("datastore-{file}"))?))
                })
                .chain([format!("--etcd-servers={}", endpoints.join(","))])
                .collect(),
            _ => vec![
                "--etcd-servers=https://127.0.0.1:2379".to_owned(),
                self.pki.argument("etcd-cafile", "etcd/server-ca.crt"),
                self.pki.argument("etcd-certfile", "etcd/client.crt"),
                self.pki.argument("etcd-keyfile", "etcd/client.key"),
            ],
        }
    }
}
