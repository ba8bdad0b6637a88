//! A length of time as people write it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// `90s`, `5m`, `1h30m`, `7d` or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    Seconds(u32),
    Never,
}

const UNITS: [(char, u32); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

impl Span {
    pub fn has_passed(self, elapsed: Duration) -> bool {
        matches!(self, Self::Seconds(seconds) if elapsed.as_secs() >= seconds.into())
    }
}

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase().replace(' ', "");
        let part = |part: &str| {
            let (digits, unit) =
                UNITS.iter().find_map(|(name, unit)| Some((part.strip_suffix(*name)?, unit)))?;
            digits.parse::<u32>().ok()?.checked_mul(*unit)
        };
        let mut parts = text.split_inclusive(|c: char| !c.is_ascii_digit());
        let seconds = parts.try_fold(0u32, |sum, text| sum.checked_add(part(text)?));
        match (text.as_str(), seconds) {
            ("never", _) => Ok(Self::Never),
            ("0", _) => Ok(Self::Seconds(0)),
            (_, Some(seconds)) if !text.is_empty() => Ok(Self::Seconds(seconds)),
            _ => Err("not a duration with its unit; write one like 90s, 5m, 1h30m or 7d, or never".into()),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Seconds(seconds) = *self else { return f.write_str("never") };
        let (name, unit) =
            UNITS.into_iter().find(|(_, unit)| seconds >= *unit && seconds % unit == 0).unwrap_or(('s', 1));
        write!(f, "{}{name}", seconds / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_needs_its_unit() {
        for (text, shown) in
            [("90s", "90s"), ("1H 30m", "90m"), ("48h", "2d"), ("Never", "never"), ("0", "0s")]
        {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), shown);
        }
        for text in ["", "10", "m", "1.5h", "-5m", "5ms", "5 minutes", "99999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
