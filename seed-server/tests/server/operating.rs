//! Reloading, proxies and monitoring.

use crate::client::{Reply, connect};
use crate::harness::*;
use nodeseed_protocol::Caller::{Agent, Server};
use nodeseed_protocol::RefusalKind::Unauthorized;
use nodeseed_protocol::*;
use std::fs;
use std::io::{BufReader, Write};
use std::net::SocketAddr;

on_both_stores!(a_reload_adds_and_removes_clusters_and_disturbs_no_other);

fn a_reload_adds_and_removes_clusters_and_disturbs_no_other(store: &Store) {
    let (seed, other) = (store.opened(), RootKey::from_bytes([8; 32]));
    let ask_other = |query: &str| {
        seed.call("GET", &format!("/v1/clusters/{}{query}", other.id()), &other.admin_bearer(), "")
    };
    let staying = seed.wait(Agent, &seed.view(Agent));
    assert_eq!(ask_other("").reply().refusal(), (401, Unauthorized));

    let both = seed_yaml() + &cluster_entry("other", &other);
    assert_eq!(seed.reload(&both)["clusters"], 2);
    let leaving = ask_other(&format!("?seen={}", ask_other("").reply().ok::<View>().tag));
    for (yaml, cause) in
        [(seed_yaml() + "colour: red\n", "unknown field"), (seed_yaml().replace(":0\n", ":1\n"), "restart")]
    {
        let line = seed.reload(&yaml);
        assert!(line["outcome"] == "refused" && line["cause"].as_str().unwrap().contains(cause), "{line}");
    }
    seed.await_metric("waiters", 2);

    assert_eq!(seed.reload(&seed_yaml().replace("Seconds: 3600", "Seconds: 3000"))["clusters"], 1);
    assert_eq!(leaving.reply().refusal(), (401, Unauthorized));
    assert_eq!(seed.act(Server, &claim("a")).ok::<Accepted>().lease_ms, Some(3_000_000));
    assert_eq!(staying.reply().ok::<View>().state, State::Founding);
}

fn with_tls(section: &str) -> String {
    let yaml = seed_yaml();
    format!(
        "{}tls: {section}\n{}",
        &yaml[..yaml.find("tls:").unwrap()],
        &yaml[yaml.find("clusters:").unwrap()..]
    )
}

#[test]
fn a_reload_serves_a_renewed_certificate() {
    let yaml = with_tls("{keyFile: key.pem, certificateFile: chain.pem}");
    let mut seed = Seed::configured(&yaml);
    fs::write(seed.home.path().join("key.pem"), tls_key().serialize_pem()).unwrap();
    for name in ["first.test", "renewed.test"] {
        let certificate =
            rcgen::CertificateParams::new([name.into()]).unwrap().self_signed(&tls_key()).unwrap();
        fs::write(seed.home.path().join("chain.pem"), certificate.pem()).unwrap();
        if name == "first.test" {
            seed.start();
        } else {
            seed.reload(&yaml);
        }
        assert_eq!(seed.get(Agent, "").0.conn.peer_certificates().unwrap(), [certificate.der().clone()]);
    }
}

fn plainly(address: SocketAddr, request: &str) -> Reply {
    let mut socket = connect(address).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    Reply::read(&mut BufReader::new(socket)).unwrap()
}

#[test]
fn only_behind_a_proxy_is_the_forwarded_address_believed() {
    let forwarded = |bearer: &str| head("GET", &path(""), bearer, "X-Forwarded-For: 198.51.100.1, 192.0.2.7");
    let proxied = Seed::running(&with_tls("{atProxy: true}"));
    assert_eq!(plainly(proxied.address, &forwarded(&bearer(Agent))).ok::<View>().state, State::Closed);
    assert_eq!(plainly(proxied.address, &forwarded("wrong")).refusal(), (401, Unauthorized));
    assert_eq!(proxied.events("unauthorized")[0]["address"], "192.0.2.7");

    let direct = Seed::running(&seed_yaml());
    direct.send(&forwarded("wrong")).reply();
    assert_eq!(direct.events("unauthorized")[0]["address"], "127.0.0.1");
}

#[test]
fn metrics_count_what_happens_name_no_cluster_and_can_be_kept_private() {
    let seed = Seed::running(&(seed_yaml() + "monitorListen: 127.0.0.1:0\n"));
    let monitor = seed.events("monitoring")[0]["address"].as_str().unwrap().parse().unwrap();
    seed.open(1).ok::<Accepted>();
    seed.claimed();
    seed.act(Server, &claim("b")).refusal();
    assert_eq!(seed.call("GET", "/metrics", "", "").reply().status, 404);
    let get = |path: &str| plainly(monitor, &request("GET", path, &bearer(Agent), ""));
    assert_eq!(["/healthz", "/readyz", &path("")].map(|path| get(path).status), [200, 200, 404]);
    let text = get("/metrics").body;
    for line in [
        r#"nodeseed_actions_total{action="claim",outcome="accepted"} 1"#,
        r#"nodeseed_refusals_total{kind="not-open"} 1"#,
        r#"nodeseed_responses_total{code="409"} 1"#,
        "nodeseed_ready 1",
        "nodeseed_clusters 1",
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
    }
    assert!(!text.contains("demo") && !text.contains(&root().id()));
}
