//! k3s's data in PostgreSQL. The URL is read as kine and its driver, pgx, read it.

use super::sql::{self, DEFAULT_DATABASE};
use super::tls::{self, Verify};
use super::{Store, Target, connect, first_to_answer};
use crate::documents::read_text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use nodeseed_core::secret::conceal;
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Each may also come from a variable, such as `PGHOST`.
const FROM_ENVIRONMENT: [&str; 10] = [
    "host",
    "port",
    "user",
    "password",
    "passfile",
    "options",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];
/// What kine takes for a bare `postgres://`.
const DEFAULT_URL: &str = "postgres:postgres@localhost/";

pub(crate) struct Postgres {
    settings: Settings,
    /// None while the database does not exist.
    client: Option<Client>,
}

/// libpq's keywords.
struct Settings {
    values: BTreeMap<String, String>,
    /// PEM text, under the keyword for its file.
    files: BTreeMap<&'static str, String>,
}

/// `url` lacks its scheme.
pub(crate) async fn open(url: &str, target: &Target) -> Result<Postgres> {
    let settings = Settings::read(if url.is_empty() { DEFAULT_URL } else { url }, target)?;
    Ok(Postgres { client: settings.connect(settings.database()).await?, settings })
}

fn parse(url: &str) -> BTreeMap<String, String> {
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, path) = url.split_once('/').unwrap_or((url, ""));
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(sql::host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.into_iter().flatten().collect::<Vec<_>>().join(","));
    let path = path.to_lowercase();
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", &path)];
    let parts =
        parts.map(|(key, text)| (key.to_owned(), percent_decode_str(text).decode_utf8_lossy().into()));
    let query = url::form_urlencoded::parse(query.as_bytes()).into_owned();
    let query = query.map(|(key, value)| (if key == "database" { "dbname".into() } else { key }, value));
    parts.into_iter().chain(query).filter(|(_, value): &(_, String)| !value.is_empty()).collect()
}

impl Settings {
    fn read(url: &str, target: &Target) -> Result<Self> {
        let (mut values, mut files) = (parse(url), BTreeMap::new());
        let given = [("sslrootcert", &target.ca), ("sslcert", &target.cert), ("sslkey", &target.key)];
        for (key, pem) in given {
            files.extend(pem.clone().filter(|_| !values.contains_key(key)).map(|pem| (key, pem)));
        }
        if !files.is_empty() || values.get("sslrootcert").is_some_and(|file| file == "system") {
            values.entry("sslmode".into()).or_insert("verify-full".into());
        }
        for key in FROM_ENVIRONMENT {
            if let Some(value) = target.env.get(&format!("PG{}", key.to_uppercase())) {
                values.entry(key.into()).or_insert(value.clone());
            }
        }
        for (key, _) in given {
            if let Some(path) = values.get(key).filter(|path| *path != "system" && !files.contains_key(key)) {
                files.insert(key, read_text(path).with_context(|| format!("cannot read {path}"))?);
            }
        }
        values.get("password").inspect(|password| conceal(password));
        Ok(Self { values, files })
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    fn database(&self) -> &str {
        self.get("dbname").unwrap_or(DEFAULT_DATABASE)
    }

    /// The ways to try in turn; None is without TLS.
    fn encryptions(&self) -> Result<Vec<Option<Verify>>> {
        Ok(match self.get("sslmode").unwrap_or("prefer") {
            "disable" => vec![None],
            "allow" => vec![None, Some(Verify::Nothing)],
            "prefer" => vec![Some(Verify::Nothing), None],
            "require" if !self.files.contains_key("sslrootcert") => vec![Some(Verify::Nothing)],
            "require" | "verify-ca" => vec![Some(Verify::Authority)],
            "verify-full" => vec![Some(Verify::AuthorityAndName)],
            _ => bail!("its sslmode is not one of PostgreSQL's"),
        })
    }

    /// To the first host that takes writes. None if it has no such database.
    async fn connect(&self, database: &str) -> Result<Option<Client>> {
        let ports: Vec<&str> = self.get("port").unwrap_or("5432").split(',').collect();
        let mut attempts = Vec::new();
        for (index, host) in self.get("host").unwrap_or("/var/run/postgresql").split(',').enumerate() {
            let port: u16 = ports.get(index).unwrap_or(&ports[0]).parse().context("its port is no number")?;
            let encryptions = if host.starts_with('/') { vec![None] } else { self.encryptions()? };
            attempts.extend(encryptions.into_iter().map(|verify| (host, port, verify)));
        }
        first_to_answer(attempts, async |(host, port, verify)| {
            let login = self.login(host, port, database);
            if host.starts_with('/') {
                let socket = UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await?;
                return self.greet(socket, "localhost", verify, login).await;
            }
            self.greet(connect(host, port).await?, host, verify, login).await
        })
        .await
    }

    /// It always names a user, or the driver would ask glibc for one.
    fn login(&self, host: &str, port: u16, database: &str) -> Config {
        let (mut config, user) = (Config::new(), self.get("user").unwrap_or("root"));
        config.user(user).dbname(database);
        let listed = || {
            let file = read_text(self.get("passfile").unwrap_or("/root/.pgpass")).ok()?;
            let host = if host.starts_with('/') { "localhost" } else { host };
            listed_password(&file, [host, &port.to_string(), database, user])
        };
        if let Some(password) = self.get("password").map(str::to_owned).or_else(listed) {
            config.password(password);
        }
        if let Some(options) = self.get("options") {
            config.options(options);
        }
        config
    }

    async fn greet<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        socket: S,
        name: &str,
        verify: Option<Verify>,
        mut login: Config,
    ) -> Result<Option<Client>> {
        login.ssl_mode(if verify.is_some() { SslMode::Require } else { SslMode::Disable });
        let file = |key| self.files.get(key).map(String::as_str);
        let identity = file("sslcert").zip(file("sslkey"));
        let config = tls::config(verify.unwrap_or(Verify::Nothing), file("sslrootcert"), identity)?;
        let tls = MakeTlsConnect::<S>::make_tls_connect(&mut MakeRustlsConnect::new(config), name)?;
        let (client, connection) = match login.connect_raw(socket, tls).await {
            Err(error) if error.code() == Some(&SqlState::INVALID_CATALOG_NAME) => return Ok(None),
            connected => connected.map_err(explain)?,
        };
        // It ends when the client is dropped.
        tokio::spawn(connection);
        if let Some(path) = self.get("search_path") {
            query(&client, "SELECT set_config('search_path', $1, false)", Some(path))
                .await
                .map_err(explain)?;
        }
        // A standby may not have heard of the cluster yet.
        let row = client.query_typed_one("SELECT pg_is_in_recovery()", &[]).await.map_err(explain)?;
        ensure!(!row.try_get::<_, bool>(0)?, "{name} is a standby");
        Ok(Some(client))
    }
}

