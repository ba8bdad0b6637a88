//! Bootstrap tokens: the short-lived credential in a ticket.

use super::api::Api;
use super::objects::{metadata, with_field};
use super::secrets;
use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nodeseed_core::rules::tickets::TOKEN_LIFETIME;
use nodeseed_core::secret::conceal;
use nodeseed_protocol::random_bytes;

/// Tokens in this group may look at Nodes and ask for a name. Their certificate requests wait for the keeper.
pub(crate) const JOINERS: &str = "system:bootstrappers:nodeseed";
/// Those of the servers' ticket are also in this one, and may take a name for a server.
pub(crate) const SERVERS: &str = "system:bootstrappers:nodeseed:servers";
const TYPE: &str = "bootstrap.kubernetes.io/token";
const DESCRIPTION: &str = "nodeseed ticket";

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

pub(crate) async fn exists(api: &Api, id: &str) -> Result<bool> {
    Ok(secrets::of(api).get(&secret_name(id)).await?.is_some())
}

/// Whether the API would take `token` as `create` made it.
pub(crate) async fn is_intact(api: &Api, token: &str, group: &str) -> Result<bool> {
    let (id, secret) = token.split_once('.').unwrap_or_default();
    let Some(found) = secrets::of(api).get(&secret_name(id)).await? else { return Ok(false) };
    let wanted =
        [("token-secret", secret), ("auth-extra-groups", group), ("usage-bootstrap-authentication", "true")];
    Ok(wanted.iter().all(|(key, value)| secrets::value(&found, key).unwrap_or_default() == value.as_bytes()))
}

/// Deletes the tokens of every ticket. The user's own stay.
pub(crate) async fn revoke(api: &Api) -> Result<()> {
    delete(api, |token| secrets::value(token, "description") == Some(DESCRIPTION.as_bytes())).await
}

/// The user's too. A restore would bring back those that were revoked.
pub(crate) async fn revoke_all(api: &Api) -> Result<()> {
    delete(api, |_| true).await
}

async fn delete(api: &Api, is_meant: impl Fn(&Secret) -> bool) -> Result<()> {
    for token in secrets::of(api).list(&with_field("type", TYPE)).await? {
        if is_meant(&token) {
            secrets::of(api).delete(&token.name_any()).await?;
        }
    }
    Ok(())
}

/// Makes a token in `group`. The controller manager deletes it once it has expired.
pub(crate) async fn create(api: &Api, group: &str) -> Result<String> {
    let (id, secret) = (random_text::<6>(), random_text::<16>());
    conceal(&secret);
    let data = [
        ("description", DESCRIPTION),
        ("token-id", &id),
        ("token-secret", &secret),
        ("expiration", &format!("{:.0}", Timestamp::now() + TOKEN_LIFETIME)),
        ("usage-bootstrap-authentication", "true"),
        ("usage-bootstrap-signing", "true"),
        ("auth-extra-groups", group),
    ];
    let object = Secret {
        metadata: metadata(&secret_name(&id)),
        type_: Some(TYPE.into()),
        string_data: Some(data.map(|(key, value)| (key.into(), value.into())).into()),
        ..Secret::default()
    };
    secrets::of(api).write(&object).await?.context("a bootstrap token with the same id exists")?;
    Ok(format!("{id}.{secret}"))
}

fn random_text<const N: usize>() -> String {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    random_bytes::<N>().iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
}
