//! Shows the cluster to those who have a kubeconfig and no root key.

use super::context::KeeperContext;
use crate::distro::encrypts_secrets;
use crate::kube::Api;
use crate::kube::secrets::Slot;
use anyhow::{Result, ensure};
use nodeseed_core::model::orders::Trial;
use nodeseed_core::model::summary::{SECRET, Summary, key_digest};
use nodeseed_core::spec::masking::masked;
use serde_json::Value;

/// What a Secret holds, less the rest of the summary.
const LARGEST_SPECS: usize = 800 << 10;

/// All that follows from the records.
pub(super) fn of(context: &KeeperContext) -> Result<Summary> {
    let (opened, key) = (&context.opened, &context.opened.keyring()?.server);
    let trial = opened.orders.trial.as_ref().zip(opened.trial_spec.as_ref());
    let mut trial = trial
        .map(|(trial, spec)| Trial { serials: trial.serials.clone(), spec: masked(spec, &key.root_id()) });
    let mut spec = masked(&opened.spec, &key.root_id());
    if spec.to_string().len() + trial.as_ref().map_or(0, |trial| trial.spec.to_string().len()) > LARGEST_SPECS
    {
        (spec, trial) = (Value::Null, None);
    }
    Ok(Summary {
        name: opened.spec.name.clone(),
        key_digest: key_digest(&key.root_id()),
        verifier: key.verifier().to_string(),
        cluster: opened.cluster().map(String::from),
        era: opened.edition.era,
        secrets_encrypted: encrypts_secrets(opened),
        spec,
        trial,
        serials: opened.orders.serials.clone(),
        servers_differ: opened.orders.servers_differ,
        keeper: context.node.id.clone(),
        ..Summary::default()
    })
}

/// Adds what the keeper's own status says.
pub(super) async fn publish(api: &Api, context: &KeeperContext, summary: &mut Summary) -> Result<()> {
    (summary.addons, summary.backups) = (context.reporter.addons(), context.reporter.backups());
    let slot = Slot::get(api, SECRET).await?;
    if slot.read_clear::<Summary>().ok().flatten().as_ref() != Some(summary) {
        ensure!(slot.with_clear(summary).write(api).await?, "another keeper is at work");
    }
    Ok(())
}
