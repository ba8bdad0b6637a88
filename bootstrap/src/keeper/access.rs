//! The identities in the kubeconfigs that nodeseed hands out: their certificates, and their rights.

use super::rights::{self, only, rule, subject};
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::kube::authority::Authority;
use crate::kube::{Api, Credentials, SYSTEM};
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use nodeseed_core::model::access::{AccessRole, Holders, user_name};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::model::records::{self, OpenedRecords};
use nodeseed_core::model::summary;
use nodeseed_core::secret::conceal;
use rcgen::{KeyPair, SubjectPublicKeyInfo};
use serde_json::Value;

const OPERATORS_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
/// Until then it is handed out again, so that fetching it changes no file.
const OPERATORS_RENEWAL: SignedDuration = SignedDuration::from_hours(7 * 24);
const ROLES: [(AccessRole, &str); 3] =
    [(AccessRole::View, "view"), (AccessRole::Edit, "edit"), (AccessRole::Admin, "cluster-admin")];
const VIEWERS: &str = "nodeseed:summary";

/// Gives these holders their rights, and takes everyone else's.
pub(crate) async fn bind(api: &Api, holders: &Holders) -> Result<()> {
    let users = |wanted: Option<AccessRole>| {
        let fitting = holders.users().filter(|(_, role)| wanted.is_none_or(|wanted| wanted == *role));
        Vec::from_iter(fitting.map(|(user, _)| subject("User", &user)))
    };
    let secret = only(rule("", "secrets", &["get"]), &[summary::SECRET]);
    rights::allow_to(api, Some(SYSTEM), VIEWERS, users(None), &[secret]).await?;
    rights::allow_to(api, None, VIEWERS, users(None), &[rule("", "nodes", &["get", "list", "watch"])])
        .await?;
    for (role, of_kubernetes) in ROLES {
        rights::bind(api, &format!("nodeseed:access:{}", role.name()), of_kubernetes, users(Some(role)))
            .await?;
    }
    Ok(())
}

fn authority(host: &Host, node: &LocalNode) -> Result<Authority> {
    Authority::read(host, &distro::of(&node.spec).client_authority(node))
}

/// Forgets the holders whose time is over, and signs for the new ones.
pub(super) fn sign_for_holders(host: &Host, node: &LocalNode, state: &mut ClusterState) -> Result<()> {
    state.orders.holders.granted.retain(|_, holder| holder.expires > Timestamp::now());
    let mut earlier = std::mem::take(&mut state.certificates);
    for (name, holder) in &state.orders.holders.granted {
        let user = user_name(name, &holder.id);
        let sign = || {
            let key = SubjectPublicKeyInfo::from_der(&BASE64_STANDARD.decode(&holder.public_key)?)?;
            authority(host, node)?.sign(&user, &key, holder.expires)
        };
        let certificate = earlier.remove(&user).map_or_else(sign, Ok)?;
        state.certificates.insert(user, certificate);
    }
    Ok(())
}

/// `held` has the last one.
pub(super) fn operators_kubeconfig(
    host: &Host,
    node: &LocalNode,
    holders: &Holders,
    held: &OpenedRecords,
) -> Result<Value> {
    let (own, user, now) =
        (distro::of(&node.spec).credentials(host, node)?, holders.operators_user(), Timestamp::now());
    let is_young = |earlier: &Credentials| {
        let is_due =
            |end: Timestamp| (now + OPERATORS_LIFETIME).duration_since(end).abs() > OPERATORS_RENEWAL;
        earlier.authority == own.authority
            && earlier.holder().is_ok_and(|(its, end)| its == user && !is_due(end))
    };
    let earlier =
        held.keys.as_ref().and_then(|keys| records::kubeconfig(&held.records, &keys.server).ok()?);
    let credentials = match earlier.and_then(|it| Credentials::of(&it, |_| Ok(None)).ok()).filter(is_young) {
        Some(earlier) => earlier,
        None => {
            let pair = KeyPair::generate()?;
            let (certificate, key) =
                (authority(host, node)?.sign(&user, &pair, now + OPERATORS_LIFETIME)?, pair.serialize_pem());
            conceal(&key);
            Credentials { certificate, key, ..own }
        }
    };
    let endpoint = node.spec.endpoint.clone().unwrap_or_else(|| node.api_at(node.address()));
    Ok(credentials.aimed_at(&endpoint).kubeconfig(&node.spec.name))
}
