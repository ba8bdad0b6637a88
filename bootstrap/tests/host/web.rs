//! A web server on loopback that answers as a test tells it to.

use std::sync::{Arc, Mutex};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// A path; a whole URL when the server is taken for a proxy.
    pub target: String,
    pub from: Option<usize>,
    pub authorization: Option<String>,
}

impl Web {
    /// `answer` also gets the number of earlier requests for that target. It returns the raw response.
    pub async fn start(answer: impl Fn(&Request, usize) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let web =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = web.requests.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut lines = BufReader::new(&mut stream).lines();
                let first = lines.next_line().await.unwrap().unwrap();
                let mut request = Request {
                    target: first.split(' ').nth(1).unwrap().into(),
                    from: None,
                    authorization: None,
                };
                while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
                    let from = line
                        .strip_prefix("range: bytes=")
                        .map(|it| it.trim_end_matches('-').parse().unwrap());
                    request.from = request.from.or(from);
                    request.authorization =
                        request.authorization.or(line.strip_prefix("authorization: ").map(Into::into));
                }
                let earlier =
                    requests.lock().unwrap().iter().filter(|it| it.target == request.target).count();
                requests.lock().unwrap().push(request.clone());
                let _ = stream.write_all(&answer(&request, earlier)).await;
            }
        });
        web
    }

    /// Where each request for that file asked to begin.
    pub fn offsets(&self, name: &str) -> Vec<Option<usize>> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|it| it.target.ends_with(name)).map(|it| it.from).collect()
    }
}

pub fn response(status: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}

/// The part of `file` from `from`, broken off after `most` bytes.
pub fn serve(file: &[u8], from: Option<usize>, most: usize) -> Vec<u8> {
    let (length, rest) = (file.len(), file.get(from.unwrap_or(0)..).unwrap_or_default());
    let mut whole = match from {
        None => response("200 OK", rest),
        Some(_) if rest.is_empty() => response("416 Range Not Satisfiable", rest),
        Some(from) => {
            response(&format!("206 Partial\r\nContent-Range: bytes {from}-{}/{length}", length - 1), rest)
        }
    };
    whole.truncate(whole.len() - rest.len().saturating_sub(most));
    whole
}
