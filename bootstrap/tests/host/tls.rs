use crate::machine::assert_has;
use crate::web::{Web, response};
use nodeseed::net::{Trust, client, completes_tls, explain, spki_sha256};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

struct Identity {
    certificate: rcgen::Certificate,
    key: KeyPair,
}

impl Identity {
    fn valid_from(year: i32) -> Self {
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.not_before = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.self_signed(&key).unwrap(), key }
    }

    fn pin(&self) -> String {
        format!("sha256:{}", hex::encode(Sha256::digest(self.key.subject_public_key_info())))
    }

    /// Shows this certificate and signs with `key`. Returns its URL.
    async fn serve(&self, key: &KeyPair, only_client: Option<&Identity>) -> String {
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let signer = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        let shown = CertifiedKey::new(vec![self.certificate.der().clone()], signer.unwrap());
        let clients = only_client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(client.certificate.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if let Ok(mut stream) = acceptor.accept(stream).await {
                    let _ = stream.read(&mut [0; 4096]).await;
                    let _ = stream.write_all(&response("200 OK", b"")).await;
                    let _ = stream.shutdown().await;
                }
            }
        });
        url
    }
}

async fn get(url: &str, trust: Trust, identity: Option<&str>) -> Result<u16, String> {
    let response = client(&trust, identity).unwrap().get(url).send().await;
    response.map(|it| it.status().as_u16()).map_err(|error| explain("the seed", url, &error).cause)
}

#[tokio::test]
async fn a_pin_needs_the_key_but_not_the_clock() {
    let (seed, other) = (Identity::valid_from(3000), Identity::valid_from(2000));
    let url = seed.serve(&seed.key, None).await;
    assert_eq!(format!("sha256:{}", spki_sha256(&seed.certificate.pem()).unwrap()), seed.pin());
    assert_eq!(get(&url, Trust::Pins(vec![other.pin(), seed.pin()]), None).await, Ok(200));
    let mismatch = get(&url, Trust::Pins(vec![other.pin()]), None).await.unwrap_err();
    assert_has(&mismatch, &format!("its key is {}, but the pin is {}", seed.pin(), other.pin()));
    get(&url, Trust::Pins(vec![]), None).await.unwrap_err();
    assert_has(
        &get(&url, Trust::Authority(seed.certificate.pem()), None).await.unwrap_err(),
        "not yet valid",
    );

    let without_the_key = seed.serve(&other.key, None).await;
    assert_has(
        &get(&without_the_key, Trust::Pins(vec![seed.pin()]), None).await.unwrap_err(),
        "BadSignature",
    );
}

#[tokio::test]
async fn an_authority_and_a_client_certificate_are_used() {
    let (server, user) = (Identity::valid_from(2000), Identity::valid_from(2000));
    let (url, trust) =
        (server.serve(&server.key, Some(&user)).await, Trust::Authority(server.certificate.pem()));
    let identity = user.certificate.pem() + &user.key.serialize_pem();
    assert_eq!(get(&url, trust.clone(), Some(&identity)).await, Ok(200));
    get(&url, trust, None).await.unwrap_err();
    assert_has(&get(&url, Trust::System, None).await.unwrap_err(), "not signed by an authority");
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_a_refusal_is_named() {
    let web = Web::start(|_, _| response("302 Found\r\nLocation: /elsewhere", b"")).await;
    assert_eq!(get(&web.url, Trust::System, None).await, Ok(302));
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("https://{}", closed.local_addr().unwrap());
    let refused = format!("cannot reach the seed at {url}: the connection was refused");
    assert_eq!(get(&url, Trust::System, None).await, Err(refused));
}

#[tokio::test]
async fn only_a_finished_handshake_counts_as_a_server() {
    let (server, user) = (Identity::valid_from(3000), Identity::valid_from(2000));
    assert!(completes_tls(&server.serve(&server.key, Some(&user)).await.parse().unwrap()).await);
    let only_accepts = TcpListener::bind("127.0.0.1:0").await.unwrap();
    tokio::time::pause();
    assert!(!completes_tls(&only_accepts.local_addr().unwrap().to_string().parse().unwrap()).await);
}

#[tokio::test]
async fn a_registry_may_have_a_certificate_that_is_its_own_authority() {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let registry = Identity { certificate: params.self_signed(&key).unwrap(), key };
    let url = registry.serve(&registry.key, None).await;
    let trust =
        |authority: &Identity| Trust::Registry { more: Some(authority.certificate.pem()), verifies: true };
    assert_eq!(get(&url, trust(&registry), None).await, Ok(200));
    get(&url, trust(&Identity::valid_from(2000)), None).await.unwrap_err();
    get(&url.replace("localhost", "127.0.0.1"), trust(&registry), None).await.unwrap_err();
}
