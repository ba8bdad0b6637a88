//! `admit` and `machines`: how they are read, and what is rendered for them.

use crate::commands::{command, initialised, run};
use crate::rendering::read;
use crate::{node, small};
use nodeseed_core::spec::{Admit, Hardware};
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

const RACK: &str = r#"
pools:
  server: {disk: /dev/nvme0n1}
  rack: {admit: TPM}
  plain: {}
  vault: {key: {exec: fetch-key}}
machines:
  - {mac: 52-54-00-AA-00-01, name: R1-01, pool: server, address: 10.0.0.11}
  - {serial: 0123, name: r1-02, pool: rack, disk: /dev/sdb}
  - {mac: 52:54:00:00:00:03, pool: rack, address: "fd00::3"}
"#;

fn with_spec(more: &str) -> TempDir {
    let dir = initialised();
    fs::write(dir.path().join("demo/cluster.yaml"), format!("{}{more}", crate::SMALL)).unwrap();
    dir
}

#[test]
fn machines_are_read_as_people_write_them() {
    let spec = small(RACK).unwrap();
    assert_eq!(spec.pool("rack").admit, Some(Admit::Tpm));
    let fitting = |macs: &[&str], serial: Option<&str>| {
        let hardware = Hardware {
            macs: macs.iter().map(|mac| mac.to_string()).collect(),
            serial: serial.map(String::from),
        };
        spec.machines.iter().position(|it| hardware.fits(it.mac.as_ref(), it.serial.as_deref()))
    };
    assert_eq!(fitting(&["02:00:00:00:00:09", "52:54:00:aa:00:01"], None), Some(0));
    assert_eq!(fitting(&[], Some("0123")), Some(1));
    assert_eq!(fitting(&["52:54:00:00:00:03"], Some("123")), Some(2));
    assert_eq!(fitting(&[], None), None);
}

#[test]
fn each_mistake_is_named() {
    let role = "{aws: {roles: ['arn:aws:iam::111111111111:role/a/Nodes']}}";
    let shared =
        format!("pools: {{server: {{admit: {role}}}, agent: {{admit: {}}}}}", role.replace("a/N", "n"));
    for (text, key, cause) in [
        ("pools: {server: {admit: yes}}", "pools.server.admit", "not a known value"),
        ("pools: {server: {admit: {aws: {roles: []}}}}", "pools.server.admit.aws.roles", "no instance"),
        (
            "pools: {server: {admit: {aws: {roles: ['arn:aws:iam::111111111111:instance-profile/a']}}}}",
            "pools.server.admit.aws.roles[0]",
            "not a role's ARN",
        ),
        (&shared, "pools.server.admit.aws.roles[0]", "share this role"),
        ("pools: {server: {key: nsk1-server-00}}", "pools.server.key", "a key itself"),
        ("pools: {server: {key: {env: A}, admit: tpm}}", "pools.server.key", "fetches no key"),
        ("pools: {server: {disk: sda}}", "pools.server.disk", "not a disk"),
        ("machines: [{pool: server}]", "machines[0].mac", "missing"),
        ("machines: [{mac: '52:54:00', pool: server}]", "machines[0].mac", "not a MAC address"),
        ("machines: [{serial: a, pool: rack}]", "machines[0].pool", "no such pool"),
        ("machines: [{serial: a, pool: agent, name: 'a,b'}]", "machines[0].name", "not a node's name"),
        ("machines: [{serial: a, pool: agent, tpm: abc}]", "machines[0].tpm", "not a hash"),
        (
            "machines: [{mac: 525400aa0001, pool: agent}, {mac: '52:54:00:AA:00:01', pool: agent}]",
            "machines[1].mac",
            "an earlier machine",
        ),
    ] {
        let mistakes = small(text).unwrap_err();
        assert!(
            matches!(&mistakes[..], [only] if only.key == key && only.cause.contains(cause)),
            "{text}: {mistakes:?}"
        );
    }
}

