//! `reboot` in a pool: whether its nodes reboot by themselves, and when.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: i32 = 24 * 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reboot {
    /// With `required`, a node reboots when its system asks for that.
    pub when: RebootWhen,
    /// When such a reboot may begin, as `Sat 02:00-05:00 Europe/Berlin`. Days may be `Mon-Fri` or `Sat,Sun`, or be
    /// left out; the zone defaults to UTC. Default: at any time.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RebootWhen {
    Required,
    Never,
}

/// A time of day, on some days of the week. One that passes midnight belongs to the day on which it opens.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    text: String,
    /// From Monday.
    days: [bool; 7],
    opens: i32,
    closes: i32,
    zone: TimeZone,
}

impl Window {
    pub fn contains(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let (day, minute) = (
            local.weekday().to_monday_zero_offset() as usize,
            60 * i32::from(local.hour()) + i32::from(local.minute()),
        );
        let closes = if self.closes > self.opens { self.closes } else { self.closes + DAY_MINUTES };
        (self.days[day] && (self.opens..closes).contains(&minute))
            || (self.days[(day + 6) % 7] && minute + DAY_MINUTES < closes)
    }
}

fn days(text: &str) -> Option<[bool; 7]> {
    let day =
        |word: &str| DAYS.iter().position(|name| word.len() >= 3 && name.starts_with(&word.to_lowercase()));
    let mut days = [text.is_empty() || text.eq_ignore_ascii_case("daily"); 7];
    for part in text.split(',').filter(|_| !text.is_empty() && !text.eq_ignore_ascii_case("daily")) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|step| days[(first + step) % 7] = true);
    }
    Some(days)
}

fn minute(text: &str) -> Option<i32> {
    let (hour, minute) = text.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    let (hour, minute) = (i32::from(hour.parse::<u8>().ok()?), i32::from(minute.parse::<u8>().ok()?));
    Some(60 * hour + minute).filter(|sum| minute < 60 && *sum <= DAY_MINUTES)
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unlike = || "not a window; write one like \"Sat 02:00-05:00 Europe/Berlin\"".to_owned();
        let text = Vec::from_iter(text.split_whitespace()).join(" ").replace('–', "-").replace(" - ", "-");
        let (before, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit()).ok_or_else(unlike)?);
        let (times, zone) = rest.split_once(' ').unwrap_or((rest, "UTC"));
        let (opens, closes) = times.split_once('-').ok_or_else(unlike)?;
        let (opens, closes) = minute(opens).zip(minute(closes)).ok_or_else(unlike)?;
        if opens == closes || opens == DAY_MINUTES {
            return Err("it closes as it opens; for a whole day, write 00:00-24:00".into());
        }
        let days =
            days(&before.replace(' ', "")).ok_or("not days of the week; write Sat, Sat,Sun or Mon-Fri")?;
        let zone = TimeZone::get(zone).or(Err("no such time zone; write one like Europe/Berlin, or UTC"))?;
        Ok(Self { text, days, opens, closes, zone })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_follows_its_days_and_its_zone() {
        // 2027-01-02 and 2027-07-03 are Saturdays.
        for (window, time, is_open) in [
            ("Sat 02:00-05:00 Europe/Berlin", "2027-01-02T01:00Z", true),
            ("Sat 02:00-05:00 Europe/Berlin", "2027-01-02T00:59Z", false),
            ("Sat 02:00-05:00 Europe/Berlin", "2027-01-02T04:00Z", false),
            ("saturday  2:00 – 5:00 europe/berlin", "2027-07-03T00:00Z", true),
            ("Sat 02:00-05:00 Europe/Berlin", "2027-01-03T01:00Z", false),
            ("Fri 23:00-01:00", "2027-01-02T00:30Z", true),
            ("Sat 23:00-01:00", "2027-01-02T00:30Z", false),
            ("Fri-Mon 00:00-24:00", "2027-01-04T23:59Z", true),
            ("Fri-Mon 00:00-24:00", "2027-01-05T00:00Z", false),
            ("Tue, Sun 10:00-11:00", "2027-01-03T10:00Z", true),
            ("10:00-11:00", "2027-01-06T10:59Z", true),
        ] {
            assert_eq!(
                window.parse::<Window>().unwrap().contains(time.parse().unwrap()),
                is_open,
                "{window} {time}"
            );
        }
    }

    #[test]
    fn a_mistake_in_a_window_is_named() {
        for (window, words) in [
            ("Sat", "not a window"),
            ("Sat 2-5", "not a window"),
            ("Sat 02:00-25:00", "not a window"),
            ("Sa 02:00-05:00", "days of the week"),
            ("02:00-02:00", "whole day"),
            ("Sat 02:00-05:00 Berlin", "time zone"),
        ] {
            assert!(window.parse::<Window>().unwrap_err().contains(words), "{window}");
        }
    }
}
