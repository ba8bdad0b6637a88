//! A pointer on the kernel's command line. Everyone on the machine can read that, so it holds no document itself.

use crate::net::{self, Trust};
use anyhow::{Result, ensure};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::without_credentials;
use nodeseed_core::spec::MAX_USER_DATA;
use nodeseed_protocol::sha256_hex;
use reqwest::redirect::Policy;
use std::time::Duration;

pub(crate) const URL_PARAMETER: &str = "nodeseed.url";
pub(crate) const SHA256_PARAMETER: &str = "nodeseed.sha256";
const PATIENCE: Duration = Duration::from_secs(60);

/// The parameters, with their quotes taken off.
pub(super) fn words(cmdline: &str) -> Vec<String> {
    let mut quoted = false;
    let words = cmdline.split(|c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    words.map(|word| word.replace('"', "")).collect()
}

pub(super) struct Pointer {
    url: String,
    sha256: Option<String>,
}

impl Pointer {
    pub(crate) fn parse(cmdline: &str) -> Result<Option<Self>, Problem> {
        let words = words(cmdline);
        let value = |name: &str| {
            let mut pairs = words.iter().filter_map(|word| word.split_once('='));
            pairs.rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
        };
        let refuse =
            |cause: &str, fix| Err(Problem::new(format!("on the kernel command line, {cause}"), fix));
        let add_sum = "add nodeseed.sha256= and the 64 digits that `sha256sum` prints for the file";
        let sha256 = value(SHA256_PARAMETER).map(|sum| sum.to_lowercase());
        let Some(url) = value(URL_PARAMETER) else {
            let fix = "add nodeseed.url=, and check that the line is not cut off at 2048 bytes";
            return if sha256.is_some() {
                refuse("nodeseed.sha256 has no nodeseed.url", fix)
            } else {
                Ok(None)
            };
        };
        match (url::Url::parse(&url).as_ref().map(url::Url::scheme), &sha256) {
            (_, Some(sum)) if sum.len() != 64 || hex::decode(sum).is_err() => {
                refuse("nodeseed.sha256 is not a SHA-256", add_sum)
            }
            (Ok("http"), None) => refuse("nodeseed.url is plain HTTP with no checksum", add_sum),
            (Ok("http" | "https"), _) => Ok(Some(Self { url, sha256 })),
            _ => refuse(
                "nodeseed.url is not an http or https URL",
                "write one like http://10.0.0.5/agent.user-data",
            ),
        }
    }

    pub(crate) fn shown(&self) -> String {
        without_credentials(&self.url)
    }

    pub(crate) async fn fetch(&self) -> Result<Vec<u8>> {
        let client = net::builder(&Trust::System, None)?.redirect(Policy::limited(5)).timeout(PATIENCE);
        let request = client.https_only(self.sha256.is_none()).build()?.get(&self.url);
        let unreachable = |error| net::explain(URL_PARAMETER, &self.url, &error);
        let response = request.send().await.map_err(unreachable)?;
        let (shown, status) = (self.shown(), response.status());
        let fix = "put the file there, readable by the web server, or correct nodeseed.url";
        ensure!(status.is_success(), Problem::new(format!("{shown} answered {status}"), fix));
        let bytes = crate::cloud::body_up_to(response, MAX_USER_DATA).await.map_err(unreachable)?;
        let cause = format!("{shown} does not have the checksum in nodeseed.sha256");
        let fix = "serve the boot script and the file from one run of `nodeseed render`, and boot again";
        let is_right = self.sha256.as_ref().is_none_or(|sum| *sum == sha256_hex(&bytes));
        // What was cut off is refused for its size.
        ensure!(is_right || bytes.len() > MAX_USER_DATA, Problem::new(cause, fix));
        Ok(bytes)
    }
}
