//! Serves any directory over HTTP, as badly as a test asks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// The first so many responses for each file end halfway through the promised length.
    pub cut_first: usize,
    /// The name of a file whose last byte is wrong in its first response that is not cut.
    pub corrupt_once: Option<String>,
}

/// A request that the mirror received.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Percent-decoded, with its leading slash.
    pub path: String,
    /// The value of the `Range` header.
    pub range: Option<String>,
}

/// A running mirror. It stops listening when dropped.
pub struct Mirror {
    address: SocketAddr,
    site: Arc<Site>,
}

struct Site {
    root: PathBuf,
    faults: Faults,
    requests: Mutex<Vec<Request>>,
    responses_by_path: Mutex<HashMap<String, usize>>,
    stopped: AtomicBool,
}

impl Mirror {
    /// Listens on `address` (port 0 picks one) and serves `root` from threads of its own.
    pub fn start(address: SocketAddr, root: impl Into<PathBuf>, faults: Faults) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        let site = Arc::new(Site {
            root: root.into(),
            faults,
            requests: Mutex::default(),
            responses_by_path: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let mirror = Self { address: listener.local_addr()?, site: site.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if site.stopped.load(Ordering::SeqCst) {
                    break;
                }
                let site = site.clone();
                thread::spawn(move || site.answer(&stream));
            }
        });
        Ok(mirror)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.site.requests.lock().unwrap().clone()
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.site.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that waits in accept.
        let _ = TcpStream::connect(self.address);
    }
}

impl Site {
    fn answer(&self, stream: &TcpStream) -> io::Result<()> {
        let (method, request) = read_request(stream)?;
        self.requests.lock().unwrap().push(request.clone());
        let file = self.root.join(request.path.trim_start_matches('/'));
        let parent = request.path.rsplit('/').nth(1);

        if parent == Some("tag") {
            write_head(stream, "200 OK", "", 0)
        } else if request.path.split('/').any(|part| part == "..") || !file.is_file() {
            write_head(stream, "404 Not Found", "", 0)
        } else if parent == Some("channels") {
            let version = fs::read_to_string(file)?.trim().replace('+', "%2B");
            write_head(stream, "302 Found", &format!("Location: /tag/{version}\r\n"), 0)
        } else {
            self.send_file(stream, File::open(file)?, &request, method != "HEAD")
        }
    }

    fn send_file(
        &self,
        mut stream: &TcpStream,
        mut file: File,
        request: &Request,
        body: bool,
    ) -> io::Result<()> {
        let size = file.metadata()?.len();
        let wanted = request.range.as_deref().and_then(|header| parse_range(header, size));
        match &wanted {
            None => write_head(stream, "200 OK", "Accept-Ranges: bytes\r\n", size)?,
            Some(range) if range.is_empty() => {
                let header = format!("Content-Range: bytes */{size}\r\n");
                return write_head(stream, "416 Range Not Satisfiable", &header, 0);
            }
            Some(Range { start, end }) => {
                let header = format!("Content-Range: bytes {start}-{}/{size}\r\n", end - 1);
                write_head(stream, "206 Partial Content", &header, end - start)?;
            }
        }
        let range = wanted.unwrap_or(0..size);
        if !body || range.is_empty() {
            return Ok(());
        }

        let earlier = self.count_response(&request.path);
        let length = range.end - range.start;
        let name = request.path.rsplit('/').next();
        file.seek(SeekFrom::Start(range.start))?;
        if earlier < self.faults.cut_first {
            io::copy(&mut file.take(length / 2), &mut stream)?;
        } else if earlier == self.faults.cut_first && self.faults.corrupt_once.as_deref() == name {
            io::copy(&mut (&file).take(length - 1), &mut stream)?;
            let mut last = [0];
            file.read_exact(&mut last)?;
            stream.write_all(&[!last[0]])?;
        } else {
            io::copy(&mut file.take(length), &mut stream)?;
        }
        Ok(())
    }

    /// Returns how many responses for `path` came before this one.
    fn count_response(&self, path: &str) -> usize {
        let mut counts = self.responses_by_path.lock().unwrap();
        let count = counts.entry(path.to_owned()).or_default();
        *count += 1;
        *count - 1
    }
}

fn read_request(stream: &TcpStream) -> io::Result<(String, Request)> {
    let mut lines = BufReader::new(stream).lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut words = first.split([' ', '?']);
    let method = words.next().unwrap_or_default().to_owned();
    let path = percent_decode_str(words.next().unwrap_or_default()).decode_utf8_lossy().into_owned();
    let mut range = None;
    for line in lines {
        match line?.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("range") => {
                range = Some(value.trim().to_owned())
            }
            Some(_) => {}
            None => break,
        }
    }
    Ok((method, Request { path, range }))
}

/// `None` for a header that a server may ignore; an empty range for one that it cannot satisfy.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => size.saturating_sub(suffix.parse().ok()?)..size,
        (start, "") => start.parse().ok()?..size,
        (start, last) => start.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    })
}

fn write_head(mut stream: &TcpStream, status: &str, headers: &str, length: u64) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes())
}
