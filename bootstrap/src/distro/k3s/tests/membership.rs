use super::*;
use crate::distro::k3s::messages::verdict;
use crate::distro::traits::{Membership, Teardown};
use rustls::pki_types::PrivateKeyDer;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A joining server, and a ticket whose one peer answers `/db/info` with `members`.
async fn joiner_whose_peer_lists(members: Value) -> (LocalNode, Ticket) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the provider that the product uses")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node = node("server", json!({"apiPort": listener.local_addr().unwrap().port()}));
    tokio::spawn(async move {
        let body = json!({"members": members}).to_string();
        loop {
            let mut stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap());
            }
            let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            stream.write_all(answer.as_bytes()).await.unwrap();
            let _ = stream.shutdown().await;
        }
    });
    let mut ticket = ticket(&["127.0.0.1"]);
    ticket.join_credentials["authority"] = identity.cert.pem().into();
    (node, ticket)
}

#[tokio::test]
async fn a_server_withdraws_only_when_a_peer_shows_that_it_is_no_member() {
    let (_root, host) = machine(&[]);
    let peer = json!({"ID": u64::MAX, "name": "peer-0a1b2c3d", "peerURLs": ["https://127.0.0.1:2380"]});
    for (members, withdraws) in [
        (json!([peer]), true),
        (
            json!([peer, {"ID": 2, "name": "example-node-0a1b2c3d", "peerURLs": ["https://192.0.2.99:2380"]}]),
            false,
        ),
        (json!([peer, {"ID": 2, "isLearner": true, "peerURLs": ["https://192.0.2.10:2380"]}]), false),
        // What k3s makes up when its etcd does not answer.
        (json!([{"name": "peer-0a1b2c3d", "peerURLs": ["https://127.0.0.1:2380"]}]), false),
        (json!([]), false),
    ] {
        let (node, ticket) = joiner_whose_peer_lists(members.clone()).await;
        assert_eq!(K3s.withdraw(&host, &node, &ticket).await.unwrap(), withdraws, "{members}");
    }
}

#[tokio::test]
async fn an_agent_withdraws_only_before_it_has_credentials() {
    let agent = node("agent", json!({}));
    for (file, withdraws) in [("client-ca.crt", true), ("client-kubelet.crt", false)] {
        let (_root, host) = machine(&[(&format!("/var/lib/rancher/k3s/agent/{file}"), "")]);
        assert_eq!(K3s.withdraw(&host, &agent, &ticket(&[])).await.unwrap(), withdraws);
    }
}

#[tokio::test]
async fn a_wipe_erases_the_cluster_and_spares_what_the_image_and_the_user_put_there() {
    let erased = [
        "/etc/rancher/k3s/config.yaml",
        "/etc/rancher/k3s/token",
        "/srv/k3s/server/db/etcd/name",
        "/srv/k3s/server/tls/server-ca.key",
        "/srv/k3s/agent/client-kubelet.crt",
        "/srv/k3s/agent/etc/k3s-agent-load-balancer.json",
    ];
    let spared = [
        "/etc/rancher/node/password",
        "/srv/k3s/agent/images/mine.tar",
        "/srv/k3s/agent/etc/containerd/config.toml.tmpl",
        "/srv/k3s/server/manifests/mine.yaml",
        "/srv/k3s/storage/volume/data",
    ];
    let all: Vec<&str> = [&erased[..], &spared].concat();
    let (_root, host) = machine(&all.iter().map(|path| (*path, "")).collect::<Vec<_>>());
    let server = node("server", json!({"k3s": {"config": {"data-dir": "/srv/k3s"}}}));
    K3s.wipe(&host, &server).await.unwrap();
    assert_eq!(all.iter().copied().filter(|path| host.exists(path)).collect::<Vec<_>>(), spared);
    host.apply(&K3s.reset_steps(&server)).await.unwrap();
    assert!(!host.exists("/etc/rancher/node"));
}

#[test]
fn the_log_ends_the_wait_only_for_a_fresh_and_lasting_failure() {
    let line = |second: u8, level: &str, text: &str| {
        format!("time=\"12:00:{second:02}\" level={level} msg={text:?}\n")
    };
    let rejected = line(1, "info", "Waiting: Node password rejected, duplicate hostname or \"x\"");
    let problem = verdict("", &rejected).unwrap();
    assert_eq!(problem.cause, "k3s says: Waiting: Node password rejected, duplicate hostname or \"x\"");
    assert!(problem.fix.unwrap().contains("nodeseed remove"));
    assert_eq!(verdict(&rejected, &rejected), None);
    assert_eq!(verdict("", &line(1, "info", "failed to retrieve configuration from server: 503")), None);

    let once = line(2, "fatal", "failed to get CA certs: connection refused");
    assert_eq!(verdict("", &once), None);
    let twice = once + &line(7, "fatal", "bind: address already in use");
    assert_eq!(verdict("", &twice).unwrap().cause, "k3s keeps exiting: bind: address already in use");
}
