//! A blocking HTTPS client that pins the seed's key. It can send now and read later, or hang up.

use nodeseed_protocol::{Refusal, RefusalKind, sha256_hex};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned};
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// Shorter than the longest long-poll, so a waiter that is not woken fails its test.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub struct Call(pub StreamOwned<ClientConnection, TcpStream>);

pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// For tests that hold thousands of connections.
pub fn raise_file_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard)).unwrap();
}

impl Call {
    /// `pin` is the hex SHA-256 of the seed's public key.
    pub fn start(address: SocketAddr, pin: &str, bytes: &str) -> io::Result<Self> {
        #[allow(deprecated, reason = "ring is the workspace's one provider")]
        let builder = ClientConfig::builder();
        let pin = Pin(pin.into(), builder.crypto_provider().signature_verification_algorithms);
        let config =
            builder.dangerous().with_custom_certificate_verifier(Arc::new(pin)).with_no_client_auth();
        let tls = ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
        let mut call = Self(StreamOwned::new(tls, connect(address)?));
        call.send(bytes).map(|()| call)
    }

    pub fn send(&mut self, bytes: &str) -> io::Result<()> {
        self.0.write_all(bytes.as_bytes()).and_then(|()| self.0.flush())
    }

    pub fn next_reply(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.0)
    }

    #[track_caller]
    pub fn reply(mut self) -> Reply {
        self.next_reply().unwrap()
    }
}

fn line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    line.strip_suffix("\r\n").map(str::to_lowercase).ok_or(ErrorKind::UnexpectedEof.into())
}

impl Reply {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut head = String::new();
        while !head.ends_with("\n\n") {
            head += &(line(stream)? + "\n");
        }
        let mut reply = Self { status: head[9..12].parse().unwrap(), head, body: String::new() };
        let whole = reply.header("content-length").map(|length| length.parse().unwrap());
        loop {
            let length = whole
                .map_or_else(|| line(stream).map(|size| usize::from_str_radix(&size, 16).unwrap()), Ok)?;
            let mut piece = vec![0; length];
            stream.read_exact(&mut piece)?;
            reply.body += str::from_utf8(&piece).unwrap();
            if whole.is_some() || (line(stream)?.is_empty() && length == 0) {
                return Ok(reply);
            }
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn ok<T: DeserializeOwned>(&self) -> T {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refusal(&self) -> (u16, RefusalKind) {
        assert_ne!(self.status, 200, "{}", self.body);
        (self.status, serde_json::from_str::<Refusal>(&self.body).unwrap().kind)
    }
}

#[derive(Debug)]
struct Pin(String, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        assert_eq!(sha256_hex(ParsedCertificate::try_from(certificate)?.subject_public_key_info()), self.0);
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
