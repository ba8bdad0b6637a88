use crate::harness::*;
use nodeseed_protocol::*;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

fn with_certificate(key: &rcgen::KeyPair) -> (String, rcgen::Certificate) {
    let certificate = rcgen::CertificateParams::new(["seed.test".into()]).unwrap().self_signed(key).unwrap();
    (seed_yaml().replace("tls:\n", &format!("tls:\n  certificate: {:?}\n", certificate.pem())), certificate)
}

#[test]
fn a_mistake_is_named_with_its_place_and_fix_and_never_quotes_the_key() {
    let (good, key) = (seed_yaml(), key_line());
    let with = |from: &str, to: &str| good.replace(from, to);
    let database = |url: &str| format!("{good}database: {url}\n");
    let head = "apiVersion: nodeseed/v1\nkind: Seed\n";
    for (yaml, expected) in [
        (with("listen:", "lisen:"), "line 3: unknown field `lisen`, expected one of"),
        (with("127.0.0.1:0", "localhost:9443"), "line 3: listen: is not an IP address and port; write"),
        (with("kind: Seed", "kind: Cluster"), "line 2: kind: is not Seed; give --config"),
        (with("nodeseed/v1", "nodeseed/v2"), "line 1: apiVersion: is not nodeseed/v1; "),
        (with("3600", "0"), "line 4: leaseSeconds: is not a number of seconds in range; give 1 to 3600"),
        (with("3600", "30s"), "line 4: leaseSeconds: "),
        (with("    id: ", "    id: f"), "line 12: clusters[0].id: is not 16 hex digits; copy"),
        (with("verifyingKey: ", "verifyingKey: z"), "line 13: clusters[0].verifyingKey: not a verifying key"),
        (with("  - name: demo\n   ", "  -"), "clusters[0]: missing field `name`; copy"),
        (with(&keys().agent.bearer_hash(), &keys().server.bearer_hash()), "two bearer hashes are equal"),
        (good.clone() + &cluster_entry("again", &root()), "clusters[1].id: repeats clusters[0].id; remove"),
        (good.clone() + "kind: Seed\n", "duplicate field `kind`; remove one"),
        (good.clone() + "dataDir: ''\n", "dataDir: is empty; "),
        (with(&key, &key[..40]), "tls.key: is not a usable PKCS#8 key; "),
        (with("key: |", "key: >"), "line 6: tls.key: is not a whole PEM private key"),
        (with("tls:\n  key: |", "tls: |"), "line 5: tls: invalid type: string, expected a mapping"),
        (with(&format!("    {key}"), &format!("{key}:")), "tls.key: "),
        (format!("{head}{key}: 1"), "line 3: unknown field"),
        (key.clone(), "expected the keys of a Seed document"),
        (with("tls:\n", "tls:\n  certificate: cert.pem\n"), "line 6: tls.certificate: is not a PEM"),
        (with_certificate(&rcgen::KeyPair::generate().unwrap()).0, "does not go with tls.key; "),
        (with("  - name", "\t- name"), "indent with spaces, not tabs"),
        (good.clone() + "maxConnections: 0\n", "maxConnections: is not a whole number of 10 or more; "),
        (good.clone() + "monitorListen: 9100\n", "monitorListen: is not an IP address and port; "),
        (with("tls:\n", "tls:\n  atProxy: yes\n"), "tls.atProxy: the seed then speaks plain HTTP; remove"),
        (with("tls:\n", "tls:\n  keyFile: key.pem\n"), "tls.keyFile: there is tls.key too; "),
        (with("tls:\n", "tls:\n  certificateFile: gone.pem\n"), "tls.certificateFile: cannot be read: "),
        (with("tls:\n", "tls:\n  certificateFile: seed.yaml\n"), "holds no PEM certificate; "),
        (database("mysql://me:hush@db/seed"), "line 17: database: is not a PostgreSQL URL; "),
        (database("postgres://db/seed"), "database: must name a user and a host; "),
        (database("postgres://me:a@hush@db/seed"), "database: has a mistake or an unknown option; "),
        (database("postgres://me:hush@db/seed?colour=red"), "database: has a mistake or an unknown option; "),
        (database("postgres://me:hush@db/seed?sslmode=yes"), "database: has an unknown sslmode; "),
        (database("postgres://me:hush@db/seed?sslrootcert=gone"), "database: sslrootcert cannot be read: "),
        (database("postgres://me:hush@db/seed\ndataDir: here"), "dataDir: is for SQLite"),
        (good.clone() + "database:postgres://me:hush@db: 1\n", "unknown field"),
        (String::new(), "missing field `apiVersion`"),
        (good.clone() + &"#".repeat(1 << 20), "is larger than 1048576 bytes; "),
    ] {
        let mut seed = Seed::configured(yaml);
        let (code, said) = seed.run(&[]);
        assert!(code == 2 && said.contains("seed.yaml: ") && said.contains(expected), "{expected}: {said}");
        assert!(!said.contains(&key[24..36]) && !said.contains("hush"), "{said}");
        assert!(!seed.data().exists());
    }
}

