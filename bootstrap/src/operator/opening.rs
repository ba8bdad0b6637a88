//! `open`: the only way to allow founding, and only ever on one store.

use crate::sealing;
use crate::seed::{Seed, SeedError};
use anyhow::Result;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::clauses::RestoreClause;
use nodeseed_core::spec::Spec;
use nodeseed_protocol::{Contents, Edition, Keyring, Request, State, View};
use serde::{Deserialize, Serialize};

pub(crate) const OPENED_FORMAT: u32 = 1;

/// What the cluster directory remembers of its `open`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    pub format: u32,
    pub store_id: String,
    pub era: u64,
    /// A cluster was seen in that era, so only a replacing `open` allows founding again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub established: bool,
    /// A later era that a replacing `open` asked for, with no word of the outcome. It is never asked for again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_era: Option<u64>,
}

impl Opened {
    fn highest_era(&self) -> u64 {
        self.era.max(self.asked_era.unwrap_or(0))
    }
}

/// What a seed's view proves.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub store_id: String,
    pub state: State,
    /// 0 if the seed has no records.
    pub era: u64,
}

impl Found {
    /// Only signed records count: a seed could name any era, or call itself established.
    pub fn of(view: &View, keys: &Keyring) -> Result<Self> {
        let current = OpenedRecords::open(&view.records, &keys.server)?;
        let state = match (current.as_ref().map(OpenedRecords::cluster), view.state) {
            (Some(Some(_)), State::Established) => State::Established,
            (Some(None), state @ (State::Open | State::Founding)) => state,
            _ => State::Closed,
        };
        Ok(Self {
            store_id: view.store_id.clone(),
            state,
            era: current.map_or(0, |current| current.edition.era),
        })
    }

    /// The directory's record, once it has this store and era.
    fn record(&self, era: u64, earlier: Option<&Opened>) -> Opened {
        let asked_era = earlier.map(Opened::highest_era).filter(|&asked| asked > era);
        Opened { format: OPENED_FORMAT, store_id: self.store_id.clone(), era, established: false, asked_era }
    }

    fn established(&self, earlier: Option<&Opened>) -> Opened {
        // The id stays as it is, so that a refilled store never counts as the one opened.
        let store_id = earlier.map_or(&self.store_id, |earlier| &earlier.store_id).clone();
        Opened { store_id, established: true, ..self.record(self.era, earlier) }
    }

