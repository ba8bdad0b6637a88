//! A blocking HTTPS client that pins the seed's key. It can send now and read later, or hang up.

use nodeseed_protocol::{Refusal, RefusalKind};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned};
use serde::de::DeserializeOwned;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// Shorter than the longest long-poll, so a waiter that is not woken fails its test.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub struct Call(pub StreamOwned<ClientConnection, TcpStream>);

pub struct Reply {
    pub status: u16,
    pub body: String,
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

impl Call {
    pub fn start(address: SocketAddr, spki: &[u8], bytes: &str) -> Self {
        #[allow(deprecated, reason = "ring is the workspace's one provider")]
        let builder = ClientConfig::builder();
        let pin = Pin(spki.to_vec(), builder.crypto_provider().signature_verification_algorithms);
        let config =
            builder.dangerous().with_custom_certificate_verifier(Arc::new(pin)).with_no_client_auth();
        let tls = ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
        let mut stream = StreamOwned::new(tls, connect(address));
        stream.write_all(bytes.as_bytes()).and_then(|()| stream.flush()).unwrap();
        Self(stream)
    }

    pub fn reply(mut self) -> Reply {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), body: body.into() }
    }
}

impl Reply {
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
struct Pin(Vec<u8>, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        assert_eq!(ParsedCertificate::try_from(certificate)?.subject_public_key_info().as_ref(), self.0);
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
