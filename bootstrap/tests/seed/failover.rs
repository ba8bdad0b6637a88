//! The client, against doubles of replicas on loopback.

use nodeseed::seed::{Seed, SeedClient, SeedError};
use nodeseed_protocol::{RefusalKind, Request};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

const FINE: &str = r#"200 OK

{"storeId": "s", "tag": "t", "state": "open", "era": 1, "records": []}"#;
const HANGS_UP: &str = "";
const PROXY_ERROR: &str = "502 Bad Gateway\n\n<html>";
const CUT_OFF: &str = "503 No\n\n{\"kind\": \"unavailable\", \"message\": \"cut \\u001b[2Joff\"}";
const NOT_OPEN: &str = "409 No\n\n{\"kind\": \"not-open\", \"message\": \"\"}";
const BUSY: &str = "429 No\nRetry-After: 2\n\n{\"kind\": \"too-many\", \"message\": \"\"}";

struct Replica {
    url: String,
    asked: Arc<Mutex<Vec<Instant>>>,
}

impl Replica {
    /// Gives its answers in turn, and the last for ever.
    async fn answering(answers: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind(std::net::SocketAddr::from(([127, 0, 0, 1], 0))).await.unwrap();
        let replica =
            Self { url: format!("http://{}/", listener.local_addr().unwrap()), asked: Arc::default() };
        let asked = replica.asked.clone();
        tokio::spawn(async move {
            for answer in answers.iter().chain(answers.last().into_iter().cycle()) {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                socket.read_line(&mut String::new()).await.unwrap();
                asked.lock().unwrap().push(Instant::now());
                let Some((head, body)) = answer.split_once("\n\n") else { continue };
                let head = format!("HTTP/1.1 {head}\nConnection: close\nContent-Length: {}\n\n", body.len());
                socket.write_all((head.replace('\n', "\r\n") + body).as_bytes()).await.unwrap();
                let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
            }
        });
        replica
    }

    fn times_asked(&self) -> usize {
        self.asked.lock().unwrap().len()
    }
}

fn client(replicas: &[Replica]) -> SeedClient {
    let urls: Vec<_> = replicas.iter().map(|replica| replica.url.clone()).collect();
    SeedClient::new(&urls[0], &[], "id".into(), "bearer".into()).unwrap().falling_back_to(&urls[1..])
}

fn action() -> Request {
    Request::Release { claim_id: "c".into() }
}

#[tokio::test]
async fn one_call_passes_over_every_failing_replica_and_the_next_begins_at_the_good_one() {
    let mut replicas = Vec::new();
    for answers in [&[HANGS_UP, FINE][..], &[PROXY_ERROR], &[CUT_OFF], &[FINE, FINE, HANGS_UP]] {
        replicas.push(Replica::answering(answers).await);
    }
    let (client, asked) =
        (client(&replicas), || replicas.iter().map(Replica::times_asked).collect::<Vec<_>>());
    client.act(action()).await.unwrap();
    client.clone().view(None).await.unwrap();
    assert_eq!(asked(), [1, 1, 1, 2]);
    client.view(Some("t")).await.unwrap();
    assert_eq!(asked(), [2, 1, 1, 3]);
}

#[tokio::test]
async fn a_decision_is_final_and_a_refusal_is_preferred_to_silence() {
    let replicas = [Replica::answering(&[NOT_OPEN, HANGS_UP]).await, Replica::answering(&[CUT_OFF]).await];
    let client = client(&replicas);
    assert!(client.act(action()).await.unwrap_err().is(RefusalKind::NotOpen));
    assert_eq!(replicas[1].times_asked(), 0);
    let failure: SeedError = client.act(action()).await.unwrap_err();
    assert_eq!(failure.problem().cause, "the seed refused: cut [2Joff", "a seed cannot drive the terminal");
}

#[tokio::test]
async fn retry_after_holds_back_the_next_request_of_that_kind() {
    let replicas = [Replica::answering(&[BUSY, FINE]).await];
    let client = client(&replicas);
    assert!(client.view(None).await.unwrap_err().is(RefusalKind::TooMany));
    let (view, act) = tokio::join!(client.view(None), client.act(action()));
    assert!(view.is_ok() && act.is_ok());
    let asked = replicas[0].asked.lock().unwrap();
    assert!(asked[2] - asked[0] >= Duration::from_secs(2));
}
