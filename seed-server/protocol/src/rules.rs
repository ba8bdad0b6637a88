//! Every decision of the seed, as one pure function.

use crate::RefusalKind::{
    ClaimLost, Forbidden, Malformed, NotOpen, OtherCluster, OtherStore, Outdated, SlotTaken, Unavailable,
};
use crate::{
    Accepted, CLAIMS_WAIT_MS, Contents, Edition, Purpose, Record, Refusal, RefusalKind, Request, State,
    Statement, Verifier, View, sha256_hex,
};
use serde::{Deserialize, Serialize};

pub const DEFAULT_LEASE_MS: u64 = 30_000;
pub const OPEN_LAPSES_AFTER_MS: u64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    Admin,
    Server,
    Agent,
}

/// All that a decision needs from the world.
#[derive(Clone, Debug)]
pub struct Context {
    pub root_id: String,
    pub verifier: Verifier,
    pub store_id: String,
    pub now_ms: u64,
    pub lease_ms: u64,
    /// Random; becomes the claim id if a claim is granted.
    pub fresh_id: String,
}

/// What a store keeps of one cluster. A new store's is the default: closed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub phase: Phase,
    pub edition: Edition,
    pub records: Vec<Record>,
    /// Once set, it stands in for the hash in the seed's configuration.
    pub agent_bearer_hash: Option<String>,
    pub slot: Option<Slot>,
    /// This era may have a cluster that the store does not know of, so it is never opened again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub era_ended: bool,
    /// When the store came back from a reboot with founding allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebooted_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Phase {
    #[default]
    Closed,
    Open {
        lapses_ms: u64,
    },
    Founding(Claim),
    /// The claim stays, so that repeating its publish succeeds for ever.
    Established {
        cluster: String,
        claim_id: Option<String>,
        founder: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub id: String,
    pub node: String,
    pub attempt: String,
    pub expires_ms: u64,
    pub pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub holder: Statement,
    pub expires_ms: u64,
}

