//! `backup` as people write it, and the way to a bucket by an instance's role.

use crate::machine::Machine;
use crate::machine::metadata::Provider;
use crate::{node, small};
use nodeseed::backup::store::Store;
use nodeseed_core::problem::Problem;
use std::io::{BufRead, BufReader, Write};

#[test]
fn backups_are_on_unless_turned_off_in_any_spelling() {
    for (written, places) in [
        ("", "servers seed"),
        ("backup:", "servers seed"),
        ("backup: {}", "servers seed"),
        ("backup: On", "servers seed"),
        ("backup: off", ""),
        ("Backup: \"OFF\"", ""),
        ("backup: false", ""),
        ("backup: {to: S3://bucket//a/b}", "s3://bucket/a/b/"),
        ("backup: {To: [Seed, /mnt/x], autoRestore: {servers: {exec: list-them --all}}}", "seed /mnt/x"),
    ] {
        let spec = small(written).unwrap();
        let found =
            spec.backup_places().into_iter().filter(|_| spec.takes_backups()).map(|place| place.to_string());
        assert_eq!(Vec::from_iter(found).join(" "), places, "{written}");
        assert_eq!(serde_json::from_value(serde_json::json!(spec)).ok(), Some(spec));
    }
}

#[test]
fn each_mistake_is_named_at_its_key() {
    for (written, key, words) in [
        ("sometimes", "backup", "write off"),
        ("{to: []}", "backup.to", "backup: off"),
        ("{to: [seed, backups/here]}", "backup.to[1]", "absolute path"),
        ("{to: [seed, SEED]}", "backup.to[1]", "twice"),
        ("{to: ['s3://host:9000/bucket']}", "backup.to[0]", "s3.endpoint"),
        ("{every: 1}", "backup.every", "unit"),
        ("{every: 1s}", "backup.every", "10s"),
        ("{keep: {last: 0}}", "backup.keep.last", "1 or more"),
        ("{kep: {last: 1}}", "backup.kep", "`keep`"),
        ("{s3: {region: eu-west-1}}", "backup.s3", "no bucket"),
        ("{to: 's3://bucket', s3: {accessKey: a}}", "backup.s3.secretKey", "both"),
        ("{autoRestore: {after: 5m}}", "backup.autoRestore.servers", "missing"),
        ("{autoRestore: {servers: []}}", "backup.autoRestore.servers", "no server"),
        ("{autoRestore: {servers: [server-1]}}", "backup.autoRestore.servers[0]", "address"),
    ] {
        let found = small(&format!("backup: {written}")).unwrap_err();
        assert!(
            found.len() == 1 && found[0].key == key && found[0].to_string().contains(words),
            "{written}: {found:?}"
        );
    }
    let standalone = "{apiVersion: nodeseed/v1, kind: Node, role: server, cluster: {name: c, distribution: k3s, version: stable}}";
    for (set, key) in [
        ("to=[seed]", "to[0]"),
        ("to=[/mnt/x]", "key"),
        ("key=short", "key"),
        ("autoRestore.servers=[10.0.0.1]", "autoRestore"),
    ] {
        let found = node(standalone, &[&format!("cluster.backup.{set}")]).unwrap_err();
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.key.clone())), [format!("cluster.backup.{key}")]);
    }
}

#[tokio::test]
async fn an_instances_role_signs_for_the_bucket_and_no_error_shows_its_token() {
    const ROLES: &str = "/latest/meta-data/iam/security-credentials/";
    let (machine, metadata) = Machine::at(Provider::Aws);
    metadata.set(ROLES, "servers");
    metadata.set(
        &format!("{ROLES}servers"),
        r#"{"AccessKeyId": "ASIAROLE", "SecretAccessKey": "role-secret", "Token": "role-token"}"#,
    );
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let written = format!(
        "backup: {{to: 's3://bucket/a', s3: {{endpoint: 'http://{}', region: eu-west-1}}}}",
        listener.local_addr().unwrap()
    );
    // A double of S3, which quotes the request in its refusal as S3 does.
    let asked = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let head = Vec::from_iter(
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
        );
        let body = format!("<Error><Code>AccessDenied</Code><Request>{}</Request></Error>", head[0]);
        write!(stream, "HTTP/1.1 403 Forbidden\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        head[0].clone()
    });
    let spec = small(&written).unwrap();
    let error =
        Store::all(&spec.backup_places(), &spec, &machine.host(), None).unwrap()[0].list().await.unwrap_err();
    let asked = asked.join().unwrap();
    assert!(
        ["GET /bucket/?", "ASIAROLE", "eu-west-1", "Security-Token=role-token"]
            .iter()
            .all(|it| asked.contains(it)),
        "{asked}"
    );
    assert_eq!(
        format!("{error:#}"),
        "cannot list the backups in s3://bucket/a/: it answered 403 Forbidden AccessDenied"
    );
    assert!(Problem::of(&error).fix.unwrap().contains("rights"));
}
