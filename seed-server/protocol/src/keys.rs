//! Every key of a cluster derives from its root key.

use ed25519_dalek::{SigningKey, VerifyingKey};
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fmt;
use std::str::FromStr;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

pub(crate) type KeyBytes = Zeroizing<[u8; 32]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Server,
    Agent,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Agent => "agent",
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("not a nodeseed key of the right kind: it must start with {0}")]
    Kind(&'static str),
    #[error("the key is cut short or mistyped: copy it again, whole")]
    Damaged,
    #[error("not a verifying key: it must be 64 hex digits")]
    Verifying,
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

pub fn random_id() -> String {
    hex::encode(random_bytes::<16>())
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether `bearer` is the one whose hash the seed holds.
pub fn bearer_matches(bearer: &str, hash: &str) -> bool {
    sha256_hex(bearer).as_bytes().ct_eq(hash.as_bytes()).into()
}

fn derive(secret: &[u8; 32], purpose: &str) -> KeyBytes {
    let mut key = KeyBytes::default();
    Hkdf::<Sha256>::new(Some(b"nodeseed/v1"), secret)
        .expand(purpose.as_bytes(), key.as_mut())
        .expect("32 bytes is a valid HKDF length");
    key
}

const CHECKSUM_DIGITS: usize = 8;

fn encode(prefix: &str, bytes: &[u8]) -> String {
    let body = format!("{prefix}{}", hex::encode(bytes));
    format!("{body}{}", &sha256_hex(&body)[..CHECKSUM_DIGITS])
}

fn decode<const N: usize>(prefix: &str, text: &str) -> Result<Zeroizing<[u8; N]>, KeyError> {
    let mut bytes = Zeroizing::new([0; N]);
    let digits = text.get(prefix.len()..prefix.len() + 2 * N).ok_or(KeyError::Damaged)?;
    hex::decode_to_slice(digits, bytes.as_mut()).map_err(|_| KeyError::Damaged)?;
    if encode(prefix, bytes.as_ref()) == text { Ok(bytes) } else { Err(KeyError::Damaged) }
}

/// The operator's one secret.
#[derive(Clone)]
pub struct RootKey(KeyBytes);

const ROOT_PREFIX: &str = "nsk1-root-";

impl RootKey {
    pub fn generate() -> Self {
        Self::from_bytes(random_bytes())
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    pub fn expose(&self) -> String {
        encode(ROOT_PREFIX, self.0.as_ref())
    }

    fn id_bytes(&self) -> [u8; 8] {
        array(&derive(&self.0, "id")[..])
    }

    /// Names the cluster at the seed. Not secret.
    pub fn id(&self) -> String {
        hex::encode(self.id_bytes())
    }

    pub fn admin_bearer(&self) -> String {
        hex::encode(derive(&derive(&self.0, "admin"), "bearer"))
    }

    /// The Ed25519 seed of the seed server's default TLS key.
    pub fn tls_seed(&self) -> Zeroizing<[u8; 32]> {
        derive(&self.0, "seed-tls")
    }

    /// A password that never changes, such as k3s's `token`.
    pub fn password(&self, name: &str) -> String {
        hex::encode(derive(&self.0, &format!("password/{name}")))
    }

    pub fn keyring(&self, server_generation: u32, agent_generation: u32) -> Keyring {
        let secret = |role: Role, generation: u32| derive(&self.0, &format!("{}/{generation}", role.name()));
        let verifier = Verifier(signer(&secret(Role::Server, server_generation)).verifying_key());
        let key = |role, generation| RoleKey {
            role,
            root: self.id_bytes(),
            secret: secret(role, generation),
            verifier,
        };
        Keyring { server: key(Role::Server, server_generation), agent: key(Role::Agent, agent_generation) }
    }
}

impl FromStr for RootKey {
    type Err = KeyError;
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim().to_ascii_lowercase();
        if !text.starts_with(ROOT_PREFIX) {
            return Err(KeyError::Kind(ROOT_PREFIX));
        }
        decode(ROOT_PREFIX, &text).map(Self)
    }
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

fn signer(server_secret: &[u8; 32]) -> SigningKey {
    SigningKey::from_bytes(&derive(server_secret, "sign"))
}

/// What the operator and the servers hold.
#[derive(Clone, Debug)]
pub struct Keyring {
    pub server: RoleKey,
    pub agent: RoleKey,
}

impl Keyring {
    pub fn of(&self, role: Role) -> &RoleKey {
        match role {
            Role::Server => &self.server,
            Role::Agent => &self.agent,
        }
    }

    pub(crate) fn signer(&self) -> SigningKey {
        signer(&self.server.secret)
    }
}

/// The key in a node's user-data.
#[derive(Clone)]
pub struct RoleKey {
    role: Role,
    root: [u8; 8],
    secret: KeyBytes,
    verifier: Verifier,
}

fn role_prefix(role: Role) -> String {
    format!("nsk1-{}-", role.name())
}

impl RoleKey {
    pub fn role(&self) -> Role {
        self.role
    }

    pub fn root_id(&self) -> String {
        hex::encode(self.root)
    }

    pub fn verifier(&self) -> Verifier {
        self.verifier
    }

    pub fn bearer(&self) -> String {
        hex::encode(derive(&self.secret, "bearer"))
    }

    pub fn bearer_hash(&self) -> String {
        sha256_hex(self.bearer())
    }

    /// Tells which key sealed a record. Being the bearer's hash, it puts that under the record's signature.
    pub fn id(&self) -> String {
        self.bearer_hash()
    }

    pub(crate) fn signer(&self) -> Option<SigningKey> {
        (self.role == Role::Server).then(|| signer(&self.secret))
    }

    /// The X25519 secret to which backups are encrypted.
    pub fn backup_secret(&self) -> Zeroizing<[u8; 32]> {
        derive(&self.secret, "backup")
    }

    /// What a machine must send back to show that it has unwrapped a challenge. Nobody need remember it.
    pub fn challenge(&self, subject: &str) -> [u8; 32] {
        *derive(&self.secret, &format!("challenge/{subject}"))
    }

    pub(crate) fn sealing_key(&self) -> KeyBytes {
        derive(&self.secret, "seal")
    }

    pub fn expose(&self) -> String {
        let bytes = Zeroizing::new([&self.root[..], &self.secret[..], self.verifier.0.as_bytes()].concat());
        encode(&role_prefix(self.role), &bytes)
    }
}

impl FromStr for RoleKey {
    type Err = KeyError;
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim().to_ascii_lowercase();
        let role = [Role::Server, Role::Agent].into_iter().find(|&role| text.starts_with(&role_prefix(role)));
        let role = role.ok_or(KeyError::Kind("nsk1-server- or nsk1-agent-"))?;
        let bytes = decode::<72>(&role_prefix(role), &text)?;
        let verifier = VerifyingKey::from_bytes(&array(&bytes[40..])).map_err(|_| KeyError::Damaged)?;
        Ok(Self {
            role,
            root: array(&bytes[..]),
            secret: array(&bytes[8..]).into(),
            verifier: Verifier(verifier),
        })
    }
}

impl fmt::Debug for RoleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} key>", self.role.name())
    }
}

