//! The client of the seed server.

use crate::net::{self, Retry, Trust};
use crate::problem::Problem;
use crate::secret::conceal;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use nodeseed_protocol::{
    Accepted, LONGEST_WAIT_SECONDS, Nodes, Refusal, RefusalKind, Request, Statement, View,
};
use reqwest::header::{DATE, HeaderMap};
use serde::de::{DeserializeOwned, IgnoredAny};
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const PATIENCE: Duration = Duration::from_secs(10);
/// A seed is not trusted with our memory.
const LARGEST_ANSWER: usize = 4 << 20;
const LARGEST_NODE_LIST: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum SeedError {
    Refused(Refusal),
    /// No answer: the request may or may not have taken effect.
    Silent(Problem),
}

impl SeedError {
    pub fn is(&self, kind: RefusalKind) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.kind == kind)
    }

    pub fn problem(self) -> Problem {
        match self {
            Self::Silent(problem) => problem,
            Self::Refused(refusal) if refusal.kind == RefusalKind::Unauthorized => Problem::new(
                "the seed does not accept this key",
                "give the seed this cluster's seed.yaml, and use user-data rendered from the same directory",
            ),
            Self::Refused(refusal) => Problem { cause: format!("the seed refused: {refusal}"), fix: None },
        }
    }
}

impl From<SeedError> for anyhow::Error {
    fn from(error: SeedError) -> Self {
        error.problem().into()
    }
}

pub trait Seed {
    async fn act(&self, request: Request) -> Result<Accepted, SeedError>;
    /// Waits a while for a view whose tag is not `seen`.
    async fn view(&self, seen: Option<&str>) -> Result<View, SeedError>;
}

/// The last word from the seed; none before the first.
pub type News = Option<Result<View, Problem>>;

/// Keeps `news` current for ever.
pub async fn follow(seed: &impl Seed, news: &watch::Sender<News>, mut retry: Retry) {
    let mut seen: Option<String> = None;
    loop {
        let latest = seed.view(seen.as_deref()).await.map_err(SeedError::problem);
        seen = latest.as_ref().ok().map(|view| view.tag.clone());
        let changed = news.borrow().as_ref() != Some(&latest);
        if changed {
            news.send_replace(Some(latest));
        }
        if seen.is_some() {
            retry.reset();
        }
        // Also paces a seed or proxy that ends a long-poll at once.
        if seen.is_none() || !changed {
            tokio::time::sleep(retry.next_delay()).await;
        }
    }
}

#[derive(Clone)]
pub struct SeedClient {
    http: reqwest::Client,
    url: String,
    root_id: String,
    bearer: String,
    clock: SeedClock,
}

/// The seed's time, from the `Date` of its last answer. It stays right when this machine's clock is set.
#[derive(Clone, Default)]
pub struct SeedClock(Rc<Cell<Option<(Timestamp, Instant)>>>);

impl SeedClock {
    pub fn now(&self) -> Option<Timestamp> {
        self.0.get().and_then(|(said, heard)| said.checked_add(heard.elapsed()).ok())
    }

    fn hear(&self, headers: &HeaderMap) {
        let date = headers.get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        self.0.set(date.map(|date| (date, Instant::now())));
    }
}

impl SeedClient {
    pub fn new(url: &str, pins: &[String], root_id: String, bearer: String) -> anyhow::Result<Self> {
        conceal(&bearer);
        let trust = if pins.is_empty() { Trust::System } else { Trust::Pins(pins.to_vec()) };
        let (http, url) = (net::client(&trust, None)?, url.trim_end_matches('/').into());
        Ok(Self { http, url, root_id, bearer, clock: SeedClock::default() })
    }

    pub fn setting(self, clock: SeedClock) -> Self {
        Self { clock, ..self }
    }

    pub async fn report(&self, status: &Statement) -> Result<(), SeedError> {
        let request = self.http.post(self.route("/nodes")).json(status).timeout(PATIENCE);
        self.send::<IgnoredAny>(request, LARGEST_ANSWER).await.map(drop)
    }

    pub async fn nodes(&self) -> Result<Nodes, SeedError> {
        self.send(self.http.get(self.route("/nodes")).timeout(3 * PATIENCE), LARGEST_NODE_LIST).await
    }

    fn route(&self, tail: &str) -> String {
        format!("{}/v1/clusters/{}{tail}", self.url, self.root_id)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: reqwest::RequestBuilder,
        limit: usize,
    ) -> Result<T, SeedError> {
        let silent = |error| SeedError::Silent(net::explain("the seed", &self.url, &error));
        let mut response = request.bearer_auth(&self.bearer).send().await.map_err(silent)?;
        self.clock.hear(response.headers());
        let status = response.status();
        let strange = || {
            let cause = format!("what answers at {} (HTTP {status}) does not talk like a seed", self.url);
            SeedError::Silent(Problem::new(cause, "check the URL, and any proxy in front of the seed"))
        };
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(silent)? {
            if body.len() + chunk.len() > limit {
                return Err(strange());
            }
            body.extend(chunk);
        }
        if status.is_success() {
            serde_json::from_slice(&body).map_err(|_| strange())
        } else {
            Err(serde_json::from_slice(&body).map_or_else(|_| strange(), SeedError::Refused))
        }
    }
}

impl Seed for SeedClient {
    async fn act(&self, request: Request) -> Result<Accepted, SeedError> {
        self.send(self.http.post(self.route("/actions")).json(&request).timeout(PATIENCE), LARGEST_ANSWER)
            .await
    }

    async fn view(&self, seen: Option<&str>) -> Result<View, SeedError> {
        let request = self.http.get(self.route(""));
        let request = match seen {
            None => request.timeout(PATIENCE),
            Some(tag) => request
                .query(&[("seen", tag), ("wait", &LONGEST_WAIT_SECONDS.to_string())])
                .timeout(Duration::from_secs(LONGEST_WAIT_SECONDS) + PATIENCE),
        };
        self.send(request, LARGEST_ANSWER).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_time_is_read_from_an_http_date() {
        let clock = SeedClock::default();
        clock.hear(&HeaderMap::from_iter([(DATE, "Tue, 01 Jun 2027 12:00:00 GMT".parse().unwrap())]));
        assert_eq!(clock.now().unwrap().strftime("%F %H").to_string(), "2027-06-01 12");
        clock.hear(&HeaderMap::new());
        assert_eq!(clock.now(), None);
    }
}