type Denial = (RefusalKind, &'static str);

const LOST: Denial = (ClaimLost, "the claim is no longer held");
const OLD_ERA: Denial = (Outdated, "the cluster was replaced by a later era");

/// The new state must be durable before the reply is sent, **also after a refusal**: a founder wipes
/// itself on hearing that its claim is lost, so an expiry must hold even if the clock then goes back.
pub fn decide(
    cluster: &Cluster,
    caller: Caller,
    request: Request,
    context: &Context,
) -> (Cluster, Result<Accepted, Refusal>) {
    let mut cluster = cluster.at(context.now_ms);
    let leased = matches!(request, Request::Claim { .. } | Request::Renew { .. } | Request::TakeSlot { .. });
    let store_id = context.store_id.clone();
    let reply = match cluster.apply(caller, request, context) {
        Ok(claim_id) => Ok(Accepted { store_id, claim_id, lease_ms: leased.then_some(context.lease_ms) }),
        Err((kind, message)) => Err(Refusal { kind, message: message.into(), store_id: Some(store_id) }),
    };
    (cluster, reply)
}

impl Cluster {
    /// The cluster with everything that has run out by `now_ms` gone.
    pub fn at(&self, now_ms: u64) -> Self {
        let mut cluster = self.clone();
        if let Phase::Founding(claim) = &cluster.phase
            && !claim.pinned
            && claim.expires_ms <= now_ms
        {
            cluster.phase = open_from(claim.expires_ms);
        }
        if matches!(cluster.phase, Phase::Open { lapses_ms } if lapses_ms <= now_ms) {
            cluster.phase = Phase::Closed;
        }
        cluster.slot.take_if(|slot| slot.expires_ms <= now_ms);
        cluster
    }

    pub fn is_established(&self) -> bool {
        matches!(self.phase, Phase::Established { .. })
    }

    /// Whether a store that went back from `after` to this could allow a second founding. If so, the write
    /// needs a checkpoint.
    pub fn differs_in_founding(&self, after: &Self) -> bool {
        (&self.phase, self.edition.era, self.era_ended) != (&after.phase, after.edition.era, after.era_ended)
    }

    pub(crate) fn end_era(&mut self) {
        self.phase = Phase::Closed;
        self.era_ended = self.edition.era > 0;
    }

    /// When the view will next change with no request: the time at which to wake waiters.
    pub fn next_expiry_ms(&self, now_ms: u64) -> Option<u64> {
        let cluster = self.at(now_ms);
        let phase = match cluster.phase {
            Phase::Open { lapses_ms } => Some(lapses_ms),
            Phase::Founding(claim) if !claim.pinned => Some(claim.expires_ms),
            _ => None,
        };
        phase.into_iter().chain(cluster.slot.map(|slot| slot.expires_ms)).min()
    }

    pub fn view(&self, caller: Caller, store_id: &str, now_ms: u64) -> View {
        let Self { phase, edition, mut records, slot, .. } = self.at(now_ms);
        let (state, founder) = match phase {
            Phase::Closed => (State::Closed, None),
            Phase::Open { .. } => (State::Open, None),
            Phase::Founding(claim) => (State::Founding, Some(claim.node)),
            Phase::Established { founder, .. } => (State::Established, founder),
        };
        records.retain(|record| caller != Caller::Agent || record.is_for_agents());
        let slot = slot.filter(|_| caller != Caller::Agent).map(|slot| slot.holder);
        let signatures: Vec<&str> = records.iter().map(|record| record.signature.as_str()).collect();
        let summary = serde_json::json!([store_id, state, edition, founder, signatures, slot]);
        let tag = sha256_hex(summary.to_string())[..32].to_owned();
        View { tag, store_id: store_id.into(), state, era: edition.era, founder, records, slot, inbox: None }
    }

    fn apply(
        &mut self,
        caller: Caller,
        request: Request,
        context: &Context,
    ) -> Result<Option<String>, Denial> {
        let entitled = match request {
            Request::Open { .. } | Request::Close { .. } => Caller::Admin,
            _ => Caller::Server,
        };
        if caller != entitled {
            return Err((Forbidden, "this key may not do that"));
        }
        let expires_ms = context.now_ms + context.lease_ms;
        match request {
            Request::Open { store_id, contents, replace } => {
                self.open(&store_id, contents, replace, context)?
            }
            Request::Restore { store_id, after, contents } => {
                if !self.is_established() || self.edition != after {
                    return Err((Outdated, "the cluster is no longer established with those records"));
                }
                if edition_of(&contents, context)?.era != after.era + 1 {
                    return Err((Malformed, "a server opens only the next era"));
                }
                self.open(&store_id, contents, true, context)?
            }
            Request::Close { era } => {
                if self.edition.era <= era && !self.is_established() {
                    self.end_era();
                }
            }
            Request::Claim { node, attempt, era } => {
                let claim = Claim { id: context.fresh_id.clone(), node, attempt, expires_ms, pinned: false };
                return self.claim(claim, era, context.now_ms).map(Some);
            }
            Request::Renew { claim_id, pin } => {
                let claim = self.held(&claim_id)?;
                claim.expires_ms = expires_ms;
                claim.pinned |= pin;
            }
            Request::Release { claim_id } => {
                if self.held(&claim_id).is_ok_and(|claim| !claim.pinned) {
                    self.phase = open_from(context.now_ms);
                }
            }
            Request::Publish { claim_id, era, cluster, contents } => {
                self.publish(claim_id, era, cluster, contents, context)?;
            }
            Request::Refill { cluster, contents } => self.refill(cluster, contents, context)?,
            Request::TakeSlot { holder } => {
                if !holder.is_signed(&context.root_id, Purpose::Joining) {
                    return Err((Malformed, "the statement is not signed by the node that it names"));
                }
                if self.slot.as_ref().is_some_and(|slot| slot.holder.public_key != holder.public_key) {
                    return Err((SlotTaken, "another server is joining"));
                }
                self.slot = Some(Slot { holder, expires_ms });
            }
            Request::FreeSlot { node } => drop(self.slot.take_if(|slot| slot.holder.node_id() == node)),
        }
        Ok(None)
    }

    fn open(
        &mut self,
        store_id: &str,
        contents: Contents,
        replace: bool,
        context: &Context,
    ) -> Result<(), Denial> {
        if store_id != context.store_id {
            return Err((OtherStore, "this is not the store that was to be opened"));
        }
        let edition = edition_of(&contents, context)?;
        if edition.revision != 0 {
            return Err((Malformed, "an operator's records have revision 0"));
        }
        let begun = matches!(self.phase, Phase::Founding(_) | Phase::Established { .. });
        let new_era = edition.era > self.edition.era;
        if edition.era < self.edition.era {
            return Err(OLD_ERA);
        } else if begun && new_era && !replace {
            return Err((OtherCluster, "an earlier era has a founder, and only a replacing open ends it"));
        } else if self.era_ended && !(new_era && replace) {
            return Err((
                OtherCluster,
                "this store may have forgotten a cluster; if none runs, `nodeseed open --replace` creates a new one",
            ));
        } else if !begun || new_era {
            self.phase = open_from(context.now_ms);
        }
        // An established cluster's own servers say which key its agents have: a checkout may be stale.
        if !self.is_established() {
            self.store(edition, contents);
        }
        Ok(())
    }

    fn claim(&mut self, claim: Claim, era: u64, now_ms: u64) -> Result<String, Denial> {
        let waits = self.rebooted_ms.is_some_and(|since| (since..since + CLAIMS_WAIT_MS).contains(&now_ms));
        match &mut self.phase {
            Phase::Open { .. } | Phase::Founding(_) if era != self.edition.era => Err(OLD_ERA),
            Phase::Open { .. } if waits => Err((
                Unavailable,
                "its store has just rebooted, and a cluster that runs gets 90 s to refill it",
            )),
            Phase::Open { .. } => {
                let id = claim.id.clone();
                self.phase = Phase::Founding(claim);
                Ok(id)
            }
            Phase::Founding(held) if held.node == claim.node && held.attempt == claim.attempt => {
                held.expires_ms = claim.expires_ms;
                Ok(held.id.clone())
            }
            _ => Err((NotOpen, "the cluster is not open, so no server may create it")),
        }
    }

    fn held(&mut self, claim_id: &str) -> Result<&mut Claim, Denial> {
        match &mut self.phase {
            Phase::Founding(claim) if claim.id == claim_id => Ok(claim),
            _ => Err(LOST),
        }
    }

    fn publish(
        &mut self,
        claim_id: String,
        era: u64,
        cluster: String,
        contents: Contents,
        context: &Context,
    ) -> Result<(), Denial> {
        let edition = edition_of(&contents, context)?;
        if edition.era != era || edition.revision == 0 {
            return Err((Malformed, "the records are not of the claim's era"));
        }
        // A later era has forgotten whether this claim published, so it must not say `ClaimLost`.
        if era < self.edition.era {
            return Err(OLD_ERA);
        }
        if matches!(&self.phase, Phase::Established { claim_id: Some(id), .. } if *id == claim_id) {
            return Ok(());
        }
        let founder = Some(self.held(&claim_id)?.node.clone());
        if era > self.edition.era {
            return Err((Malformed, "only an operator raises the era"));
        }
        self.phase = Phase::Established { cluster, claim_id: Some(claim_id), founder };
        self.store(edition, contents);
        Ok(())
    }

    fn refill(&mut self, cluster: String, contents: Contents, context: &Context) -> Result<(), Denial> {
        let edition = edition_of(&contents, context)?;
        if edition.revision == 0 {
            return Err((Malformed, "a cluster's records have a revision above 0"));
        }
        if edition.era < self.edition.era {
            return Err(OLD_ERA);
        }
        match &self.phase {
            Phase::Established { cluster: known, .. } if edition.era == self.edition.era => {
                if *known != cluster {
                    return Err((OtherCluster, "another cluster is established under these keys"));
                }
                if edition < self.edition {
                    return Err((Outdated, "the seed holds later records"));
                }
            }
            _ => self.phase = Phase::Established { cluster, claim_id: None, founder: None },
        }
        self.store(edition, contents);
        Ok(())
    }

    fn store(&mut self, edition: Edition, contents: Contents) {
        if edition > self.edition {
            (self.era_ended, self.rebooted_ms) = (false, None);
        }
        self.edition = edition;
        self.records = contents.records;
        self.agent_bearer_hash = Some(contents.agent_bearer_hash);
    }
}

fn open_from(now_ms: u64) -> Phase {
    Phase::Open { lapses_ms: now_ms + OPEN_LAPSES_AFTER_MS }
}

/// The most records in one write.
pub const MOST_RECORDS: usize = 32;

fn edition_of(contents: &Contents, context: &Context) -> Result<Edition, Denial> {
    let records = &contents.records;
    if records.len() > MOST_RECORDS {
        return Err((RefusalKind::TooLarge, "there are more than 32 records"));
    }
    let edition = records.first().ok_or((Malformed, "there are no records"))?.edition;
    let sound = |record: &Record| {
        record.edition == edition && record.verify(&context.root_id, context.verifier).is_ok()
    };
    if !records.iter().all(sound) {
        Err((Malformed, "the records are unsigned, or differ in era or revision"))
    } else if !vouches_for_agents(contents) {
        Err((Malformed, "the agents' bearer hash is not the one that the records were signed with"))
    } else {
        Ok(edition)
    }
}

/// Keeps someone who has only a bearer, as a proxy does, from sending signed records with a hash of their own.
fn vouches_for_agents(Contents { records, agent_bearer_hash }: &Contents) -> bool {
    /// The first release's key ids say nothing of the bearer.
    const SHORT_KEY_ID: usize = 16;
    records.iter().any(|record| record.is_for_agents() && record.key_id == *agent_bearer_hash)
        || records.iter().all(|record| record.key_id.len() == SHORT_KEY_ID)
}