#[test]
fn check_takes_a_file_as_people_save_it_and_touches_nothing() {
    let windows = format!("\u{feff}{}", seed_yaml().replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let digits_alone = seed_yaml().replace(&root().id(), "0012345678e90123");
    let pasted = seed_yaml().replace(": ", ":\u{a0}").replace("3600", "'60'");
    for bytes in [windows.into_bytes(), utf16, digits_alone.into_bytes(), pasted.into_bytes()] {
        let mut seed = Seed::configured(bytes);
        let (code, said) = seed.run(&["--check"]);
        assert!(code == 0 && said.ends_with("seed.yaml: valid\n"), "{said}");
        assert!(!seed.data().exists());
    }
}

#[test]
fn optional_keys_have_their_defaults_and_effects() {
    let yaml = seed_yaml().replace("leaseSeconds: 3600", "dataDir: var/store");
    let seed = Seed::running(&yaml.replace(&root().id(), &root().id().to_uppercase()));
    seed.open(1).ok::<Accepted>();
    assert_eq!(seed.act(Caller::Server, &claim("a")).ok::<Accepted>().lease_ms, Some(DEFAULT_LEASE_MS));
    assert!(seed.home.path().join("var/store/seed.db").exists());
}

#[test]
fn the_users_own_certificate_is_served() {
    let (yaml, certificate) = with_certificate(&tls_key());
    let seed = Seed::running(&yaml);
    assert_eq!(seed.get(Caller::Agent, "").0.conn.peer_certificates().unwrap(), [certificate.der().clone()]);
}

#[test]
fn the_ipv6_wildcard_serves_every_family_that_the_host_has() {
    let mut seed = Seed::running(&seed_yaml().replace("127.0.0.1:0", "'[::]:0'"));
    seed.address.set_ip(Ipv4Addr::LOCALHOST.into());
    let view = seed.view(Caller::Agent);
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        seed.address.set_ip(Ipv6Addr::LOCALHOST.into());
        assert_eq!(seed.view(Caller::Agent), view);
    }
}

#[test]
fn a_port_in_use_is_reported() {
    let first = Seed::running(&seed_yaml());
    let address = first.address.to_string();
    let (code, said) = Seed::configured(seed_yaml().replace("127.0.0.1:0", &address)).run(&[]);
    assert!(code == 1 && said.contains(&format!("cannot listen on {address}")), "{said}");
}

#[test]
fn check_bears_a_closed_pipe() {
    let (file, (reader, writer)) = (tempfile::NamedTempFile::new().unwrap(), std::io::pipe().unwrap());
    std::fs::write(&file, seed_yaml()).unwrap();
    drop(reader);
    let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_nodeseed-server"));
    assert!(check.args(["--check", "--config"]).arg(file.path()).stdout(writer).status().unwrap().success());
}
