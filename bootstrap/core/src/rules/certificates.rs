//! Which requests for a kubelet's certificate are approved, and when a node renews its own.

use crate::model::node::Node;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// From its approval until its Node exists, nothing else shows that a name is taken.
const RESERVATION: Duration = Duration::from_secs(30);
/// Inside the 90 days in which k3s agrees to renew.
const AHEAD: SignedDuration = SignedDuration::from_hours(60 * 24);
/// How long a node waits after a renewal that did not help, and after one that failed.
pub const AFTER_VAIN_RENEWAL: Duration = Duration::from_secs(24 * 3600);
pub const AFTER_FAILED_RENEWAL: Duration = Duration::from_secs(3600);

/// The names that have just been given.
#[derive(Default)]
pub struct Reservations(BTreeMap<String, Instant>);

impl Reservations {
    /// The name that is approved, or the reason for the refusal. Only a free name is given.
    pub fn judge(
        &mut self,
        name: Option<String>,
        has_token: bool,
        holder: Option<&Node>,
        is_a_servers: bool,
        now: Instant,
    ) -> Result<String, String> {
        let name = name.ok_or("the request is not for one node")?;
        self.0.retain(|_, since| now - *since < RESERVATION);
        match holder {
            _ if !has_token => Err(format!("the token that asks for {name} has been revoked")),
            _ if is_a_servers => Err(format!("{name} is a server's name")),
            Some(_) => Err(format!("another node is named {name}")),
            None if self.0.contains_key(&name) => {
                Err(format!("{name} has just been given to another machine"))
            }
            None => {
                self.0.insert(name.clone(), now);
                Ok(name)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    /// 60 days before the end, or for the last third of a short life.
    pub fn renewal(self) -> Timestamp {
        self.until.checked_sub(AHEAD.min(self.until.duration_since(self.from) / 3)).unwrap_or(self.until)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    In(Duration),
    Due,
    /// The certificates have expired.
    Overdue,
}

/// `validity` is that of the certificates which nodeseed must renew, if any. `pause` is what is left of one
/// of those waits.
pub fn renewal(validity: Option<Validity>, pause: Duration, now: Timestamp) -> Renewal {
    match validity {
        Some(_) if !pause.is_zero() => Renewal::In(pause),
        None => Renewal::In(Duration::MAX),
        Some(validity) if now >= validity.until => Renewal::Overdue,
        Some(validity) if now >= validity.renewal() => Renewal::Due,
        Some(validity) => Renewal::In(validity.renewal().duration_since(now).unsigned_abs()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_free_name_is_given_and_only_to_a_token_that_still_exists() {
        let (agent, server) = (Node::default(), Node { name: "server".into(), ..Node::default() });
        let (mut reservations, start) = (Reservations::default(), Instant::now());
        for (seconds, name, has_token, holder, words) in [
            (0, None, true, None, "not for one node"),
            (0, Some("a"), false, None, "revoked"),
            (0, Some("a"), true, Some(&server), "a server's name"),
            (0, Some("a"), true, Some(&agent), "another node"),
            (0, Some("a"), true, None, r#"Ok("a")"#),
            (29, Some("a"), true, None, "just been given"),
            (29, Some("b"), true, None, r#"Ok("b")"#),
            (30, Some("a"), true, None, r#"Ok("a")"#),
        ] {
            let now = start + Duration::from_secs(seconds);
            let verdict = format!(
                "{:?}",
                reservations.judge(name.map(String::from), has_token, holder, holder == Some(&server), now)
            );
            assert!(verdict.contains(words), "{words}: {verdict}");
        }
    }

    #[test]
    fn a_renewal_is_due_before_the_end_and_one_in_vain_is_not_repeated_at_once() {
        let day = |number: i64| Timestamp::from_second(number * 86_400).unwrap();
        let hours = |count: u64| Duration::from_secs(count * 3600);
        let year = Some(Validity { from: day(0), until: day(365) });
        for (validity, pause, today, expected) in [
            (year, hours(0), 304, Renewal::In(hours(24))),
            (year, hours(0), 305, Renewal::Due),
            (year, hours(0), 365, Renewal::Overdue),
            (year, hours(1), 365, Renewal::In(hours(1))),
            (None, hours(0), 365, Renewal::In(Duration::MAX)),
        ] {
            assert_eq!(renewal(validity, pause, day(today)), expected, "day {today}");
        }
    }
}
