//! Orders a new key for Secrets, and follows the servers' turns.

use super::commentary::Commentary;
use super::print;
use super::rollout::REFRESH;
use crate::distro;
use crate::operator::remote::Remote;
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::model::key_rotation::{KeyStage, NO_KEY};
use nodeseed_core::model::reports::Job;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::{key_rotation, rollout};
use nodeseed_protocol::random_bytes;

pub(super) async fn run(remote: &Remote) -> Result<()> {
    let (admin, commentary) = (remote.admin().await?, Commentary::new());
    admin.check_api().await?;
    let ((_, nodes), key) = (admin.state_and_nodes().await?, BASE64_STANDARD.encode(random_bytes::<32>()));
    let order = |state: &mut ClusterState| {
        check(state)?;
        rollout::resume(&mut state.roster, &nodes);
        key_rotation::begin(state, key.clone()).map_err(|server| {
            let cause = format!("{server} cannot take a new key: it is adopted, has an older nodeseed, has yet to settle, or has keys of your own");
            Problem::new(cause, "upgrade, replace or wait for it; keys of your own are yours to rotate").into()
        })
    };
    admin.change_state(order).await?;
    loop {
        let state = admin.state().await?;
        let rotation =
            state.orders.key_rotation.as_ref().context("the order has been lost; run this again")?;
        if rotation.is_done() && !state.stale && state.roster.budget.is_none() {
            return print("every Secret is encrypted with the new key, and no server has an earlier one\n");
        }
        for (name, entry) in state.roster.servers() {
            if let Some(failure) = &entry.failure {
                bail!(Problem::new(
                    format!("{name} failed: {failure}"),
                    "fix the cause, then run this again"
                ));
            }
            let deed = match entry.turn.as_ref().and_then(|turn| turn.job) {
                Some(Job::Keys(_, KeyStage::Reads)) => "restarting its API, to read with the new key",
                Some(Job::Keys(_, KeyStage::Writes)) => "restarting its API, to write with the new key",
                Some(Job::Keys(..)) => "restarting its API, to forget the earlier key",
                _ => continue,
            };
            commentary.say(name, format!("{name}: {deed}"))?;
        }
        if rotation.awaits_rewrite() {
            commentary.say("secrets", "storing every Secret again".into())?;
        }
        tokio::time::sleep(REFRESH).await;
    }
}

fn check(state: &ClusterState) -> Result<()> {
    rollout::refuse_if_halted(state)?;
    let distro = distro::of(&parse_spec(&state.spec)?);
    let mut keys = state.roster.servers().filter_map(|(_, entry)| entry.report.as_ref()?.keys.as_ref());
    ensure!(
        distro.can_begin_encrypting() || keys.all(|keys| *keys != [NO_KEY]),
        Problem::new(
            format!(
                "this cluster's Secrets are not encrypted, and {} cannot begin that later",
                distro.name()
            ),
            "only a cluster that was founded with encryption has it"
        )
    );
    Ok(())
}