#[test]
fn one_script_serves_a_rack_and_holds_no_key() {
    let dir = with_spec(RACK);
    run(&mut command(&dir, "render demo --format ipxe --url http://a"), 0);
    run(&mut command(&dir, "render demo"), 0);
    let served = |name: &str| read(&dir, &format!("demo/www/{name}"));
    assert!(served("machines.ipxe").contains("nodeseed.url=http://a/machines.user-data "));
    assert_eq!(
        served("machines.dnsmasq"),
        "52:54:00:aa:00:01,10.0.0.11,r1-01\n52:54:00:00:00:03,[fd00::3]\n"
    );
    let document = |name: &str| {
        nodeseed::userdata::load(&dir.path().join(format!("demo/{name}.user-data"))).unwrap().unwrap()
    };
    let all = document("www/machines");
    assert!(all.public_key().is_some() && all.pool.is_none());
    assert_eq!(
        json!(all.install),
        json!({"from": "http://a", "disks": [{"mac": "52:54:00:aa:00:01", "disk": "/dev/nvme0n1"}, {"serial": "0123", "disk": "/dev/sdb"}]})
    );
    let is_keyless = |name: &str| document(name).public_key().is_some();
    assert_eq!(
        ["www/server", "www/rack", "www/plain", "server", "rack", "plain"].map(is_keyless),
        [true, true, false, false, true, false]
    );
    assert!(document("rack").install.is_none() && !dir.path().join("demo/machines.user-data").exists());
    assert_eq!(json!(document("www/vault").seed.unwrap().key), json!({"exec": ["fetch-key"]}));
    assert_eq!(
        run(&mut command(&dir, "render demo --print-key vault"), 0).0.trim(),
        document("plain").seed.unwrap().key.expose()
    );

    let printed = run(&mut command(&dir, "render demo --json --format ipxe --url http://a"), 0).0;
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["machines.ipxe"], served("machines.ipxe"));

    // It would go on naming disks to erase.
    fs::write(dir.path().join("demo/cluster.yaml"), crate::SMALL).unwrap();
    run(&mut command(&dir, "render demo"), 0);
    assert!(
        ["machines.user-data", "machines.ipxe", "rack.user-data"].iter().all(|name| !dir
            .path()
            .join("demo/www")
            .join(name)
            .exists())
    );
}

#[test]
fn only_a_document_with_the_public_key_needs_no_role() {
    let dir = with_spec(RACK);
    let printed: Value =
        serde_json::from_str(&run(&mut command(&dir, "render demo --json --pool rack --pool plain"), 0).0)
            .unwrap();
    assert!(!dir.path().join("demo/rack.user-data").exists());
    let mistakes = |file: &str, cut: usize| {
        let text = printed[file].as_str().unwrap();
        let key = text[text.find("nsk1-").unwrap()..].lines().next().unwrap();
        let document = format!(
            "apiVersion: nodeseed/v1\nkind: Node\nseed: {{url: 'https://a', key: {}}}",
            &key[..key.len() - cut]
        );
        Vec::from_iter(
            node(&document, &[]).err().into_iter().flatten().map(|it| format!("{}: {}", it.key, it.cause)),
        )
    };
    assert_eq!(mistakes("rack.user-data", 0), [""; 0]);
    assert_eq!(mistakes("rack.user-data", 1), ["seed.key: the key is cut short or mistyped"]);
    assert_eq!(mistakes("plain.user-data", 0), ["role: missing"]);
}

#[test]
fn import_lists_the_hosts_that_have_a_mac_or_a_serial() {
    let dir = tempfile::tempdir().unwrap();
    let inventory = "k3s_cluster:\n  vars: {k3s_version: v1.34.3+k3s1, token: abc}\n  children:\n    server:\n      hosts:\n        \
        One: {ansible_host: 10.0.0.11, mac_address: '52:54:00:AA:00:01'}\n    agent:\n      hosts:\n        10.0.0.12: {serial: CZ2D}\n        \
        three: {mac: none}\n        four:\n";
    fs::write(dir.path().join("inventory.yml"), inventory).unwrap();
    let (said, _) = run(&mut command(&dir, "import inventory.yml demo --seed https://10.0.0.5:9443"), 0);
    let spec = nodeseed::operator::directory::read_spec(&dir.path().join("demo"), &[]).unwrap();
    let listed = Vec::from_iter(
        spec.machines.iter().map(|it| json!([it.mac, it.serial, it.name, it.pool, it.address])),
    );
    assert_eq!(
        json!(listed),
        json!([
            ["52:54:00:aa:00:01", null, "one", "server", "10.0.0.11"],
            [null, "CZ2D", null, "agent", "10.0.0.12"]
        ])
    );
    assert!(said.contains("not a MAC address"), "{said}");
    assert!(read(&dir, "demo/server.user-data").contains("nsk1-server-"));
}