    /// What any command that looks at the seed adds to the directory's record.
    pub(crate) fn news_for(&self, earlier: &Opened) -> Option<Opened> {
        let seen = self.state == State::Established && self.era >= earlier.era;
        seen.then(|| self.established(Some(earlier))).filter(|record| record != earlier)
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// There is a cluster, and the seed is told nothing.
    Established(Opened),
    /// Record this, then open its era.
    Open(Opened),
    /// Record `before`, ask for the next era, and record `after` only if the seed accepts.
    Replace {
        before: Opened,
        after: Opened,
    },
    /// The seed allows founding in an era that has had its cluster.
    Close {
        era: u64,
    },
    Refuse(&'static str),
}

const OTHER_STORE: &str = "this seed is not the store on which the cluster was opened: it was emptied, restored or copied, or is another one";
const FORGOTTEN: &str =
    "the cluster was established, and the seed has forgotten that: it was emptied or restored";
const NOT_ACCEPTED: &str = "the seed does not have the era that an earlier `open --replace` asked for";

/// Without `replace`, the seed is never asked for an era above its own, but for the first.
pub fn decide(found: &Found, earlier: Option<&Opened>, replace: bool) -> Decision {
    if replace {
        let era = found.era.max(earlier.map_or(0, Opened::highest_era)) + 1;
        let now = match earlier {
            Some(earlier) => earlier.clone(),
            None if found.state == State::Established => found.established(None),
            None => found.record(found.era, None),
        };
        return Decision::Replace {
            before: Opened { asked_era: Some(era), ..now },
            after: found.record(era, None),
        };
    }
    let era = found.era.max(1);
    let allows_founding = matches!(found.state, State::Open | State::Founding);
    match earlier {
        Some(earlier)
            if earlier.established && found.era < earlier.era && found.state == State::Established =>
        {
            Decision::Refuse(
                "the seed has a cluster that was since replaced: it was restored, or refilled by an old server",
            )
        }
        _ if found.state == State::Established => Decision::Established(found.established(earlier)),
        None => Decision::Open(found.record(era, None)),
        Some(earlier) if earlier.established && found.era <= earlier.era => {
            if allows_founding {
                Decision::Close { era: earlier.era }
            } else {
                Decision::Refuse(FORGOTTEN)
            }
        }
        // A replacement from another checkout, or one whose answer was lost.
        Some(earlier) if allows_founding && found.era > earlier.era => {
            Decision::Open(found.record(era, Some(earlier)))
        }
        Some(earlier) if earlier.store_id != found.store_id => Decision::Refuse(OTHER_STORE),
        Some(earlier) if era < earlier.era && !allows_founding => Decision::Refuse(NOT_ACCEPTED),
        Some(earlier) => Decision::Open(found.record(era, Some(earlier))),
    }
}

/// Returns the state in which it leaves the cluster. `remember` must be durable when it returns.
pub async fn open(
    seed: &impl Seed,
    keys: &Keyring,
    spec: &Spec,
    earlier: Option<&Opened>,
    replace: bool,
    mut remember: impl FnMut(&Opened) -> Result<()>,
) -> Result<State> {
    let view = seed.view(None).await?;
    let found = Found::of(&view, keys)?;
    let is_restoring =
        OpenedRecords::open(&view.records, &keys.server)?.is_some_and(|it| it.orders.restore.is_some());
    if is_restoring && !replace && RestoreClause::OrderOutlastsOpen.holds() {
        let lapsed =
            Problem::new("an order to restore this cluster has lapsed", "run `nodeseed restore` again");
        return if found.state == State::Closed { Err(lapsed.into()) } else { Ok(found.state) };
    }
    let request = |era| Request::Open {
        store_id: found.store_id.clone(),
        contents: sealing::seal(keys, Edition { era, revision: 0 }, spec, None),
        replace,
    };
    match decide(&found, earlier, replace) {
        Decision::Established(record) => {
            // With nothing to open, a directory that cannot be written is no reason to fail.
            let _ = remember(&record);
            Ok(State::Established)
        }
        Decision::Open(record) => {
            remember(&record)?;
            seed.act(request(record.era)).await?;
            Ok(if found.state == State::Founding { State::Founding } else { State::Open })
        }
        Decision::Replace { before, after } => {
            remember(&before)?;
            let Err(error) = seed.act(request(after.era)).await else {
                return remember(&after).map(|()| State::Open);
            };
            // A store can fail after its commit, and a replica can refuse what another has accepted.
            let now = seed.view(None).await.ok().and_then(|view| Found::of(&view, keys).ok());
            let now = now.filter(|now| now.store_id == found.store_id);
            let is_refusal = matches!(error, SeedError::Refused(_));
            let Problem { cause, fix } = error.problem();
            if is_refusal && now.is_some_and(|now| now.era < after.era) {
                remember(&Opened { asked_era: earlier.and_then(|earlier| earlier.asked_era), ..before })?;
                return Err(Problem { cause: format!("nothing was replaced: {cause}"), fix }.into());
            }
            let fix = "see whether `nodeseed status` shows the cluster open; if not, run this again";
            Err(Problem::new(format!("the seed may or may not have taken the replacement: {cause}"), fix)
                .into())
        }
        Decision::Close { era } => match seed.act(Request::Close { era }).await {
            Ok(_) => Err(refusal(&format!("{FORGOTTEN}; it allowed a new cluster, and is now closed"))),
            Err(error) => {
                let cause = format!(
                    "{FORGOTTEN}; it allows a new cluster, and did not close: {}",
                    error.problem().cause
                );
                Err(Problem::new(cause, "start the seed empty, and the servers will refill it").into())
            }
        },
        Decision::Refuse(cause) => Err(refusal(cause)),
    }
}

/// Opens an era above `latest` and all that the directory knows, with an order to restore. Returns that era.
pub async fn open_restore(
    seed: &impl Seed,
    view: &View,
    latest: u64,
    earlier: Option<&Opened>,
    seal: impl Fn(u64) -> Result<Contents>,
    mut remember: impl FnMut(&Opened) -> Result<()>,
) -> Result<u64> {
    let (era, store_id) = (latest.max(earlier.map_or(0, Opened::highest_era)) + 1, view.store_id.clone());
    let contents = seal(era)?;
    // There is a cluster whatever becomes of the order, so no plain `open` may allow another.
    let before = Opened {
        format: OPENED_FORMAT,
        store_id: store_id.clone(),
        era: latest,
        established: true,
        asked_era: Some(era),
    };
    remember(&before)?;
    seed.act(Request::Open { store_id, contents, replace: true }).await?;
    remember(&Opened { era, asked_era: None, ..before }).map(|()| era)
}

fn refusal(cause: &str) -> anyhow::Error {
    let fix = match cause {
        OTHER_STORE | NOT_ACCEPTED => {
            "if a cluster was created, its servers refill this seed, or `nodeseed apply` moves it here; only if none \
             was, run `nodeseed open --replace`"
        }
        _ => {
            "the cluster's servers refill an emptied seed, and `nodeseed apply` moves them to a new one; if they are \
             lost, run `nodeseed restore`"
        }
    };
    Problem::new(cause, fix).into()
}
