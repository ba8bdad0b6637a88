//! The rate of failed authentication. Only failures are ever asked about, so a right key is served from any address.

use super::source_of;
use crate::limits::{FAILING_ADDRESSES, FAILURE_WINDOW, FAILURES_PER_WINDOW};
use crate::log;
use serde_json::json;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// More would let a botnet fill the log.
const ADDRESSES_LOGGED: usize = 20;

#[derive(Default)]
pub struct Failures(Mutex<Window>);

#[derive(Default)]
struct Window {
    end: Option<Instant>,
    counts: HashMap<IpAddr, u32>,
}

impl Failures {
    /// Counts one. If it is one too many, returns how long the address should stay away.
    pub fn count(&self, address: IpAddr, now: Instant) -> Option<Duration> {
        let mut window = self.0.lock().expect("counting does not panic");
        let Window { end, counts } = &mut *window;
        if end.is_none_or(|end| end <= now) {
            (*end, *counts) = (Some(now + FAILURE_WINDOW), HashMap::new());
        }
        let (left, source, known) = (end.map(|end| end - now), source_of(address), counts.len());
        if known >= FAILING_ADDRESSES && !counts.contains_key(&source) {
            return left;
        }
        let count = counts.entry(source).or_default();
        *count = count.saturating_add(1);
        if *count == 1 && known < ADDRESSES_LOGGED {
            log::warn("unauthorized", json!({"address": address}));
        }
        left.filter(|_| *count > FAILURES_PER_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_has_its_own_count_for_one_window() {
        let (failures, now) = (Failures::default(), Instant::now());
        let count = |address: &str, now| failures.count(address.parse().unwrap(), now);
        for host in 0..FAILURES_PER_WINDOW {
            assert_eq!((count(&format!("2001:db8::{host}"), now), count("192.0.2.1", now)), (None, None));
        }
        for (address, wait) in
            [("2001:db8::ffff", true), ("::ffff:192.0.2.1", true), ("2001:db8:0:1::1", false)]
        {
            assert_eq!(count(address, now), wait.then_some(FAILURE_WINDOW), "{address}");
        }
        assert_eq!(count("192.0.2.1", now + FAILURE_WINDOW), None);
    }
}
