//! The `database` URL. No message quotes it, since it holds a password.

use super::values::checked;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserializer;
use std::fmt;
use std::path::{Path, PathBuf};
use tokio_postgres::config::Host;

const FORM: &str = "write it as docs/seed.md shows, with the signs in its password percent-encoded";

#[derive(Clone, PartialEq)]
pub struct Database {
    pub settings: tokio_postgres::Config,
    /// Left to the address: on unless it is this machine's. TLS always checks the certificate's authority.
    pub tls: Option<bool>,
    /// Off only where psql would not check it, and the authority is the user's own.
    pub checks_name: bool,
    /// In place of the system's.
    pub authorities: Option<Vec<CertificateDer<'static>>>,
    authorities_file: Option<PathBuf>,
}

pub fn url<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Database>, D::Error> {
    checked(source, |text| parse(text).map(Some))
}

fn parse(text: &str) -> Result<Database, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    if !["postgres", "postgresql"].contains(&scheme.to_ascii_lowercase().as_str()) {
        return Err(format!("is not a PostgreSQL URL; {FORM}, or remove the key to use SQLite"));
    }
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    // The driver knows neither of these as libpq spells them.
    let (mut tls, mut authorities_file, mut others) = (None, None, Vec::new());
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some(("sslmode", "disable")) => tls = Some(false),
            Some(("sslmode", "require" | "verify-ca" | "verify-full")) => tls = Some(true),
            Some(("sslmode", "prefer" | "allow")) | Some(("sslrootcert", "system")) => {}
            Some(("sslmode", _)) => return Err("has an unknown sslmode; write verify-full or disable".into()),
            Some(("sslrootcert", file)) => {
                authorities_file =
                    Some(percent_encoding::percent_decode_str(file).decode_utf8_lossy().as_ref().into());
            }
            _ => others.push(option),
        }
    }
    let unreadable = || format!("has a mistake or an unknown option; {FORM}");
    let mut settings: tokio_postgres::Config =
        format!("postgres://{place}?{}", others.join("&")).parse().map_err(|_| unreadable())?;
    // The tail of a password that was not escaped would be taken for the host, and shown.
    if place.matches('@').count() > 1 || place.split_once('@').is_some_and(|(user, _)| user.contains('/')) {
        return Err(unreadable());
    }
    if settings.get_user().is_none_or(str::is_empty) || settings.get_hosts().is_empty() {
        return Err(format!("must name a user and a host; {FORM}"));
    }
    if !settings.get_hostaddrs().is_empty() {
        return Err("has hostaddr; name the host alone".into());
    }
    if settings.get_application_name().is_none() {
        settings.application_name("nodeseed-server");
    }
    let is_lenient = query.split('&').any(|option| matches!(option, "sslmode=require" | "sslmode=verify-ca"));
    Ok(Database {
        checks_name: !is_lenient || authorities_file.is_none(),
        settings,
        tls: tls.or(authorities_file.is_some().then_some(true)),
        authorities: None,
        authorities_file,
    })
}

impl Database {
    pub fn with_authorities_from(mut self, directory: &Path) -> Result<Self, String> {
        if let Some(file) = &self.authorities_file {
            let pem = super::read_text(&directory.join(file)).map_err(|cause| {
                format!("database: sslrootcert {cause}; name a PEM file that the seed may read")
            })?;
            let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
            if found.is_empty() {
                return Err("database: sslrootcert holds no certificate; name a PEM file".into());
            }
            self.authorities = Some(found);
        }
        Ok(self)
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(directory) => directory.display().to_string(),
        };
        write!(
            f,
            "PostgreSQL at {}",
            self.settings.get_hosts().iter().map(name).collect::<Vec<_>>().join(" or ")
        )
    }
}