/// From a file like `.pgpass`. `wanted` is the host, port, database and user.
fn listed_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().find_map(|line| {
        let escaped = line.trim().replace("\\\\", "\r").replace("\\:", "\n");
        let fields: Vec<_> = escaped.split(':').map(|it| it.replace('\r', "\\").replace('\n', ":")).collect();
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.get(4).filter(|_| fits).cloned()
    })
}

/// With no prepared statement, which a connection pooler may lose.
async fn query(client: &Client, sql: &str, text: Option<&str>) -> Result<Vec<Row>, tokio_postgres::Error> {
    let parameters = Vec::from_iter(text.as_ref().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)));
    client.query_typed(sql, &parameters).await
}

/// Without PostgreSQL's details, which may quote a row.
fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    let said = error.as_db_error().map(|said| anyhow!("PostgreSQL says: {}", said.message()));
    said.unwrap_or_else(|| error.into())
}

impl Postgres {
    /// A database or table that does not exist has no rows.
    async fn rows(&self, sql: &str, text: Option<&str>) -> Result<Vec<Row>> {
        let Some(client) = &self.client else { return Ok(Vec::new()) };
        match query(client, sql, text).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(Vec::new()),
            rows => rows.map_err(explain),
        }
    }

    /// As kine would.
    async fn create_database(&self) -> Result<Option<Client>> {
        let name = self.settings.database();
        let client = self.settings.connect("postgres").await?.context("its database does not exist")?;
        let create = format!("CREATE DATABASE \"{}\"", name.replace('"', "\"\""));
        client.batch_execute(&create).await.map_err(explain)?;
        self.settings.connect(name).await
    }
}

#[async_trait(?Send)]
impl Store for Postgres {
    async fn values(&mut self, prefix: &str, limit: u32) -> Result<Vec<Vec<u8>>> {
        let rows = self.rows(&sql::kines_values("$1", limit), Some(&sql::beginning_with(prefix))).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, Option<Vec<u8>>>(0)?.unwrap_or_default())).collect()
    }

    async fn marker(&mut self) -> Result<Option<Vec<u8>>> {
        let row = self.rows(sql::SELECT_MARKER, None).await?.pop();
        row.map(|row| Ok(row.try_get::<_, String>(0)?.into())).transpose()
    }

    async fn create_marker(&mut self, marker: &str) -> Result<()> {
        if self.client.is_none() {
            self.client = self.create_database().await?;
        }
        let client = self.client.as_ref().context("its database does not exist")?;
        client.batch_execute(sql::CREATE_MARKER_TABLE).await.map_err(explain)?;
        let insert = "INSERT INTO nodeseed_owner VALUES (1, $1) ON CONFLICT DO NOTHING";
        query(client, insert, Some(marker)).await.map(drop).map_err(explain)
    }

    fn markers_place(&self) -> String {
        sql::MARKER_TABLE.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_kine_reads_it() {
        for (url, expected) in [
            ("k3s:p%40ss:w@rd@db:6432/K3s", "dbname=k3s host=db password=p@ss:w@rd port=6432 user=k3s"),
            ("a:1,[fd00::1]:2", "host=a,fd00::1 port=1,2"),
            ("[fd00::1]/?database=Other&user=me", "dbname=Other host=fd00::1 user=me"),
            ("/k3s?host=%2Frun%2Fdb&sslmode=disable", "dbname=k3s host=/run/db sslmode=disable"),
        ] {
            let found: Vec<_> = parse(url).iter().map(|(key, value)| format!("{key}={value}")).collect();
            assert_eq!(found.join(" "), expected);
        }
    }

    #[test]
    fn the_first_fitting_line_of_a_password_file_counts() {
        let file = "# note\r\nother:*:*:*:no\r\n\r\ndb:*:k3s:me:a\\:b\\\\\r\n*:*:*:*:any\n";
        assert_eq!(listed_password(file, ["db", "5432", "k3s", "me"]).unwrap(), "a:b\\");
        assert_eq!(listed_password(file, ["db", "5432", "k3s", "you"]).unwrap(), "any");
    }
}
