//! What a founder makes of real PostgreSQL and MariaDB servers. The tables are kine's, filled by hand.
//! etcd has its turn in the lab.

#[allow(dead_code)]
#[path = "../../../seed-server/tests/server/postgres.rs"]
mod postgres;

use crate::machine::assert_has;
use nodeseed::datastore::{Target, check, expect_cluster, reserve};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::datastore::{Founder, Verdict};
use nodeseed_protocol::{Edition, Keyring, Record, Role, RootKey, Subject, sha256_hex};
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const TOKEN: &str = "the playbook's token";

/// Says so past the test runner's capture, or fails where everything must run.
fn skip(reason: &str) {
    assert!(std::env::var_os("NODESEED_SKIP_NOTHING").is_none(), "{reason}");
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap());
}

fn directory(number: u8) -> Keyring {
    RootKey::from_bytes([number; 32]).keyring(1, 1)
}

fn founder(keys: Option<&Keyring>) -> Founder<'_> {
    Founder { key: keys.map(|keys| &keys.server), is_k3s: true, token: Some(TOKEN.into()), has_begun: false }
}

fn target(endpoint: &str) -> Target {
    Target { endpoint: endpoint.into(), ..Target::default() }
}

fn refusal<T: std::fmt::Debug>(result: anyhow::Result<T>) -> String {
    Problem::of(&result.unwrap_err()).indented()
}

/// Self-signed, with its key.
fn certificate() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

/// `sql` runs in the target's database, which does not exist yet. `bytes` spells a value from its hex.
async fn go_through_a_databases_life(target: &Target, sql: impl Fn(&str), bytes: impl Fn(String) -> String) {
    let (ours, theirs) = (directory(1), directory(2));
    let (we, they, standalone) = (founder(Some(&ours)), founder(Some(&theirs)), founder(None));
    let put = |name: &str, deleted: u8, value: &str| {
        sql(&format!(
            "INSERT INTO kine (name, deleted, value) VALUES ('{name}', {deleted}, {})",
            bytes(hex::encode(value))
        ));
    };

    assert_eq!(check(target, &they).await.unwrap(), Verdict::Empty);
    assert_has(&refusal(expect_cluster(target).await), "would start a second one");
    for _ in 0..2 {
        assert_eq!(reserve(target, &we).await.unwrap(), Verdict::Empty);
    }
    assert_has(&refusal(reserve(target, &they).await), "delete the table nodeseed_owner");

    let blob = if target.endpoint.starts_with("mysql") { "MEDIUMBLOB" } else { "bytea" };
    sql(&format!(
        "CREATE TABLE kine (id SERIAL PRIMARY KEY, name VARCHAR(630), deleted INTEGER, value {blob})"
    ));
    put("/registry/health", 0, "{}");
    put("/bootstrap/0123456789ab", 0, "a lock");
    put("/bootstrap/0123456789ab", 1, "a lock");
    assert_eq!(check(target, &we).await.unwrap(), Verdict::Empty);

    put(&format!("/bootstrap/{}", &sha256_hex(TOKEN)[..12]), 0, "keys");
    put("/registry/secrets/kube-system/k3s-serving", 0, "k8s:enc:aescbc:v1:aescbckey:...");
    expect_cluster(target).await.unwrap();
    assert_eq!(reserve(target, &we).await.unwrap(), Verdict::Continue { encrypted: true });
    assert_has(&refusal(reserve(target, &they).await), "nodeseed node adopt");

    // As a playbook leaves it.
    sql("DROP TABLE nodeseed_owner");
    put("/registry/secrets/kube-system/k3s-serving", 0, "k8s\0in clear");
    assert_has(&refusal(reserve(target, &we).await), "nodeseed node adopt");
    assert_eq!(reserve(target, &standalone).await.unwrap(), Verdict::Continue { encrypted: false });
    let stranger = Founder { token: Some("another".into()), ..founder(None) };
    assert_has(&refusal(reserve(target, &stranger).await), "set `k3s.token`");

    // And once it is adopted.
    let record = Record::seal(&ours, Subject::Spec(Role::Server), Edition::default(), &[], b"{}");
    let document = serde_json::json!({"format": 1, "key": null, "records": [record]});
    put(
        "/registry/secrets/kube-system/nodeseed-servers",
        0,
        &format!("k8s\0cluster.json\x12{document}\x1a\x06Opaque"),
    );
    assert_eq!(reserve(target, &we).await.unwrap(), Verdict::Continue { encrypted: false });
    assert_has(&refusal(reserve(target, &they).await), "nodeseed node adopt");
}

