//! What a cloud's metadata service tells a machine. None is asked until the firmware has named its cloud.

mod instance;
mod notices;
mod platform;

pub use instance::Instance;
pub use platform::Platform;

use crate::host::Host;
use crate::net::{self, Trust};
use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::MAX_USER_DATA;
use nodeseed_protocol::text;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use std::cell::{OnceCell, RefCell};
use std::time::Duration;

/// Holds the service's URL where that is not the usual one, as in a subnet with only IPv6.
pub(crate) const URL_PATH: &str = "/etc/nodeseed/metadata-url";
const USUAL_URL: &str = "http://169.254.169.254";
const PATIENCE: Duration = Duration::from_secs(10);

/// What [`URL_PATH`] holds.
pub(crate) fn given_url(host: &Host) -> Option<String> {
    let text = host.read(URL_PATH).ok().flatten()?;
    Some(text.trim().trim_end_matches('/').to_owned())
}

/// Each call is one look: the caller tries again.
pub struct Cloud {
    pub platform: Platform,
    host: Host,
    url: String,
    client: OnceCell<Client>,
    /// AWS's session token.
    token: RefCell<Option<String>>,
}

impl Cloud {
    /// Reads local files only. A container sees its host's firmware, so there it also takes [`URL_PATH`].
    pub fn detect(host: &Host) -> Option<Self> {
        let platform = Platform::of(host)?;
        let url = given_url(host).or_else(|| host.owns_hardware().then(|| USUAL_URL.into()))?;
        Some(Self { platform, host: host.clone(), url, client: OnceCell::new(), token: RefCell::default() })
    }

    /// None if the machine was given none.
    pub async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        let bytes = match self.platform {
            Platform::Aws => self.get("/latest/user-data").await?,
            Platform::Gcp => self.get("/computeMetadata/v1/instance/attributes/user-data").await?,
            Platform::Azure => {
                // With no user-data the answer is empty; a 404 means that the service is not ready.
                let text = self
                    .text("/metadata/instance/compute/userData?api-version=2021-01-01&format=text")
                    .await?;
                Some(
                    BASE64_STANDARD
                        .decode(text)
                        .ok()
                        .context("Azure's user-data is not base64, or is too large")?,
                )
            }
            Platform::Hetzner => self.get("/hetzner/v1/userdata").await?,
            Platform::DigitalOcean => self.get("/metadata/v1/user-data").await?,
            Platform::OpenStack => self.get("/openstack/latest/user_data").await?,
        };
        Ok(bytes.filter(|bytes| !bytes.is_empty()))
    }

    /// The access key, its secret and the session's token of an AWS instance's role.
    pub(crate) async fn role_credentials(&self) -> Result<[String; 3]> {
        const ROLES: &str = "/latest/meta-data/iam/security-credentials/";
        let lacking = || {
            Problem::new(
                "this instance has no role",
                "attach one; for backups, you can set `backup.s3`'s keys instead",
            )
        };
        let role = self.optional_text(ROLES).await?.ok_or_else(lacking)?;
        let said = self.json(&format!("{ROLES}{role}")).await?;
        let part = |key: &str| said[key].as_str().map(String::from).ok_or_else(lacking);
        Ok([part("AccessKeyId")?, part("SecretAccessKey")?, part("Token")?])
    }

    pub(crate) async fn aws_region(&self) -> Result<String> {
        let document = self.json("/latest/dynamic/instance-identity/document").await?;
        Ok(document["region"].as_str().context("the instance has no region")?.into())
    }

    async fn json(&self, path: &str) -> Result<Value> {
        let text = self.text(path).await?;
        serde_json::from_str(&text)
            .ok()
            .with_context(|| format!("{} sent no JSON for {path}", self.service()))
    }

    /// An item that every machine has.
    async fn text(&self, path: &str) -> Result<String> {
        self.optional_text(path).await?.ok_or_else(|| self.refusal(path, StatusCode::NOT_FOUND).into())
    }

    async fn optional_text(&self, path: &str) -> Result<Option<String>> {
        Ok(self.get(path).await?.map(|bytes| text::lossy(&bytes).trim().to_owned()))
    }

    /// None if there is no such item.
    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let mut response = self.send(self.request(path).await?).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.token.take().is_some() {
            response = self.send(self.request(path).await?).await?;
        }
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Ok(Some(self.body(response).await?)),
            status => bail!(self.refusal(path, status)),
        }
    }

    async fn request(&self, path: &str) -> Result<RequestBuilder> {
        let request = self.client()?.get(format!("{}{path}", self.url));
        Ok(match self.platform {
            Platform::Aws => request.header("X-aws-ec2-metadata-token", self.aws_token().await?),
            Platform::Gcp => request.header("Metadata-Flavor", "Google"),
            // The first look at scheduled events switches them on, which takes up to two minutes.
            Platform::Azure if path.contains("scheduledevents") => {
                request.header("Metadata", "true").timeout(Duration::from_secs(130))
            }
            Platform::Azure => request.header("Metadata", "true"),
            _ => request,
        })
    }

    async fn aws_token(&self) -> Result<String> {
        const PATH: &str = "/latest/api/token";
        if let Some(token) = self.token.borrow().clone() {
            return Ok(token);
        }
        let request = self.client()?.put(format!("{}{PATH}", self.url)).header("Content-Length", "0");
        let response = self.send(request.header("X-aws-ec2-metadata-token-ttl-seconds", "21600")).await?;
        if !response.status().is_success() {
            bail!(self.refusal(PATH, response.status()));
        }
        let token = text::lossy(&self.body(response).await?).trim().to_owned();
        self.token.replace(Some(token.clone()));
        Ok(token)
    }

    /// It takes no proxy and follows no redirect.
    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = net::builder(&Trust::System, None)?.timeout(PATIENCE).build()?;
        Ok(self.client.get_or_init(|| client))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Problem> {
        request.send().await.map_err(|error| net::explain(&self.service(), &self.url, &error))
    }

    async fn body(&self, response: Response) -> Result<Vec<u8>, Problem> {
        body_up_to(response, MAX_USER_DATA)
            .await
            .map_err(|error| net::explain(&self.service(), &self.url, &error))
    }

    fn service(&self) -> String {
        format!("{}'s metadata service", self.platform.name())
    }

    fn refusal(&self, path: &str, status: StatusCode) -> Problem {
        let fix = match status {
            StatusCode::FORBIDDEN => "switch the metadata service on for this machine",
            _ => "if this lasts, check the provider's status page",
        };
        Problem::new(format!("{} answered {status} for {path}", self.service()), fix)
    }
}

/// Stops reading once the body is longer than `limit`, and leaves the refusal to the caller.
pub(crate) async fn body_up_to(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
