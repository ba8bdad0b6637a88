//! Turns a failed request into its cause and remedy.

use super::resolver::Unresolved;
use super::trust::PinMismatch;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::without_credentials;
use rustls::CertificateError;
use std::error::Error;
use std::io::{self, ErrorKind};

const CHECK_PATH: &str = "check the address, and any firewall on the way";

/// `what` names the peer, as in "the seed".
pub fn explain(what: &str, url: &str, error: &reqwest::Error) -> Problem {
    let causes: Vec<_> = std::iter::successors(Some(error as &dyn Error), |error| inner(*error)).collect();
    let timed_out = || error.is_timeout().then(timeout);
    let problem = (causes.iter().find_map(|cause| recognise(*cause)))
        .or_else(timed_out)
        .unwrap_or_else(|| Problem { cause: causes[causes.len() - 1].to_string(), fix: None });
    unreachable(what, url, problem)
}

pub(crate) fn timed_out(what: &str, url: &str) -> Problem {
    unreachable(what, url, timeout())
}

fn timeout() -> Problem {
    Problem::new("it timed out", CHECK_PATH)
}

fn unreachable(what: &str, url: &str, Problem { cause, fix }: Problem) -> Problem {
    Problem { cause: format!("cannot reach {what} at {}: {cause}", without_credentials(url)), fix }
}

/// `source` skips the error that an `io::Error` wraps.
fn inner<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

fn recognise(error: &(dyn Error + 'static)) -> Option<Problem> {
    if let Some(unresolved) = error.downcast_ref::<Unresolved>() {
        return Some(Problem::new(unresolved.to_string(), "check the name, and /etc/resolv.conf"));
    }
    if let Some(tls) = error.downcast_ref::<rustls::Error>() {
        return recognise_tls(tls);
    }
    Some(match error.downcast_ref::<io::Error>()?.kind() {
        ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown | ErrorKind::AddrNotAvailable => Problem::new(
            "there is no network or no route to it yet",
            "if this lasts, check this machine's link, address and routes",
        ),
        ErrorKind::HostUnreachable => {
            Problem::new("there is no route to that host", format!("start that machine, or {CHECK_PATH}"))
        }
        ErrorKind::ConnectionRefused => {
            Problem::new("the connection was refused", "check that it is running and listens on that port")
        }
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Problem::new(
            "the connection was cut",
            "if this lasts, check that it is not restarting, and any load balancer before it",
        ),
        _ => return None,
    })
}

fn recognise_tls(error: &rustls::Error) -> Option<Problem> {
    use CertificateError::*;
    let now = jiff::Timestamp::now().strftime("%Y-%m-%d");
    Some(match error {
        rustls::Error::InvalidCertificate(Other(other)) => Problem::new(
            other.0.downcast_ref::<PinMismatch>()?.to_string(),
            "check that the address is the right one; if its key was replaced, add the new pin",
        ),
        rustls::Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => Problem::new(
            format!("its certificate is not yet valid by this machine's clock, which says {now}"),
            "set the clock, or let NTP set it",
        ),
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => Problem::new(
            format!("its certificate has expired by this machine's clock, which says {now}"),
            "set the clock if it is wrong; otherwise renew the certificate",
        ),
        rustls::Error::InvalidCertificate(UnknownIssuer) => Problem::new(
            "its certificate is not signed by an authority that is trusted here",
            "check the address; for a public or company authority, install its CA certificates",
        ),
        rustls::Error::InvalidMessage(_) => {
            Problem::new("it does not speak TLS", "check the URL's scheme and port")
        }
        _ => return None,
    })
}
