//! Which server is the keeper. No two machines' clocks are compared.

use std::time::{Duration, Instant};

pub const DURATION: Duration = Duration::from_secs(15);
pub const RENEWAL: Duration = Duration::from_secs(3);
/// With `RENEWAL`, under `DURATION`: a keeper stops before another may start.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Ends the name of a holder that cannot reach the seed.
const CUT_OFF: &str = "/no-seed";
/// The newest format of the cluster state that this keeper reads. It follows the holder's id, unless it is 1.
const FORMAT: u32 = 2;

/// A holder's id, and its fitness: whether it reaches the seed, then the format that it reads.
fn parse_holder(holder: &str) -> (&str, (bool, u32)) {
    let name = holder.trim_end_matches(CUT_OFF);
    let (id, format) = name.split_once('/').unwrap_or((name, "1"));
    (id, (name == holder, format.parse().unwrap_or(u32::MAX)))
}

/// What a server writes into the Lease as its holder.
pub fn holder_name(id: &str, reaches_seed: bool) -> String {
    format!("{id}/{FORMAT}{}", if reaches_seed { "" } else { CUT_OFF })
}

#[derive(Debug, PartialEq)]
pub enum Bid {
    Wait,
    Take,
    /// From a holder that is at work, and must be given time to notice.
    TakeOver,
}

/// A server that waits for the Lease.
pub struct Candidate<'a> {
    id: &'a str,
    unchanged_since: Instant,
    fitter_since: Instant,
}

impl<'a> Candidate<'a> {
    pub fn new(id: &'a str, now: Instant) -> Self {
        Self { id, unchanged_since: now, fitter_since: now }
    }

    /// It takes a Lease that is its own, has gone unrenewed for its whole duration, or is held by a server less
    /// fit than itself.
    pub fn bid(&mut self, holder: Option<&str>, has_changed: bool, reaches_seed: bool, now: Instant) -> Bid {
        let (holder, fitness) = parse_holder(holder.unwrap_or(self.id));
        if has_changed {
            self.unchanged_since = now;
        }
        if fitness >= (reaches_seed, FORMAT) {
            self.fitter_since = now;
        }
        if holder == self.id || now - self.unchanged_since >= DURATION {
            Bid::Take
        } else if now - self.fitter_since >= PATIENCE {
            Bid::TakeOver
        } else {
            Bid::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reaching_the_seed_counts_first_and_then_the_newer_format() {
        let holders = ["ab/no-seed", "ab/2/no-seed", "ab", "ab/2", "ab/3"].map(parse_holder);
        assert!(holders.windows(2).all(|pair| pair[0].1 < pair[1].1), "{holders:?}");
        assert!(holders.iter().all(|(id, _)| *id == "ab"));
    }

    #[test]
    fn a_lease_is_taken_only_when_it_is_free_has_run_out_or_has_a_less_fit_holder() {
        for (holder, is_renewed, reaches_seed, seconds, expected) in [
            (None, true, true, 0, Bid::Take),
            (Some("me/2/no-seed"), true, true, 0, Bid::Take),
            (Some("other/2"), true, true, 999, Bid::Wait),
            (Some("other/2"), false, true, 14, Bid::Wait),
            (Some("other/2"), false, true, 15, Bid::Take),
            (Some("other/2/no-seed"), true, true, 9, Bid::Wait),
            (Some("other/2/no-seed"), true, true, 10, Bid::TakeOver),
            (Some("other/2/no-seed"), true, false, 999, Bid::Wait),
            (Some("other"), true, true, 10, Bid::TakeOver),
            (Some("other"), true, false, 999, Bid::Wait),
        ] {
            let start = Instant::now();
            let now = start + Duration::from_secs(seconds);
            let bid = Candidate::new("me", start).bid(holder, is_renewed, reaches_seed, now);
            assert_eq!(bid, expected, "{holder:?} after {seconds} s");
        }
    }
}
