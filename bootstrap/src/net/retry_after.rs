//! A server's wish to be left alone for a while.

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use nodeseed_protocol::random_bytes;
use reqwest::header::{DATE, HeaderMap, HeaderName, RETRY_AFTER};
use std::time::Duration;

/// A server is not trusted to send a node away for long.
const LONGEST: Duration = Duration::from_secs(300);

pub(crate) fn date_in(headers: &HeaderMap, name: HeaderName) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(name)?).ok()
}

/// `Retry-After`. A date counts from the server's own, since this machine's clock may be wrong.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs);
    let until_date =
        || date_in(headers, RETRY_AFTER)?.duration_since(date_in(headers, DATE)?).try_into().ok();
    Some(seconds.or_else(until_date)?.min(LONGEST))
}

/// A random part of `span`, so that machines which were told the same do not act together.
pub(crate) fn part_of(span: Duration) -> Duration {
    span.mul_f64(f64::from(u16::from_le_bytes(random_bytes())) / f64::from(u16::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_dates_are_read_and_capped() {
        for (asked, seconds) in [
            ("7", Some(7)),
            ("86400", Some(300)),
            ("Tue, 01 Jun 2027 12:00:09 GMT", Some(9)),
            ("Tue, 01 Jun 2027 11:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = [(DATE, "Tue, 01 Jun 2027 12:00:00 GMT"), (RETRY_AFTER, asked)];
            let headers = HeaderMap::from_iter(headers.map(|(name, text)| (name, text.parse().unwrap())));
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{asked}");
        }
    }
}
