//! `access`: who holds a kubeconfig of the cluster.

use super::admin::Admin;
use super::remote::Remote;
use crate::keeper::access;
use crate::kube::{Credentials, status_of};
use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use nodeseed_core::model::access::{AccessRole, Holder, OPERATOR, user_name};
use nodeseed_core::model::cluster_state::ClusterState;
use nodeseed_core::problem::BadInput;
use nodeseed_protocol::random_id;
use rcgen::{KeyPair, PublicKeyData};
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::Value;
use std::time::Duration;
use tokio::time::sleep;

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// They are all in the servers' records.
const MOST_HOLDERS: usize = 200;
const REFRESH: Duration = Duration::from_millis(200);

#[derive(Serialize)]
pub(crate) struct Listed {
    pub name: String,
    pub role: AccessRole,
    pub expires: Timestamp,
    pub user: String,
}

/// A certificate's common name holds 64 characters.
pub(crate) fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "@._-+".contains(c));
    let is_name = is_plain && (1..=46).contains(&text.len());
    is_name.then(|| text.to_lowercase()).ok_or("use up to 46 letters, digits and @._-+")
}

async fn admin(remote: &Remote) -> Result<Admin> {
    let admin = remote.admin().await?;
    admin.check_api().await?;
    let too_old =
        "the cluster's keeper is too old for this, and hands out a server's own key; upgrade a server first";
    ensure!(!admin.state().await?.roster.is_inherited, BadInput(too_old.into()));
    Ok(admin)
}

fn new_id() -> String {
    random_id()[..8].into()
}

/// Returns the kubeconfig, and its end.
pub(crate) async fn grant(
    remote: &Remote,
    name: &str,
    role: AccessRole,
    ttl: Duration,
) -> Result<(Value, Timestamp)> {
    ensure!(name != OPERATOR, BadInput("that name is the operator's own; choose another".into()));
    ensure!(!ttl.is_zero() && ttl <= LONGEST, BadInput("--ttl: write a time from 1s to 365d".into()));
    let (admin, key) = (admin(remote).await?, KeyPair::generate()?);
    let expires = Timestamp::from_second(Timestamp::now().as_second())? + ttl;
    let holder = Holder {
        id: new_id(),
        role,
        expires,
        public_key: BASE64_STANDARD.encode(key.subject_public_key_info()),
    };
    let add = |state: &mut ClusterState| {
        let granted = &mut state.orders.holders.granted;
        granted.retain(|_, other| other.expires > Timestamp::now());
        let is_free = granted.get(name).is_none_or(|other| *other == holder);
        ensure!(
            is_free,
            BadInput(format!("{name} holds one already\nfix: revoke that first, or choose another name"))
        );
        ensure!(
            granted.len() < MOST_HOLDERS,
            BadInput(format!("there are {MOST_HOLDERS} holders\nfix: use `oidc` for more"))
        );
        granted.insert(name.into(), holder.clone());
        state.stale = true;
        Ok(())
    };
    admin.change_state(add).await?;
    loop {
        let mut state = admin.state().await?;
        if let Some(certificate) = state.certificates.remove(&user_name(name, &holder.id)) {
            let credentials =
                Credentials { certificate, key: key.serialize_pem(), ..admin.credentials.clone() };
            return Ok((credentials.kubeconfig(&remote.dir.spec.name), expires));
        }
        let is_wanted = state.orders.holders.granted.get(name) == Some(&holder);
        ensure!(is_wanted, "it has been revoked meanwhile, or has ended by the servers' clock");
        sleep(REFRESH).await;
    }
}

pub(crate) async fn list(remote: &Remote) -> Result<Vec<Listed>> {
    let admin = admin(remote).await?;
    let (user, expires) = admin.credentials.holder()?;
    let granted = admin.state().await?.orders.holders.granted.into_iter();
    let granted = granted.filter(|(_, holder)| holder.expires > Timestamp::now());
    let listed = granted.map(|(name, it)| Listed {
        user: user_name(&name, &it.id),
        name,
        role: it.role,
        expires: it.expires,
    });
    Ok([Listed { name: OPERATOR.into(), role: AccessRole::Admin, expires, user }]
        .into_iter()
        .chain(listed)
        .collect())
}

pub(crate) async fn revoke(remote: &Remote, name: &str) -> Result<()> {
    let (admin, id) = (admin(remote).await?, new_id());
    let take = |state: &mut ClusterState| {
        let holders = &mut state.orders.holders;
        if name == OPERATOR {
            holders.operator = Some(id.clone());
        } else {
            let unknown =
                || BadInput(format!("{name} holds no kubeconfig; `nodeseed access DIR list` shows who does"));
            holders.granted.remove(name).ok_or_else(unknown)?;
        }
        state.stale = true;
        Ok(holders.clone())
    };
    let holders = admin.change_state(take).await?;
    if name != OPERATOR {
        // The keeper does this too, if there is one just now.
        return admin.insist(async |api| access::bind(api, &holders).await).await;
    }
    while admin.check_api().await.err().and_then(|error| status_of(&error)) != Some(StatusCode::FORBIDDEN) {
        sleep(REFRESH).await;
    }
    // So that the next command finds the new one.
    while remote.admin().await.is_ok_and(|next| next.credentials == admin.credentials) {
        sleep(REFRESH).await;
    }
    Ok(())
}
