//! The forms that a join token takes.

use anyhow::{Context, Result, bail, ensure};
use ring::rand::{SecureRandom, SystemRandom};
use sha2::{Digest, Sha256};

/// The group that makes a bootstrap token good for joining an agent.
pub const AGENT_GROUP: &str = "system:bootstrappers:k3s:default-node-token";

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub ca_hash: Option<String>,
    pub secret: Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Secret {
    /// The user name in a token is never used: the role decides it.
    Password(String),
    Bootstrap(String),
}

impl Token {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "token must not be empty");
        let Some(rest) = text.strip_prefix("K10") else {
            let secret = if is_bootstrap(text) { Secret::Bootstrap } else { Secret::Password };
            return Ok(Self { ca_hash: None, secret: secret(text.to_owned()) });
        };
        let (hash, credentials) = rest.split_once("::").unwrap_or(("", rest));
        ensure!(matches!(hash.len(), 0 | 64), "invalid token CA hash length");
        let secret = match credentials.split_once(':') {
            Some((_, password)) if !password.is_empty() => Secret::Password(password.to_owned()),
            None if is_bootstrap(credentials) => Secret::Bootstrap(credentials.to_owned()),
            _ => bail!("invalid token format"),
        };
        Ok(Self { ca_hash: Some(hash.to_owned()).filter(|hash| !hash.is_empty()), secret })
    }
}

pub fn server_password(token: &str) -> Result<String> {
    const REFUSAL: &str = "failed to normalize server token; must be in format K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>";
    match Token::parse(token).context(REFUSAL)?.secret {
        Secret::Password(password) => Ok(password),
        Secret::Bootstrap(_) => bail!(REFUSAL),
    }
}

/// Only a prefix that names the user `node` is dropped from `agent-token`.
pub fn agent_password(token: &str) -> &str {
    token
        .strip_prefix("K10")
        .and_then(|rest| rest.split_once("::node:"))
        .map_or(token, |(_, password)| password)
}

pub fn is_bootstrap(text: &str) -> bool {
    text.split_once('.').is_some_and(|(id, secret)| {
        let plain =
            id.bytes().chain(secret.bytes()).all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        plain && id.len() == 6 && secret.len() == 16
    })
}

/// The long form, which pins `ca_pem`.
pub fn pinned(ca_pem: &str, credentials: &str) -> String {
    format!("K10{}::{credentials}", sha256_hex(ca_pem))
}

pub fn sha256_hex(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

/// At most 64 digits.
pub fn random_hex(digits: usize) -> String {
    hex::encode(random_bytes::<32>())[..digits].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOTSTRAP: &str = "abc123.0123456789abcdef";

    #[test]
    fn each_form_gives_its_secret_and_pin() {
        let cases = [
            (pinned("ca\n", "server:a:b"), true, Secret::Password("a:b".into())),
            (pinned("ca\n", BOOTSTRAP), true, Secret::Bootstrap(BOOTSTRAP.into())),
            (BOOTSTRAP.into(), false, Secret::Bootstrap(BOOTSTRAP.into())),
            ("server:x".into(), false, Secret::Password("server:x".into())),
            ("ABC123.0123456789abcdef".into(), false, Secret::Password("ABC123.0123456789abcdef".into())),
        ];
        for (text, pins, secret) in cases {
            assert_eq!(
                Token::parse(&text).unwrap(),
                Token { ca_hash: pins.then(|| sha256_hex("ca\n")), secret }
            );
        }
    }

    #[test]
    fn malformed_tokens_get_the_messages_of_k3s() {
        assert_eq!(Token::parse("K10abc::server:x").unwrap_err().to_string(), "invalid token CA hash length");
        assert_eq!(Token::parse(&pinned("ca", "bare")).unwrap_err().to_string(), "invalid token format");
        assert!(
            server_password(BOOTSTRAP).unwrap_err().to_string().contains("failed to normalize server token")
        );
    }

    #[test]
    fn an_agent_token_loses_only_a_node_prefix() {
        assert_eq!(agent_password(&pinned("ca", "node:secret")), "secret");
        assert_eq!(agent_password(&pinned("ca", "server:secret")), pinned("ca", "server:secret"));
    }
}
