//! Reads from a container registry, as far as pulling needs.

use super::ImageName;
use crate::documents::read_text;
use crate::host::{Host, follow_unless_downgraded};
use crate::net::Trust;
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::without_credentials;
use nodeseed_core::spec::{Registries, RegistryAccess};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use std::path::PathBuf;
use url::Url;

const LARGEST_DOCUMENT: usize = 4 << 20;
const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// One repository, at a registry or at one of its mirrors.
pub(crate) struct Repository<'a> {
    host: &'a Host,
    pub url: String,
    /// Tells a mirror which registry it stands in for.
    query: String,
    scope: String,
    access: RegistryAccess,
    /// What the registry said to a request that had no credentials.
    challenge: Option<String>,
}

impl<'a> Repository<'a> {
    /// The mirrors that the spec names, and then the registry itself.
    pub(crate) fn all(host: &'a Host, image: &ImageName, registries: &Registries) -> Vec<Self> {
        let own = match image.registry.as_str() {
            "docker.io" => "registry-1.docker.io".into(),
            local if ["localhost", "127.0.0.1"].iter().any(|name| local.split(':').next() == Some(name)) => {
                format!("http://{local}")
            }
            other => other.into(),
        };
        let mirror = registries.mirrors.get(&image.registry).or(registries.mirrors.get("*"));
        let endpoints = mirror.into_iter().flat_map(|mirror| &mirror.endpoints).chain([&own]);
        let repository = |endpoint: &String| {
            let (scheme, rest) = endpoint.split_once("://").unwrap_or(("https", endpoint));
            let (name, path) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest, "v2"));
            let name = name.trim_end_matches('/');
            let path =
                if path.split('/').any(|part| part == "v2") { path.into() } else { format!("{path}/v2") };
            let by_registry = registries.configs.get(&image.registry).filter(|_| *endpoint == own);
            Self {
                host,
                url: format!("{scheme}://{name}/{path}/{}", image.repository),
                query: if *endpoint == own { String::new() } else { format!("?ns={}", image.registry) },
                scope: format!("repository:{}:pull", image.repository),
                access: registries
                    .configs
                    .get(name)
                    .or(by_registry)
                    .or(registries.configs.get("*"))
                    .cloned()
                    .unwrap_or_default(),
                challenge: None,
            }
        };
        endpoints.map(repository).collect()
    }

    pub(crate) fn url_of(&self, path: &str) -> String {
        format!("{}/{path}{}", self.url, self.query)
    }

    /// `reference` is a tag, or `sha256:` and a digest.
    pub(crate) async fn manifest(&mut self, reference: &str) -> Result<Vec<u8>> {
        let url = self.url_of(&format!("manifests/{reference}"));
        loop {
            let response =
                self.send(&url, self.authorized().await?.get(&url).header(ACCEPT, MANIFESTS)).await?;
            if response.status() != StatusCode::UNAUTHORIZED || self.challenge.is_some() {
                return body(response).await;
            }
            let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            self.challenge = Some(challenge.unwrap_or_default().into());
        }
    }

    /// With a fresh token, since one may lapse during a large layer. A redirect to another host drops it.
    pub(crate) async fn authorized(&self) -> Result<Client> {
        let value = match &self.challenge {
            Some(challenge) if challenge.to_lowercase().starts_with("bearer") => {
                Some(format!("Bearer {}", self.token(challenge).await?))
            }
            Some(_) => self.password(),
            None => None,
        };
        self.client(value)
    }

    async fn token(&self, challenge: &str) -> Result<String> {
        let field = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let mut url = Url::parse(field("realm").unwrap_or_default()).context("it names no token service")?;
        ensure!(
            url.scheme() == "https" || self.url.starts_with("http:"),
            "it names a token service on plain HTTP"
        );
        url.query_pairs_mut()
            .append_pair("scope", field("scope").unwrap_or(&self.scope))
            .extend_pairs(field("service").map(|service| ("service", service)));
        let response = self.send(url.as_str(), self.client(self.password())?.get(url.clone())).await?;
        let answer: Value = serde_json::from_slice(&body(response).await?).unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token.context("its token service gave no token")?.into())
    }

    fn password(&self) -> Option<String> {
        let (user, password) = self.access.username.as_ref().zip(self.access.password.as_ref())?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", user.expose(), password.expose()))))
    }

    fn client(&self, authorization: Option<String>) -> Result<Client> {
        let read = |path: &Option<PathBuf>| {
            let read =
                |path: &PathBuf| read_text(path).with_context(|| format!("cannot read {}", path.display()));
            path.as_ref().map(read).transpose()
        };
        let trust = Trust::Registry {
            more: read(&self.access.ca_file)?,
            verifies: !self.access.insecure_skip_verify,
        };
        let identity = read(&self.access.cert_file)?.zip(read(&self.access.key_file)?);
        let identity = identity.map(|(certificate, key)| format!("{certificate}\n{key}"));
        let mut headers = HeaderMap::new();
        if let Some(text) = authorization {
            headers.insert(AUTHORIZATION, HeaderValue::try_from(text).context("its token is malformed")?);
        }
        let builder = self.host.downloader_with(&trust, identity.as_deref())?;
        Ok(builder.redirect(Policy::custom(follow_unless_downgraded)).default_headers(headers).build()?)
    }

    async fn send(&self, url: &str, request: RequestBuilder) -> Result<Response> {
        Ok(request.send().await.map_err(|error| self.host.unreachable(url, &error))?)
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>> {
    let (url, status) = (without_credentials(response.url().as_str()), response.status());
    if !status.is_success() {
        let fix = match status.as_u16() {
            401 | 403 => "check the image's name, and the registry's entry in `registries.configs`",
            429 => "wait, or name a mirror or credentials in `registries`",
            _ => "check that the image exists there",
        };
        bail!(Problem::new(format!("{url} answered {status}"), fix));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.ok().with_context(|| format!("{url} broke off"))? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= LARGEST_DOCUMENT, "{url} is larger than {} MiB", LARGEST_DOCUMENT >> 20);
    }
    Ok(bytes)
}
