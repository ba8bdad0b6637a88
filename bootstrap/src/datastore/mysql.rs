//! k3s's data in MySQL or MariaDB. The endpoint is read as kine and Go's driver read it.

use super::sql::{self, DEFAULT_DATABASE};
use super::{Store, Target, first_to_answer, tls};
use crate::net;
use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, Error, OptsBuilder, Params, SslOpts};
use nodeseed_core::secret::conceal;
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;

const NO_SUCH_DATABASE: u16 = 1049;
const NO_SUCH_TABLE: u16 = 1146;

pub(crate) struct MySql {
    connection: Conn,
    /// Quoted.
    database: String,
    exists: bool,
}

/// `USER:PASSWORD@NETWORK(ADDRESS)/DATABASE?PARAMETERS`, which is no URL: the password stands as it is.
#[derive(Debug, PartialEq)]
struct Source<'a> {
    user: &'a str,
    password: &'a str,
    network: &'a str,
    address: &'a str,
    database: String,
    parameters: BTreeMap<&'a str, &'a str>,
}

fn parse(text: &str) -> Option<Source<'_>> {
    let (start, end) = text.rsplit_once('/')?;
    let (login, place) = start.rsplit_once('@').unwrap_or(("", start));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (network, address) = place.strip_suffix(')').map_or(Some((place, "")), |it| it.split_once('('))?;
    let (database, query) = end.split_once('?').unwrap_or((end, ""));
    let database = if database.is_empty() { DEFAULT_DATABASE } else { database };
    ["", "tcp", "tcp4", "tcp6", "unix"].contains(&network).then(|| Source {
        user,
        password,
        network,
        address,
        database: percent_decode_str(database).decode_utf8_lossy().into(),
        parameters: query.split('&').filter_map(|pair| pair.split_once('=')).collect(),
    })
}

/// `text` lacks its scheme.
pub(crate) async fn open(text: &str, target: &Target) -> Result<MySql> {
    let has_files = target.ca.is_some() || target.cert.is_some();
    let text = match text {
        "" if has_files => "root@tcp(127.0.0.1)/",
        "" => "root@unix(/var/run/mysqld/mysqld.sock)/",
        _ => text,
    };
    let source =
        parse(text).context("it is not written like mysql://USER:PASSWORD@tcp(HOST:3306)/DATABASE")?;
    conceal(source.password);
    let is_on =
        |key| source.parameters.get(key).is_some_and(|it| *it == "1" || it.eq_ignore_ascii_case("true"));
    let options = place(&source)
        .await?
        .user(Some(source.user))
        .pass(Some(source.password))
        .prefer_socket(false)
        .enable_cleartext_plugin(is_on("allowCleartextPasswords"));
    let unverified = || Some(SslOpts::default().with_danger_accept_invalid_certs(true));
    let encryptions = match source.parameters.get("tls").copied() {
        _ if source.network == "unix" => vec![None],
        Some("skip-verify") => vec![unverified()],
        Some("preferred") => vec![unverified(), None],
        _ if has_files || is_on("tls") => vec![Some(verified(target))],
        _ => vec![None],
    };
    let attempt = async |tls| Conn::new(options.clone().ssl_opts(tls)).await.map_err(explain);
    let mut connection = first_to_answer(encryptions, attempt).await?;
    let database = format!("`{}`", source.database.replace('`', "``"));
    let exists = match connection.query_drop(format!("USE {database}")).await {
        Err(Error::Server(said)) if said.code == NO_SUCH_DATABASE => false,
        used => used.map(|()| true).map_err(explain)?,
    };
    Ok(MySql { connection, database, exists })
}

async fn place(source: &Source<'_>) -> Result<OptsBuilder> {
    let or = |default| if source.address.is_empty() { default } else { source.address };
    if source.network == "unix" {
        return Ok(OptsBuilder::default().socket(Some(or("/tmp/mysql.sock"))));
    }
    let (host, port) = sql::host_and_port(or("127.0.0.1"));
    let port = port.unwrap_or("3306").parse().context("its port is no number")?;
    // Given addresses, the driver does not ask glibc for them.
    let addresses = net::resolve(host).await?;
    Ok(OptsBuilder::default().ip_or_hostname(host).tcp_port(port).resolved_ips(Some(addresses)))
}

fn verified(target: &Target) -> SslOpts {
    let roots = tls::authorities(target.ca.as_deref()).into_iter().map(|root| root.to_vec().into());
    let identity = target.cert.clone().zip(target.key.clone());
    let identity =
        identity.map(|(cert, key)| ClientIdentity::new(cert.into_bytes().into(), key.into_bytes().into()));
    SslOpts::default()
        .with_disable_built_in_roots(true)
        .with_root_certs(roots.collect())
        .with_client_identity(identity)
}

/// The driver's errors repeat their causes.
fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Server(said) => anyhow!("MySQL says: {}", said.message),
        other => anyhow!("{other}"),
    }
}

impl MySql {
    /// A database or table that does not exist has no rows.
    async fn column(&mut self, sql: &str, parameters: Params) -> Result<Vec<Vec<u8>>> {
        if !self.exists {
            return Ok(Vec::new());
        }
        match self.connection.exec_map(sql, parameters, Option::<Vec<u8>>::unwrap_or_default).await {
            Err(Error::Server(said)) if said.code == NO_SUCH_TABLE => Ok(Vec::new()),
            rows => rows.map_err(explain),
        }
    }
}

#[async_trait(?Send)]
impl Store for MySql {
    async fn values(&mut self, prefix: &str, limit: u32) -> Result<Vec<Vec<u8>>> {
        self.column(&sql::kines_values("?", limit), (sql::beginning_with(prefix),).into()).await
    }

    async fn marker(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.column(sql::SELECT_MARKER, Params::Empty).await?.pop())
    }

    async fn create_marker(&mut self, marker: &str) -> Result<()> {
        if !self.exists {
            // As kine would.
            for verb in ["CREATE DATABASE IF NOT EXISTS", "USE"] {
                self.connection.query_drop(format!("{verb} {}", self.database)).await.map_err(explain)?;
            }
            self.exists = true;
        }
        self.connection.query_drop(sql::CREATE_MARKER_TABLE).await.map_err(explain)?;
        let insert = "INSERT IGNORE INTO nodeseed_owner VALUES (1, ?)";
        self.connection.exec_drop(insert, (marker,)).await.map_err(explain)
    }

    fn markers_place(&self) -> String {
        sql::MARKER_TABLE.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_read_as_kine_reads_it() {
        let source = parse("k3s:p@ss/w:%41@tcp([fd00::1]:3307)/?tls=true&timeout=5s").unwrap();
        assert_eq!((source.user, source.password, source.address), ("k3s", "p@ss/w:%41", "[fd00::1]:3307"));
        assert_eq!((source.database.as_str(), source.parameters["tls"]), ("kubernetes", "true"));
        let source = parse("root@unix(/run/my.sock)/K3s").unwrap();
        assert_eq!(
            (source.network, source.address, source.database.as_str()),
            ("unix", "/run/my.sock", "K3s")
        );
        assert_eq!(parse("k3s:secret@db:3306/k3s"), None);
    }
}
