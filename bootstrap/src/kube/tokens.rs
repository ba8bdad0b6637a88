//! Bootstrap tokens: the short-lived credential in a ticket.

use super::{Api, nodes};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use nodeseed_core::rules::tickets::TOKEN_LIFETIME;
use nodeseed_core::secret::conceal;
use nodeseed_protocol::random_bytes;
use serde_json::json;

pub const SYSTEM_SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
/// Tokens in this group may look at Nodes and ask for a name. Their certificate requests wait for the keeper.
pub const GUESTS: &str = "system:bootstrappers:nodeseed";
const DESCRIPTION: &str = "nodeseed ticket";

/// Deletes the tokens of every ticket. The user's own stay.
pub async fn revoke(api: &Api) -> Result<()> {
    let tokens = api.list(SYSTEM_SECRETS, &[("fieldSelector", "type=bootstrap.kubernetes.io/token")]).await?;
    let ours = BASE64_STANDARD.encode(DESCRIPTION);
    for token in nodes::items(&tokens).iter().filter(|token| token["data"]["description"] == ours) {
        api.delete(&format!("{SYSTEM_SECRETS}/{}", nodes::name(token))).await?;
    }
    Ok(())
}

/// Makes a token in `group`. The controller manager deletes it once it has expired.
pub async fn create(api: &Api, group: &str) -> Result<String> {
    let (id, secret) = (random_text::<6>(), random_text::<16>());
    conceal(&secret);
    let object = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("bootstrap-token-{id}")},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "description": DESCRIPTION,
            "token-id": id,
            "token-secret": secret,
            "expiration": format!("{:.0}", Timestamp::now() + TOKEN_LIFETIME),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": group,
        },
    });
    api.write(SYSTEM_SECRETS, &object).await?.context("a bootstrap token with the same id exists")?;
    Ok(format!("{id}.{secret}"))
}

fn random_text<const N: usize>() -> String {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    random_bytes::<N>().iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
}
