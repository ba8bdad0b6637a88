//! Reads the dates of a certificate.

use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::rules::certificates::Validity;
use x509_parser::pem::parse_x509_pem;

pub fn validity(certificate: &str) -> Result<Validity> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).context("a certificate is not PEM")?;
    let validity = pem.parse_x509().context("a certificate is damaged")?.validity().clone();
    let [from, until] =
        [validity.not_before, validity.not_after].map(|time| Timestamp::from_second(time.timestamp()));
    Ok(Validity { from: from?, until: until? })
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
            validity(&certificate).unwrap().renewal().strftime("%F").to_string()
        };
        assert_eq!(renewal((2031, 1, 1)), "2030-11-02");
        assert_eq!(renewal((2030, 1, 31)), "2030-01-21");
    }
}
