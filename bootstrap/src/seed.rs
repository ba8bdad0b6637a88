//! The client of the seed server.

use crate::net::{self, Retry, Trust};
use bytes::Bytes;
use jiff::Timestamp;
use nodeseed_core::model::seed_move::SeedLocation;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::conceal;
use nodeseed_protocol::{
    Accepted, LONGEST_WAIT_SECONDS, Nodes, Refusal, RefusalKind, Request, Statement, View,
};
use nodeseed_protocol::{Awaited, Exchanges, Inbox, Question, Reply, Signed, Topic};
use reqwest::header::{CONTENT_TYPE, DATE, HeaderMap};
use reqwest::{Method, RequestBuilder};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::time::timeout_at;

pub(crate) const UNAUTHORIZED: &str = "the seed does not accept this key";
const PATIENCE: Duration = Duration::from_secs(10);
/// A seed is not trusted with our memory.
const LARGEST_ANSWER: usize = 25 << 20;
/// A request has its patience, and a second more for each this many bytes.
const SLOWEST_BYTES: usize = 64 << 10;
const LARGEST_NODE_LIST: usize = 256 << 20;
/// A seed that dies cuts off all its waiters at once. They come back spread over this time.
const RETURN_SPREAD: Duration = Duration::from_secs(3);
/// Waiters that were woken together drift apart by up to this much with each poll.
const POLL_SPREAD: Duration = Duration::from_secs(10);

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

    /// Whether another replica of the seed might answer otherwise.
    fn is_one_replicas(&self) -> bool {
        use RefusalKind::{TooMany, Unauthorized, Unavailable};
        matches!(
            self,
            Self::Silent(_) | Self::Refused(Refusal { kind: Unavailable | TooMany | Unauthorized, .. })
        )
    }

    pub fn problem(self) -> Problem {
        match self {
            Self::Silent(problem) => problem,
            Self::Refused(refusal) if refusal.kind == RefusalKind::Unauthorized => Problem::new(
                UNAUTHORIZED,
                "give the seed this cluster's seed.yaml, and use user-data rendered from the same directory",
            ),
            Self::Refused(refusal) => {
                // These words reach consoles and terminals.
                let words: String = refusal.message.chars().filter(|c| !c.is_control()).take(500).collect();
                Problem { cause: format!("the seed refused: {words}"), fix: None }
            }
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
pub(crate) type News = Option<Result<View, Problem>>;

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
    /// Replicas of one seed.
    urls: Vec<String>,
    root_id: String,
    bearer: String,
    clock: SeedClock,
    replicas: Rc<Replicas>,
    /// The node whose inbox comes with each view, and where that goes.
    inbox: Option<(String, watch::Sender<Inbox>)>,
}

/// What a client and its clones have learnt from earlier answers.
#[derive(Default)]
struct Replicas {
    /// The replica to ask first.
    replica: Cell<usize>,
    /// For each route apart, so that a refused status never holds up the renewal of a lease.
    not_before: [Cell<Option<Instant>>; 6],
}

#[derive(Clone, Copy)]
enum Route {
    View,
    Act,
    Report,
    Nodes,
    Ask,
    Answer,
}

/// The seed's time, from the `Date` of its last answer. It stays right when this machine's clock is set.
#[derive(Clone, Default)]
pub(crate) struct SeedClock(Rc<Cell<Option<(Timestamp, Instant)>>>);

impl SeedClock {
    pub(crate) fn now(&self) -> Option<Timestamp> {
        self.0.get().and_then(|(said, heard)| said.checked_add(heard.elapsed()).ok())
    }

    fn hear(&self, headers: &HeaderMap) {
        self.0.set(net::date_in(headers, DATE).map(|date| (date, Instant::now())));
    }
}

impl SeedClient {
    pub fn new(url: &str, pins: &[String], root_id: String, bearer: String) -> anyhow::Result<Self> {
        conceal(&bearer);
        let trust = if pins.is_empty() { Trust::System } else { Trust::Pins(pins.to_vec()) };
        let (http, urls) = (net::client(&trust, None)?, vec![url.into()]);
        Ok(Self {
            http,
            urls,
            root_id,
            bearer,
            clock: SeedClock::default(),
            replicas: Rc::default(),
            inbox: None,
        })
    }

    pub fn at(location: &SeedLocation, root_id: String, bearer: String) -> anyhow::Result<Self> {
        Ok(Self::new(&location.url, &location.pins, root_id, bearer)?
            .falling_back_to(&location.fallback_urls))
    }

    /// Its views then also bring what waits for this node.
    pub(crate) fn receiving(self, node: String, inbox: watch::Sender<Inbox>) -> Self {
        Self { inbox: Some((node, inbox)), ..self }
    }

    /// Adds other replicas of the same seed, to be asked in turn when one fails.
    pub fn falling_back_to(mut self, urls: &[String]) -> Self {
        self.urls.extend_from_slice(urls);
        self
    }

    pub(crate) fn setting(self, clock: SeedClock) -> Self {
        Self { clock, ..self }
    }

    pub async fn report(&self, status: &Statement) -> Result<(), SeedError> {
        let request = |base: &str| self.http.post(format!("{base}/nodes")).json(status);
        self.send::<IgnoredAny>(Route::Report, PATIENCE, request).await.map(drop)
    }

    pub async fn nodes(&self) -> Result<Nodes, SeedError> {
        self.send(Route::Nodes, 3 * PATIENCE, |base| self.http.get(format!("{base}/nodes"))).await
    }

    pub async fn ask(&self, topic: Topic, question: &Question) -> Result<(), SeedError> {
        let request = |base: &str| self.http.post(format!("{base}/{}", topic.name())).json(question);
        self.send::<IgnoredAny>(Route::Ask, PATIENCE, request).await.map(drop)
    }

    /// None if there is none within `wait`.
    pub async fn await_answer(
        &self,
        topic: Topic,
        id: &str,
        wait: Duration,
    ) -> Result<Option<Signed>, SeedError> {
        let request = |base: &str| {
            self.http.get(format!("{base}/{}/{id}", topic.name())).query(&[("wait", wait.as_secs())])
        };
        Ok(self.send::<Awaited>(Route::Ask, wait + PATIENCE, request).await?.answer)
    }

    pub async fn answer(&self, topic: Topic, id: &str, reply: &Reply) -> Result<(), SeedError> {
        let request = |base: &str| self.http.post(format!("{base}/{}/{id}", topic.name())).json(reply);
        self.send::<IgnoredAny>(Route::Answer, PATIENCE + time_for(reply.signed.text.len()), request)
            .await
            .map(drop)
    }

    /// A seed of the first release has none.
    pub async fn admissions(&self) -> Result<Exchanges, SeedError> {
        match self.send(Route::Answer, 3 * PATIENCE, |base| self.http.get(format!("{base}/admissions"))).await
        {
            Err(error) if error.is(RefusalKind::NotFound) => Ok(Exchanges::default()),
            listed => listed,
        }
    }

    pub(crate) fn urls(&self) -> &[String] {
        &self.urls
    }

    /// The seed's, if it has told it.
    pub(crate) fn time(&self) -> Timestamp {
        self.clock.now().unwrap_or_else(Timestamp::now)
    }

    /// For one replica's list of backups, or for the one of this name.
    pub(crate) fn backup_request(&self, url: &str, method: Method, name: Option<&str>) -> RequestBuilder {
        let (url, name) =
            (url.trim_end_matches('/'), name.map(|name| format!("/{name}")).unwrap_or_default());
        self.http
            .request(method, format!("{url}/v1/clusters/{}/backups{name}", self.root_id))
            .bearer_auth(&self.bearer)
    }

    /// Waits out an earlier `Retry-After`, then asks each replica at most once. Every request bears repeating.
    async fn send<T: DeserializeOwned>(
        &self,
        route: Route,
        patience: Duration,
        request: impl Fn(&str) -> RequestBuilder,
    ) -> Result<T, SeedError> {
        let (replica, not_before) = (&self.replicas.replica, &self.replicas.not_before[route as usize]);
        if let Some(time) = not_before.get() {
            tokio::time::sleep_until(time.into()).await;
        }
        let (first, count) = (replica.get(), self.urls.len());
        let (mut failures, mut latest_wish) = (Vec::new(), None);
        for index in (first..first + count).map(|index| index % count) {
            let (url, mut wish) = (self.urls[index].trim_end_matches('/'), None);
            let request = request(&format!("{url}/v1/clusters/{}", self.root_id));
            match self.send_to(url, route, patience, request, &mut wish).await {
                Err(failure) if failure.is_one_replicas() => failures.push(failure),
                answer => {
                    not_before.set(wish);
                    return answer;
                }
            }
            latest_wish = latest_wish.max(wish);
            // At once, since the caller may not wait for the next one.
            if replica.get() == index {
                replica.set((index + 1) % count);
            }
        }
        not_before.set(latest_wish);
        // A refusal says more than silence.
        let telling = failures.iter().position(|failure| matches!(failure, SeedError::Refused(_)));
        Err(failures.swap_remove(telling.unwrap_or(0)))
    }

    /// `wish` becomes the time before which the replica wants no other such request.
    async fn send_to<T: DeserializeOwned>(
        &self,
        url: &str,
        route: Route,
        patience: Duration,
        request: RequestBuilder,
        wish: &mut Option<Instant>,
    ) -> Result<T, SeedError> {
        let silent = |error| SeedError::Silent(net::explain("the seed", url, &error));
        // A machine that asks to be admitted has none.
        let request = if self.bearer.is_empty() { request } else { request.bearer_auth(&self.bearer) };
        let asked = Instant::now();
        let deadline = |bytes: usize| (asked + patience + time_for(bytes)).into();
        let late = |_| SeedError::Silent(net::timed_out("the seed", url));
        let mut response = match timeout_at(deadline(0), request.send()).await.map_err(late)? {
            Ok(response) => response,
            Err(error) => {
                if matches!(route, Route::View) && !error.is_connect() && !error.is_timeout() {
                    // Never longer than the wait that was cut, so a port that only ever cuts is soon passed over.
                    tokio::time::sleep(net::part_of(RETURN_SPREAD.min(asked.elapsed()))).await;
                }
                return Err(silent(error));
            }
        };
        self.clock.hear(response.headers());
        *wish = net::retry_after(response.headers())
            .map(|pause| Instant::now() + pause + net::part_of(Duration::from_secs(1).max(pause / 4)));
        let status = response.status();
        let strange = || {
            let cause = format!("what answers at {url} (HTTP {status}) does not talk like a seed");
            SeedError::Silent(Problem::new(cause, "check the URL, and any proxy in front of the seed"))
        };
        let limit = if matches!(route, Route::Nodes) { LARGEST_NODE_LIST } else { LARGEST_ANSWER };
        let mut body = Vec::new();
        while let Some(chunk) =
            timeout_at(deadline(body.len()), response.chunk()).await.map_err(late)?.map_err(silent)?
        {
            if body.len() + chunk.len() > limit {
                return Err(strange());
            }
            body.extend_from_slice(&chunk);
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
        let body = Bytes::from(json!(request).to_string());
        let post = |base: &str| {
            self.http
                .post(format!("{base}/actions"))
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone())
        };
        self.send(Route::Act, PATIENCE + time_for(body.len()), post).await
    }

    async fn view(&self, seen: Option<&str>) -> Result<View, SeedError> {
        let wait = seen.map(|_| Duration::from_secs(LONGEST_WAIT_SECONDS) - net::part_of(POLL_SPREAD));
        let query = [
            ("seen", seen.map(String::from)),
            ("wait", wait.map(|wait| wait.as_secs().to_string())),
            ("node", self.inbox.as_ref().map(|(node, _)| node.clone())),
            ("heard", self.inbox.as_ref().map(|(_, inbox)| inbox.borrow().tag.clone())),
        ];
        let query = Vec::from_iter(query.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let patience = wait.unwrap_or_default() + PATIENCE;
        let mut view: View =
            self.send(Route::View, patience, |base| self.http.get(base).query(&query)).await?;
        let latest = view.inbox.take().unwrap_or_default();
        if let Some((_, inbox)) = self.inbox.as_ref().filter(|(_, inbox)| *inbox.borrow() != latest) {
            inbox.send_replace(latest);
        }
        Ok(view)
    }
}

pub(crate) fn time_for(bytes: usize) -> Duration {
    Duration::from_secs((bytes / SLOWEST_BYTES) as u64)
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
