//! Delays between attempts. The only use of the backoff crate.

use backoff::backoff::Backoff;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(10);

/// Doubles from 100 ms to 10 s, a quarter more or less, and never gives up.
#[derive(Clone, Debug)]
pub struct Retry {
    schedule: ExponentialBackoff,
    // The crate's own jitter cannot be seeded.
    jitter: DefaultHasher,
}

impl Retry {
    pub fn new() -> Self {
        Self::seeded(RandomState::new().hash_one(()))
    }

    /// The same seed gives the same delays.
    pub fn seeded(seed: u64) -> Self {
        let schedule = ExponentialBackoffBuilder::new()
            .with_initial_interval(FIRST)
            .with_multiplier(2.0)
            .with_max_interval(LONGEST)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        let mut jitter = DefaultHasher::new();
        seed.hash(&mut jitter);
        Self { schedule, jitter }
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        self.jitter.write_u8(0);
        let thousandths = 750 + (self.jitter.finish() % 500) as u32;
        self.schedule.next_backoff().unwrap_or(LONGEST) / 1000 * thousandths
    }

    pub fn reset(&mut self) {
        self.schedule.reset();
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(retry: &mut Retry) -> Vec<u128> {
        (0..200).map(|_| retry.next_delay().as_millis()).collect()
    }

    #[test]
    fn delays_grow_to_a_cap_and_start_over_after_a_reset() {
        let mut retry = Retry::seeded(1);
        let delays = delays(&mut retry);
        assert!((75..125).contains(&delays[0]));
        assert!(delays[7..].iter().all(|delay| (7_500..12_500).contains(delay)));
        retry.reset();
        assert!(retry.next_delay().as_millis() < 125);
    }

    #[test]
    fn the_seed_decides_the_jitter() {
        assert_eq!(delays(&mut Retry::seeded(1)), delays(&mut Retry::seeded(1)));
        assert_ne!(delays(&mut Retry::seeded(1)), delays(&mut Retry::seeded(2)));
        assert_ne!(delays(&mut Retry::new()), delays(&mut Retry::new()));
    }
}