#[tokio::test]
async fn a_founder_takes_a_postgres_database_only_if_it_is_empty_or_its_own() {
    let Some(server) = postgres::Postgres::create("127.0.0.1") else {
        return skip("PostgreSQL is not installed");
    };
    let (cert, key) = certificate();
    server.write("data/server.crt", &cert);
    server.write("data/server.key", &key);
    server.write("data/pg_hba.conf", "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n");
    server.write("more.conf", "listen_addresses = '127.0.0.1'\nssl = on\n");
    server.start();
    server.sql("CREATE ROLE k3s LOGIN CREATEDB PASSWORD 'p@ss/word'");
    let url = |host: &str, rest: &str| format!("postgres://k3s:p%40ss%2Fword@{host}:{}/{rest}", server.port);
    let trusting = |ca: &str, url: String| Target { ca: Some(ca.into()), ..target(&url) };
    let standalone = founder(None);

    let from_variable = [("PGPASSWORD".into(), "p@ss/word".into())].into();
    for reachable in [
        target(&url("127.0.0.1", "")),
        target(&url("127.0.0.1", "?sslmode=require")),
        target(&url("127.0.0.1:1,localhost", "postgres?sslmode=allow&application_name=k3s")),
        trusting(&cert, url("127.0.0.1", "?sslmode=verify-ca")),
        Target { env: from_variable, ..target(&format!("postgres://k3s@localhost:{}", server.port)) },
        target(&server.local_url()),
    ] {
        assert_eq!(check(&reachable, &standalone).await.expect(&reachable.endpoint), Verdict::Empty);
    }
    for (unreachable, why) in [
        (trusting(&cert, url("127.0.0.1", "")), "not valid for name"),
        (trusting(&certificate().0, url("localhost", "?sslmode=require")), "invalid peer certificate"),
        (target(&url("localhost", "?password=mistaken")), "password authentication failed"),
    ] {
        let said = refusal(check(&unreachable, &standalone).await);
        assert!(said.contains(why) && !said.contains("mistaken"), "{said}");
    }

    let psql = |sql: &str| {
        let url = server.local_url().replace("seed@/postgres", "k3s@/prod");
        assert!(server.as_owner("psql").args(["-Xq", "-d", &url, "-c", sql]).status().unwrap().success());
    };
    go_through_a_databases_life(&trusting(&cert, url("localhost", "Prod")), psql, |hex| {
        format!("'\\x{hex}'")
    })
    .await;
}

struct MariaDb(Child);

impl Drop for MariaDb {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn a_founder_takes_a_mariadb_database_only_if_it_is_empty_or_its_own() {
    if !["/usr/sbin/mariadbd", "/usr/bin/mariadb"]
        .iter()
        .all(|program| std::path::Path::new(program).exists())
    {
        return skip("MariaDB is not installed");
    }
    let home = tempfile::tempdir().unwrap();
    let (cert, key) = certificate();
    std::fs::write(home.path().join("server.pem"), format!("{cert}{key}")).unwrap();
    let path = |name: &str| home.path().join(name).display().to_string();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    std::fs::create_dir(path("data")).unwrap();
    let mut start = Command::new("/usr/sbin/mariadbd");
    start.args(["--no-defaults", "--user=root", "--skip-grant-tables", "--bind-address=127.0.0.1"]);
    start.args(["--innodb-log-file-size=4M", "--require-secure-transport=ON", &format!("--port={port}")]);
    let paths =
        [("datadir", "data"), ("socket", "socket"), ("ssl-cert", "server.pem"), ("ssl-key", "server.pem")];
    start.args(paths.map(|(flag, name)| format!("--{flag}={}", path(name))));
    let mut server = MariaDb(start.stderr(std::fs::File::create(path("log")).unwrap()).spawn().unwrap());
    let run = |sql: &str| {
        let mut client = Command::new("/usr/bin/mariadb");
        client.args(["--no-defaults", "--socket", &path("socket"), "--execute", sql]).stdin(Stdio::null());
        client.output().unwrap()
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    while !run("SELECT 1").status.success() {
        let is_coming = server.0.try_wait().unwrap().is_none() && Instant::now() < deadline;
        assert!(is_coming, "{}", std::fs::read_to_string(path("log")).unwrap());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    let source = |rest: &str| format!("mysql://k3s:p@ss/word@tcp(localhost:{port})/{rest}");
    let trusting = |ca: &str| Target { ca: Some(ca.into()), ..target(&source("prod")) };
    let standalone = founder(None);
    for reachable in [
        source("?tls=skip-verify"),
        source("?tls=preferred"),
        format!("mysql://root@unix({})/", path("socket")),
    ] {
        assert_eq!(check(&target(&reachable), &standalone).await.expect(&reachable), Verdict::Empty);
    }
    assert_has(&refusal(check(&trusting(&certificate().0), &standalone).await), "invalid peer certificate");

    let sql = |sql: &str| {
        let output = run(&format!("USE prod; {sql}"));
        assert!(output.status.success(), "{output:?}");
    };
    go_through_a_databases_life(&trusting(&cert), sql, |hex| format!("x'{hex}'")).await;
}
