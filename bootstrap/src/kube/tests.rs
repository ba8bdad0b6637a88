//! The client against a double of an API server, which gives the answers of a script.

use super::drain::Drain;
use super::failover::FailoverApi;
use super::kubelet_key::KubeletKey;
use super::serving;
use super::{Api, nodes, status_of};
use crate::net::{self, Trust};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use nodeseed_core::model::node::Node;
use nodeseed_core::rules::round::NodeVersion;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// Each request's first line, and its body.
type Requests = Arc<Mutex<Vec<(String, Value)>>>;

pub(crate) async fn scripted_api(answers: Vec<(u16, Value)>) -> (Api, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (server, requests) = (format!("http://{}", listener.local_addr().unwrap()), Requests::default());
    let heard = requests.clone();
    tokio::spawn(async move {
        for (status, answer) in answers {
            let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body).await.unwrap();
            let line = head.lines().next().unwrap().to_owned();
            heard.lock().unwrap().push((line, serde_json::from_slice(&body).unwrap_or_default()));
            let pause = if status == 429 { "retry-after: 1\r\n" } else { "" };
            let text = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{pause}\r\n{answer}");
            stream.write_all(text.as_bytes()).await.unwrap();
        }
    });
    (Api::over(net::client(&Trust::System, None).unwrap(), server), requests)
}

#[tokio::test]
async fn a_busy_server_is_passed_over_or_asked_again_and_a_refusal_stands() {
    for (scripts, expected) in [
        (vec![vec![429], vec![200]], Ok(())),
        (vec![vec![429, 200]], Ok(())),
        (vec![vec![429, 429, 200]], Err(Some(429))),
        (vec![vec![503, 200]], Err(Some(503))),
        (vec![vec![403], vec![200]], Ok(())),
        (vec![vec![403], vec![403]], Err(Some(403))),
        (vec![vec![409], vec![200]], Err(Some(409))),
    ] {
        let mut apis = Vec::new();
        for script in &scripts {
            apis.push(scripted_api(script.iter().map(|&status| (status, json!({}))).collect()).await.0);
        }
        let answer = FailoverApi::new(apis).call(async |api| api.ready().await).await;
        assert_eq!(answer.map_err(|error| status_of(&error).map(u16::from)), expected, "{scripts:?}");
    }
}

fn pods(pods: &[(&str, Value)]) -> (u16, Value) {
    let pod = |(name, tolerations): &(&str, Value)| json!({"metadata": {"name": name, "namespace": "a", "uid": name}, "spec": {"containers": [], "tolerations": tolerations}});
    (200, json!({"metadata": {}, "items": Vec::from_iter(pods.iter().map(pod))}))
}

fn cordoned() -> Node {
    Node { name: "n".into(), is_unschedulable: true, ..Node::default() }
}

#[tokio::test]
async fn a_drain_does_not_chase_a_pod_that_tolerates_the_cordon() {
    let (any, evicted) =
        (json!([{"operator": "Exists", "effect": "NoSchedule"}]), (201, json!({"status": "Success"})));
    let other = json!([{"operator": "Exists", "effect": "NoExecute"}, {"key": "gpu", "operator": "Exists"}]);
    let (api, _) = scripted_api(vec![
        pods(&[("first", any.clone())]),
        evicted.clone(),
        pods(&[("successor", any), ("straggler", other)]),
        evicted,
    ])
    .await;
    let drain = Drain::default();
    for expected in ["a/first", "a/straggler"] {
        let left = drain.evict(&api, &cordoned()).await.unwrap();
        assert_eq!(Vec::from_iter(left.iter().map(|left| left.pod.as_str())), [expected]);
    }
}

#[tokio::test]
async fn a_disruption_budget_is_blamed_only_if_the_api_names_one() {
    let budget = json!({"details": {"causes": [{"reason": "DisruptionBudget", "message": "db needs 1"}]}});
    let busy = json!({"message": "Too many requests"});
    for (answer, words) in
        [(budget, "is held by its disruption budget (db needs 1)"), (busy, "cannot be evicted")]
    {
        let (api, _) = scripted_api(vec![pods(&[("db", json!([]))]), (429, answer)]).await;
        let left = Drain::default().evict(&api, &cordoned()).await.unwrap();
        assert!(left[0].to_string().contains(words), "{}", left[0]);
    }
}

#[tokio::test]
async fn a_node_is_deleted_or_given_a_turn_only_as_it_was_seen() {
    let seen =
        NodeVersion::as_seen(&Node { uid: "u".into(), resource_version: Some("7".into()), ..cordoned() });
    let (api, requests) = scripted_api(vec![(409, json!({})); 2]).await;
    assert!(!nodes::delete(&api, &seen).await.unwrap());
    assert!(!nodes::patch(&api, &seen, json!({})).await.unwrap());
    let requests = requests.lock().unwrap();
    assert_eq!(requests[0].1["preconditions"], json!({"uid": "u", "resourceVersion": "7"}));
    assert_eq!(requests[1].1["metadata"]["resourceVersion"], "7");
}

#[tokio::test]
async fn a_kubelets_request_is_made_once_and_followed_through_failures_to_its_answer() {
    let request = |status: Value| {
        let metadata = json!({"name": "csr-1", "resourceVersion": "7"});
        (200, json!({"metadata": metadata, "spec": {"request": "", "signerName": "x"}, "status": status}))
    };
    let condition =
        |kind| json!({"conditions": [{"type": kind, "status": "True", "message": "it is taken"}]});
    let event = (200, json!({"type": "MODIFIED", "object": {}}));
    for (last, expected) in [
        (request(json!({"certificate": "UEVN"})), Ok("PEM")),
        (request(condition("Denied")), Err("the request was refused: it is taken")),
        ((404, json!({})), Err("the request has been deleted")),
    ] {
        let approved = request(condition("Approved"));
        let script = vec![request(json!({})), (503, json!({})), event.clone(), approved, event.clone(), last];
        let (api, requests) = scripted_api(script).await;
        let answer = KubeletKey::generate("a1").unwrap().request(&FailoverApi::new(vec![api])).await;
        assert_eq!(answer.map_err(|error| error.to_string()).as_deref().map_err(String::as_str), expected);

        let posted = Vec::from_iter(
            requests.lock().unwrap().clone().into_iter().filter(|it| it.0.starts_with("POST")),
        );
        let [(_, body)] = &posted[..] else { panic!("{posted:?}") };
        let asked: CertificateSigningRequest = serde_json::from_value(body.clone()).unwrap();
        assert_eq!(serving::subject(&asked.spec.request.0), Some(("a1".into(), Default::default())));
    }
}
