//! Fetches files over HTTP, through the pool's proxy, picking up where a broken transfer ended.

use super::{Host, proxy};
use crate::net::{self, Trust};
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::status::Task;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::without_credentials;
use reqwest::header::{CONTENT_RANGE, LOCATION, RANGE};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, ClientBuilder, Response, StatusCode};
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::time::Duration;
use tokio::time::Instant;

const STALL: Duration = Duration::from_secs(30);
const REPORT_EVERY: Duration = Duration::from_secs(5);
const SHOW_EVERY: Duration = Duration::from_millis(500);
const MOST_REDIRECTS: usize = 10;

impl Host {
    /// Where `url` redirects to, as a k3s channel does to its release.
    pub async fn redirect_target(&self, url: &str) -> Result<String> {
        let request = self.downloader_with(&Trust::System, None)?.build()?.get(url);
        let response = request.send().await.map_err(|error| self.unreachable(url, &error))?;
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let location = location.ok_or_else(|| refusal(url, response.status()))?;
        Ok(response.url().join(location.to_str()?)?.into())
    }

    /// Completes `file`. It tries again at once for as long as each try gets further than any before.
    pub(super) async fn download(
        &self,
        client: &Client,
        url: &str,
        file: &mut File,
        limit: u64,
    ) -> Result<()> {
        loop {
            let had = file.metadata()?.len();
            let outcome = self.fetch_rest(client, url, file, limit).await;
            let has = file.metadata()?.len();
            if outcome.is_ok() || has <= had || has > limit {
                return outcome;
            }
        }
    }

    async fn fetch_rest(&self, client: &Client, url: &str, file: &mut File, limit: u64) -> Result<()> {
        let (shown, had) = (without_credentials(url), file.metadata()?.len());
        let task = self.begin(format!("downloading {}", shown.rsplit('/').next().unwrap_or_default()));
        let request = client.get(url);
        let request = if had > 0 { request.header(RANGE, format!("bytes={had}-")) } else { request };
        let mut response = request.send().await.map_err(|error| self.unreachable(url, &error))?;
        let mut position = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT => range_start(&response)
                .filter(|start| *start <= had)
                .context("the server sent a wrong range")?,
            // Nothing is missing. The checksum will tell whether it is right.
            StatusCode::RANGE_NOT_SATISFIABLE if had > 0 => return Ok(()),
            status => bail!(refusal(url, status)),
        };
        file.set_len(position)?;
        file.seek(SeekFrom::Start(position))?;

        let total = response.content_length().map(|rest| position.saturating_add(rest));
        let broke_off = |error: reqwest::Error| {
            let how = if error.is_timeout() { "stalled" } else { "was cut short" };
            Problem::new(
                format!("the download of {shown} {how}"),
                "if this lasts, check the network or mirror",
            )
        };
        let (mut reported, mut next_showing) = (Instant::now(), Instant::now());
        while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
            file.write_all(&chunk).context("cannot store the download")?;
            position += chunk.len() as u64;
            ensure!(position <= limit, "{shown} is larger than {} MiB", limit >> 20);
            if Instant::now() >= next_showing {
                next_showing = Instant::now() + SHOW_EVERY;
                task.show(Some(position), total);
            }
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                self.report(Task {
                    what: format!("download {shown}"),
                    bytes: Some(position),
                    total_bytes: total,
                });
            }
        }
        Ok(())
    }

    pub(super) fn downloader(&self) -> Result<Client> {
        let builder = self.downloader_with(&Trust::System, None)?;
        Ok(builder.redirect(Policy::custom(follow_unless_downgraded)).build()?)
    }

    /// It follows no redirect yet.
    pub(crate) fn downloader_with(&self, trust: &Trust, identity: Option<&str>) -> Result<ClientBuilder> {
        Ok(self.proxied(trust, identity)?.read_timeout(STALL))
    }

    /// The same with no limit on a silence, which an upload would run into.
    pub(crate) fn proxied(&self, trust: &Trust, identity: Option<&str>) -> Result<ClientBuilder> {
        let builder = net::builder(trust, identity)?;
        Ok(proxy::for_downloads(&self.env)?.into_iter().fold(builder, |it, proxy| it.proxy(proxy)))
    }

    pub(crate) fn unreachable(&self, url: &str, error: &reqwest::Error) -> Problem {
        let what = if proxy::is_set(&self.env) { "the proxy or the download" } else { "the download" };
        net::explain(what, url, error)
    }
}

pub(crate) fn follow_unless_downgraded(attempt: Attempt) -> reqwest::redirect::Action {
    if attempt.previous().len() > MOST_REDIRECTS {
        attempt.error("it redirects without end")
    } else if attempt.url().scheme() != "https"
        && attempt.previous().iter().any(|url| url.scheme() == "https")
    {
        attempt.error("it redirects from HTTPS to plain HTTP")
    } else {
        attempt.follow()
    }
}

fn range_start(response: &Response) -> Option<u64> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split('-').next()?.parse().ok()
}

fn refusal(url: &str, status: StatusCode) -> Problem {
    let fix = match status {
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => "check the user and password in the proxy's URL",
        _ if status.is_server_error() => "if this lasts, check the mirror or proxy",
        _ => "check that the version exists and, if there is a mirror, that it holds this file",
    };
    Problem::new(format!("{} answered {status}", without_credentials(url)), fix)
}
