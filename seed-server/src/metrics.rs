//! Prometheus metrics. No label names a cluster, a node or an address.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use std::sync::LazyLock;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    registry: Registry,
    pub responses: Family<[(&'static str, u16); 1], Counter>,
    pub refusals: Family<[(&'static str, String); 1], Counter>,
    pub actions: Family<[(&'static str, &'static str); 2], Counter>,
    cut: Family<[(&'static str, &'static str); 1], Counter>,
    pub connections: Gauge,
    pub strangers: Gauge,
    pub waiters: Gauge,
    pub clusters: Gauge,
    pub ready: Gauge,
    pub statuses: Counter,
    pub status_transactions: Counter,
    pub store_failures: Counter,
    pub store_seconds: Histogram,
    pub reloads: Family<[(&'static str, &'static str); 1], Counter>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("nodeseed");
        let store_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 8));
        registry.register(
            "store_seconds",
            "Time of a job at the store, queueing included",
            store_seconds.clone(),
        );
        let all = &mut registry;
        Self {
            responses: add(all, "responses", "Responses, by HTTP status"),
            refusals: add(all, "refusals", "Refused requests, by kind"),
            actions: add(all, "actions", "Actions that reached the store, by outcome"),
            cut: add(all, "connections_cut", "Connections that the seed ended for passing a limit"),
            connections: add(all, "connections", "Open connections that have shown a key"),
            strangers: add(all, "anonymous_connections", "Open connections that have shown no key"),
            waiters: add(all, "waiters", "Long-polls under way"),
            clusters: add(all, "clusters", "Clusters served"),
            ready: add(all, "ready", "Whether the store can be read and written"),
            statuses: add(all, "statuses", "Statuses offered to the store"),
            status_transactions: add(all, "status_transactions", "Transactions that those statuses shared"),
            store_failures: add(all, "store_failures", "Jobs that the store failed"),
            reloads: add(all, "reloads", "Reloads of the configuration, by outcome"),
            store_seconds,
            registry,
        }
    }

    pub fn count_cut(&self, reason: &'static str) {
        self.cut.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}

/// Counts towards a gauge for as long as it lives.
pub struct Counted(&'static Gauge);

impl Counted {
    pub fn new(gauge: &'static Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