/// Stands in user-data where a role's key would. It names the cluster and checks its signatures, and is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey {
    root: [u8; 8],
    pub verifier: Verifier,
}

pub const PUBLIC_PREFIX: &str = "nsk1-public-";

impl PublicKey {
    pub fn of(key: &RoleKey) -> Self {
        Self { root: key.root, verifier: key.verifier }
    }

    pub fn root_id(&self) -> String {
        hex::encode(self.root)
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim().to_ascii_lowercase();
        if !text.starts_with(PUBLIC_PREFIX) {
            return Err(KeyError::Kind(PUBLIC_PREFIX));
        }
        let bytes = decode::<40>(PUBLIC_PREFIX, &text)?;
        let verifier = VerifyingKey::from_bytes(&array(&bytes[8..])).map_err(|_| KeyError::Damaged)?;
        Ok(Self { root: array(&bytes[..]), verifier: Verifier(verifier) })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode(PUBLIC_PREFIX, &[&self.root[..], self.verifier.0.as_bytes()].concat()))
    }
}

/// A public key, written as hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verifier(pub(crate) VerifyingKey);

impl Verifier {
    pub(crate) fn accepts(&self, message: &[u8], signature: &str) -> bool {
        let mut bytes = [0; 64];
        hex::decode_to_slice(signature, &mut bytes).is_ok()
            && self.0.verify_strict(message, &bytes.into()).is_ok()
    }
}

impl FromStr for Verifier {
    type Err = KeyError;
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| KeyError::Verifying)?;
        VerifyingKey::from_bytes(&bytes).map(Self).map_err(|_| KeyError::Verifying)
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0.as_bytes()))
    }
}
