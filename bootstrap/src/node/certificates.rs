//! When a certificate ends, and when it is time to renew it.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use x509_parser::pem::parse_x509_pem;

/// Inside the 90 days in which k3s agrees to renew.
const AHEAD: SignedDuration = SignedDuration::from_hours(60 * 24);

#[derive(Clone, Copy)]
pub struct Validity {
    from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    pub fn of(certificate: &str) -> Result<Self> {
        let (_, pem) = parse_x509_pem(certificate.as_bytes()).context("a certificate is not PEM")?;
        let validity = pem.parse_x509().context("a certificate is damaged")?.validity().clone();
        let [from, until] =
            [validity.not_before, validity.not_after].map(|time| Timestamp::from_second(time.timestamp()));
        Ok(Self { from: from?, until: until? })
    }

    /// 60 days before the end, or for the last third of a short life.
    pub fn renewal(self) -> Timestamp {
        self.until.checked_sub(AHEAD.min(self.until.duration_since(self.from) / 3)).unwrap_or(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    #[test]
    fn renewal_comes_well_before_the_end_of_a_long_life_or_a_short_one() {
        let renewal = |(year, month, day)| {
            let mut params = CertificateParams::default();
            (params.not_before, params.not_after) =
                (date_time_ymd(2030, 1, 1), date_time_ymd(year, month, day));
            let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
            Validity::of(&certificate).unwrap().renewal().strftime("%F").to_string()
        };
        assert_eq!(renewal((2031, 1, 1)), "2030-11-02");
        assert_eq!(renewal((2030, 1, 31)), "2030-01-21");
    }
}
