//! Has k3s replace its key for Secrets. The first server at each stage runs k3s's command, which stores the keys in
//! the datastore, and the others take them from there when they start. k3s's `rotate-keys` would do it all at once,
//! and leave those others unable to read any Secret until then.

use super::{K3s, data, layout, update};
use crate::distro::traits::SecretKeys;
use crate::distro::{Encryption, LocalNode, Setup, key_digests};
use crate::host::Host;
use crate::net::poll;
use anyhow::{Result, ensure};
use async_trait::async_trait;
use nodeseed_core::model::key_rotation::{KeyRotation, KeyStage};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::{Command, Step};
use std::time::Duration;

/// k3s stores about five Secrets a second.
const PATIENCE: Duration = Duration::from_secs(25 * 60);

#[async_trait(?Send)]
impl SecretKeys for K3s {
    fn encryption(&self, host: &Host, setup: &Setup) -> Result<(Encryption, String)> {
        let path = layout::in_data_dir(setup, data::ENCRYPTION_KEYS);
        // The keys are k3s's own also where the user wrote `secrets-encryption`.
        let whose = if host.exists(&path) {
            Encryption::Default
        } else {
            data::encryption_of_this_server(host, setup)
        };
        Ok((whose, path))
    }

    fn can_begin_encrypting(&self) -> bool {
        false
    }

    async fn bring_key(
        &self,
        host: &Host,
        node: &LocalNode,
        ticket: Option<&Ticket>,
        rotation: &KeyRotation,
        stage: KeyStage,
    ) -> Result<()> {
        let has_reached =
            || anyhow::Ok(rotation.stage_of(&key_digests(host, node)?.unwrap_or_default()) >= stage);
        update::restart(host, node, ticket).await?;
        if has_reached()? {
            return Ok(());
        }
        let verb = match stage {
            KeyStage::Missing | KeyStage::Reads => "prepare",
            KeyStage::Writes => "rotate",
            KeyStage::Alone => "reencrypt",
        };
        let (data_dir, server) = (layout::data_dir(node), format!("https://{}", node.api_at(node.address())));
        let command =
            Command::new("k3s", &["secrets-encrypt", verb, "--data-dir", &data_dir, "--server", &server]);
        // It is refused until k3s has noted, a moment after its start, which keys it runs with.
        let steps = [Step::Run(command)];
        poll("k3s to take the command", Duration::from_secs(60), async || {
            if has_reached()? { Ok(()) } else { host.apply(&steps).await.map(drop) }
        })
        .await?;
        poll("k3s to change its keys", PATIENCE, async || {
            ensure!(has_reached()?, "it still has the earlier ones");
            Ok(())
        })
        .await?;
        update::restart(host, node, ticket).await
    }
}
