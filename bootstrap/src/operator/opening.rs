//! `open`: the only way to allow founding, and only ever on one store.

use crate::config::Spec;
use crate::problem::Problem;
use crate::records;
use crate::seed::Seed;
use anyhow::Result;
use nodeseed_protocol::{Edition, Keyring, Request, State};
use serde::{Deserialize, Serialize};

pub const OPENED_FORMAT: u32 = 1;

/// What the cluster directory remembers of its `open`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    pub format: u32,
    pub store_id: String,
    pub era: u64,
}

/// Opens the seed's store, unless a cluster is established there. Returns the state found.
/// `remember` must be durable when it returns: it runs before the seed is told anything.
pub async fn open(
    seed: &impl Seed,
    keys: &Keyring,
    spec: &Spec,
    earlier: Option<&Opened>,
    replace: bool,
    remember: impl FnOnce(&Opened) -> Result<()>,
) -> Result<State> {
    let view = seed.view(None).await?;
    // Only a signed era counts: a seed could name any.
    let known_era = records::Brief::open(&view.records, &keys.server)?.map_or(0, |brief| brief.edition.era);
    let latest_era = known_era.max(earlier.map_or(0, |opened| opened.era));
    let era = if replace { latest_era + 1 } else { latest_era.max(1) };
    let established = view.state == State::Established && known_era == era;
    let opened = Opened { format: OPENED_FORMAT, store_id: view.store_id.clone(), era };
    match earlier {
        // The record stays as it is, so that a refilled store never counts as the one opened.
        Some(_) if established => {}
        Some(earlier) if earlier.store_id != view.store_id && !replace => {
            return Err(Problem::new(
                "this seed is not the store on which the cluster was opened: it was emptied, or is another one",
                "if the cluster runs, its servers will refill the seed; to found a new one, run `nodeseed open --replace`",
            )
            .into());
        }
        Some(earlier) if *earlier == opened => {}
        _ => remember(&opened)?,
    }
    let contents = records::seal(keys, Edition { era, revision: 0 }, spec, None);
    // An earlier replacing open may have been recorded and then lost on its way.
    let replace = replace || era > known_era.max(1);
    seed.act(Request::Open { store_id: view.store_id, contents, replace }).await?;
    Ok(view.state)
}
