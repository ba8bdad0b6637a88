//! The one TLS port of a server.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, SignatureScheme};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::Server;
use super::auth::{Peer, User};

pub fn start(server: &Arc<Server>) -> Result<()> {
    let provider = CryptoProvider::get_default().context("no TLS provider")?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(server.pki.ca("client-ca")?.as_bytes())?)?;
    let verifier = Arc::new(Deferred(
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?,
    ));
    let serving = server.pki.issue("server-ca", "k3s", Some("k3s"), &server.settings.sans)?;
    let chain = CertificateDer::pem_slice_iter(serving.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let tls = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.clone())
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(serving.key.as_bytes())?)?;
    let acceptor = TlsAcceptor::from(Arc::new(tls));

    let port = server.settings.port;
    let listener = match server.settings.bind {
        Some(address) => listen(address, port),
        None => {
            listen(Ipv6Addr::UNSPECIFIED.into(), port).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), port))
        }
    };
    let listener = listener.with_context(|| format!("listen tcp :{port}"))?;
    let server = server.clone();
    tokio::spawn(async move {
        loop {
            if let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(server.clone(), acceptor.clone(), verifier.clone(), stream));
            }
        }
    });
    Ok(())
}

fn listen(address: IpAddr, port: u16) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.set_nodelay(true)?;
    socket.bind(SocketAddr::new(address, port))?;
    socket.listen(1024)
}

async fn serve(
    server: Arc<Server>,
    acceptor: TlsAcceptor,
    verifier: Arc<Deferred>,
    stream: TcpStream,
) -> Result<()> {
    let is_local = stream.peer_addr()?.ip().to_canonical().is_loopback();
    let stream = acceptor.accept(stream).await?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let peer = Peer { is_local, sent_certificate: !chain.is_empty(), user: verifier.user(chain) };
    let service = service_fn(|request| async { Ok::<_, Infallible>(server.answer(request, &peer).await) });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

/// Lets any client certificate through the handshake and judges it afterwards, since k3s answers
/// a foreign one with 401 rather than with a TLS alert.
#[derive(Debug)]
struct Deferred(Arc<dyn ClientCertVerifier>);

impl Deferred {
    fn user(&self, chain: &[CertificateDer]) -> Option<User> {
        let (leaf, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().next()?.as_str().ok()?.to_owned();
        let groups = subject.iter_organization().filter_map(|group| Some(group.as_str().ok()?.to_owned()));
        Some(User { name, groups: groups.collect() })
    }
}

impl ClientCertVerifier for Deferred {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
