//! The dates of this node's certificates.

use super::local::LocalMachine;
use anyhow::{Context, Result};
use jiff::Timestamp;
use nodeseed_core::rules::certificates::Validity;
use x509_parser::pem::parse_x509_pem;

pub(crate) fn validity(certificate: &str) -> Result<Validity> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).context("a certificate is not PEM")?;
    let validity = pem.parse_x509().context("a certificate is damaged")?.validity().clone();
    let [from, until] =
        [validity.not_before, validity.not_after].map(|time| Timestamp::from_second(time.timestamp()));
    Ok(Validity { from: from?, until: until? })
}

/// By the seed's clock too, since certificates made under a clock that runs ahead are not valid yet.
pub(crate) fn now(machine: &LocalMachine) -> Timestamp {
    Timestamp::now().min(machine.seeds_clock.now().unwrap_or(Timestamp::MAX))
}

/// Shows the dates, and returns those of the certificates that nodeseed must renew.
pub(crate) fn renewable(machine: &LocalMachine) -> Result<Option<Validity>> {
    let (host, node, distro) = machine.ready()?;
    let credentials = distro.credentials(&host, &node)?;
    let (own, authority) = (validity(&credentials.certificate)?, validity(&credentials.authority)?);
    machine.reporter.update(|status| {
        (status.certificates_expire, status.authority_expires) = (Some(own.until), Some(authority.until));
    });
    Ok((node.is_server() || !distro.requests_certificates()).then_some(own))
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
