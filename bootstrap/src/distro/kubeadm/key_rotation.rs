//! Gives a server's API a new key for Secrets, a stage at a time.

use super::encryption::{self, PATH};
use super::update::{kubeadm, restart_pods, stored_configuration};
use super::{API_MANIFEST, CONFIG, Kubeadm, config, steps};
use crate::distro::encryption::{PROVIDER_FLAG, digest, keys_in, read};
use crate::distro::traits::{SecretKeys, Service};
use crate::distro::{Encryption, LocalNode, Setup};
use crate::host::Host;
use crate::kube::Api;
use anyhow::{Context, Result};
use async_trait::async_trait;
use nodeseed_core::model::key_rotation::{KeyRotation, KeyStage};
use nodeseed_core::model::records::Ticket;
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::yaml;
use nodeseed_protocol::random_id;
use serde_json::{Value, json};

#[async_trait(?Send)]
impl SecretKeys for Kubeadm {
    fn encryption(&self, host: &Host, _: &Setup) -> Result<(Encryption, String)> {
        Ok((encryption::of_this_server(host)?, PATH.into()))
    }

    fn can_begin_encrypting(&self) -> bool {
        true
    }

    async fn bring_key(
        &self,
        host: &Host,
        node: &LocalNode,
        _: Option<&Ticket>,
        rotation: &KeyRotation,
        stage: KeyStage,
    ) -> Result<()> {
        let api = Api::new(&self.credentials(host, node)?)?;
        let present = host.exists(PATH).then(|| read(host, PATH)).transpose()?;
        let keys = with_key(present.as_ref().map_or(vec![None], keys_in), rotation, stage);
        host.apply(&[Step::private_file(PATH, encryption::with_keys(&keys))]).await?;
        host.flush(&[PATH])?;
        // Servers that join take their flags from there. Before this stage, their tickets may lack the file.
        if stage >= KeyStage::Writes && !stored_configuration(&api).await?.to_string().contains(PROVIDER_FLAG)
        {
            let mut steps = steps::configure(node, config::init(node, true))?;
            steps.extend([
                kubeadm(&["init", "phase", "upload-config", "kubeadm", "--config", CONFIG]),
                Step::remove(CONFIG),
            ]);
            host.apply(&steps).await?;
        }
        if encryption::of_this_server(host)? == Encryption::Off {
            let mut pod = yaml::read(host.read(API_MANIFEST)?.unwrap_or_default().as_bytes())?;
            let command = pod["spec"]["containers"][0]["command"]
                .as_array_mut()
                .context("the API's pod has no command")?;
            command.push(json!(format!("--{PROVIDER_FLAG}={PATH}")));
            host.apply(&[Step::file(API_MANIFEST, 0o600, yaml::write(&pod))]).await?;
        }
        restart_pods(host, node, &api, &["kube-apiserver"], &random_id()).await
    }
}

/// Never goes back a stage.
fn with_key(present: Vec<Option<&Value>>, rotation: &KeyRotation, stage: KeyStage) -> Vec<Option<Value>> {
    let stage = stage.max(rotation.stage_of(&Vec::from_iter(present.iter().copied().map(digest))));
    let earlier =
        present.into_iter().filter(|key| rotation.retired.contains(&digest(*key))).map(|key| key.cloned());
    // A Secret names its key, and a restore may bring back any earlier one.
    let new = Some(
        json!({"name": format!("key-{}", digest(Some(&json!({"secret": rotation.key})))), "secret": rotation.key}),
    );
    match stage {
        KeyStage::Missing | KeyStage::Reads => earlier.chain([new]).collect(),
        KeyStage::Writes => [new].into_iter().chain(earlier.filter(Option::is_some)).collect(),
        KeyStage::Alone => vec![new],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_is_what_the_file_then_shows_and_none_is_undone() {
        use KeyStage::*;
        let old = json!({"name": "key1", "secret": "old"});
        for (first, seen) in
            [(Some(old), [Reads, Writes, Writes, Alone]), (None, [Reads, Alone, Alone, Alone])]
        {
            let rotation = KeyRotation {
                key: "new".into(),
                retired: [digest(first.as_ref())].into(),
                ..Default::default()
            };
            let mut file = yaml::read(encryption::with_keys(&[first]).as_bytes()).unwrap();
            let stages = [Reads, Writes, Reads, Alone].map(|stage| {
                file =
                    yaml::read(encryption::with_keys(&with_key(keys_in(&file), &rotation, stage)).as_bytes())
                        .unwrap();
                assert!(file.to_string().contains("identity"));
                rotation.stage_of(&Vec::from_iter(keys_in(&file).into_iter().map(digest)))
            });
            assert_eq!(stages, seen);
        }
    }
}
