//! What a node does next. Pure: the driver observes and acts.

use super::clauses::RestoreClause;
use crate::model::activity::Activity;
use crate::model::journal::{Departure, Journal, Publication, Stage};
use crate::model::records::Storage;
use crate::spec::Role;
use nodeseed_protocol::{Edition, State};
use std::time::Instant;

#[derive(Clone, Debug)]
pub struct Observation {
    pub role: Role,
    pub has_seed: bool,
    /// None while the seed does not answer.
    pub seed: Option<State>,
    /// The records in the journal.
    pub held: Option<Outline>,
    /// Verified records at the seed that are not those held.
    pub offered: Option<Outline>,
    pub session: Session,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    pub edition: Edition,
    pub spec_digest: String,
    pub storage: Storage,
    /// From the ticket.
    pub cluster: Option<String>,
    /// The cluster that these records order to be restored.
    pub restores: Option<String>,
    pub restored_in: Option<u64>,
}

/// What this process has done. None of it is taken on trust after a restart.
#[derive(Clone, Debug, Default)]
pub struct Session {
    pub has_disks: bool,
    pub prepared: bool,
    pub in_service: bool,
    pub held_back: bool,
    pub asked_to_leave: bool,
    pub service: Service,
    pub lease: Lease,
    pub other_nodes: OtherNodes,
    pub refill_tried: bool,
    /// The era of the order to restore that its status answers.
    pub answered: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Service {
    #[default]
    Unknown,
    Halted,
    Started,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lease {
    #[default]
    Unasked,
    Until(Instant),
    Unconfirmed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OtherNodes {
    #[default]
    Unasked,
    Unknown,
    Nobody,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Wait(Awaited),
    Enter(Stage),
    /// Take the offered records.
    Adopt,
    AwaitDisks,
    Prepare,
    AwaitService,
    Claim,
    Pin,
    Renew,
    Found,
    Publish,
    LookForOtherNodes,
    /// Claim with the cluster that is here already.
    ClaimAgain,
    Join,
    Start,
    Settle,
    Update,
    /// Have its services take its new address.
    Move,
    Leave(Departure),
    Refill,
    /// Never refill again.
    NoteReplacement,
    /// Journal that a restore has ended its era.
    Supersede,
    /// Keep its data for the restore, and take the later records.
    SetAside,
    /// Say what it has for the restore.
    Answer,
    Halt,
    Wipe,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    Seed,
    Opening,
    Founder,
    /// It holds the records of a replacement that the seed has lost.
    Replacement,
    Confirmation,
    Operator,
    Reset,
    PowerOff,
    Nothing,
}

pub fn next(journal: &Journal, seen: &Observation, now: Instant) -> Action {
    match next_given_disks(journal, seen, now) {
        // Whatever starts Kubernetes follows `Prepare`, and a wipe would miss the data on an absent disk.
        Action::Prepare | Action::SetAside | Action::Wipe if !seen.session.has_disks => Action::AwaitDisks,
        action => action,
    }
}

/// Whether `offered` restores, or has restored, this server's cluster in a later era than it holds.
pub fn is_superseded(journal: &Journal, role: Role, held: &Outline, offered: &Outline) -> bool {
    let own = match &journal.stage {
        Stage::Publishing(Publication { cluster, .. }) => Some(cluster),
        Stage::Stranded { cluster } => cluster.as_ref(),
        Stage::Blank | Stage::Superseded { .. } | Stage::Wiping | Stage::Left(_) => None,
        _ => held.cluster.as_ref().or(held.restores.as_ref()),
    };
    let (subject, clause) = match &offered.restores {
        Some(cluster) => (Some(cluster), RestoreClause::OrderStopsServers),
        None => (offered.cluster.as_ref(), RestoreClause::ReturningServersStop),
    };
    let is_later = offered.restored_in.is_some_and(|era| era > held.edition.era);
    role == Role::Server && own.is_some() && own == subject && is_later && clause.holds()
}

/// A plain `open` does not take an order to restore back. Only a later era does.
fn may_follow(held: &Outline, offered: &Outline) -> bool {
    let drops_order =
        held.restores.is_some() && offered.restores.is_none() && offered.edition == held.edition;
    offered.edition >= held.edition && !(drops_order && RestoreClause::OrderOutlastsOpen.holds())
}

fn next_given_disks(journal: &Journal, seen: &Observation, now: Instant) -> Action {
    let newer = seen
        .offered
        .as_ref()
        .filter(|offered| seen.held.as_ref().is_none_or(|held| may_follow(held, offered)));
    let Some(held) = &seen.held else {
        return if newer.is_some() { Action::Adopt } else { Action::Wait(awaited(seen)) };
    };
    let superseded = newer.is_some_and(|offered| is_superseded(journal, seen.role, held, offered));
    let newer_cluster = newer.and_then(|offered| offered.cluster.as_ref());
    let follows = newer_cluster.is_some() && newer_cluster == held.cluster.as_ref();
    let must_answer = held.restores.is_some()
        && seen.role == Role::Server
        && seen.session.prepared
        && seen.session.answered != Some(held.edition.era);
    match &journal.stage {
        // nodeseed never stops a server that something else built.
        _ if superseded && journal.adopted => Action::Wait(Awaited::Reset),
        _ if superseded => Action::Supersede,
        Stage::Superseded { .. } if seen.session.service != Service::Halted => Action::Halt,
        Stage::Superseded { .. } => Action::SetAside,
        Stage::Wiping => Action::Wipe,
        Stage::Blank if newer.is_some() => Action::Adopt,
        Stage::Blank | Stage::Founding { claim: None } if must_answer => Action::Answer,
        Stage::Joining | Stage::Member { .. } | Stage::Updating { .. } | Stage::Leaving(_) if follows => {
            Action::Adopt
        }
        Stage::Blank | Stage::Joining | Stage::Leaving(_) if !seen.session.prepared => Action::Prepare,
        Stage::Blank if !seen.session.in_service => Action::AwaitService,
        Stage::Blank if held.cluster.is_some() => Action::Enter(Stage::Joining),
        Stage::Blank => elect(seen),
        Stage::Joining => Action::Join,
        Stage::Elected { .. } => Action::Pin,
        Stage::Founding { claim } => found(claim.is_some(), held, newer, seen, now),
        Stage::Publishing(publication) => publish(publication, newer, seen),
        Stage::Stranded { cluster } if cluster.is_some() && cluster.as_ref() == newer_cluster => {
            Action::Adopt
        }
        Stage::Stranded { .. } if seen.session.service != Service::Halted => Action::Halt,
        Stage::Stranded { .. } => Action::Wait(Awaited::Operator),
        Stage::Member { .. } | Stage::Updating { .. } => serve(journal, held, seen),
        Stage::Leaving(_) if !journal.moved_from.is_empty() => Action::Move,
        Stage::Leaving(departure) => Action::Leave(*departure),
        Stage::Left(_) if seen.session.service != Service::Halted => Action::Halt,
        Stage::Left(Departure { returns: false, .. }) => Action::Wait(Awaited::Reset),
        Stage::Left(_) if journal.adopted => Action::Wait(Awaited::Reset),
        Stage::Left(_) if seen.session.asked_to_leave => Action::Wait(Awaited::PowerOff),
        Stage::Left(_) => Action::Enter(Stage::Wiping),
    }
}

fn awaited(seen: &Observation) -> Awaited {
    match seen.seed {
        None => Awaited::Seed,
        Some(State::Closed) => Awaited::Opening,
        Some(State::Established) if is_replacement_lost(seen) => Awaited::Replacement,
        Some(_) => Awaited::Founder,
    }
}

/// The seed has an earlier cluster again, which this node may not go back to.
fn is_replacement_lost(seen: &Observation) -> bool {
    let both = seen.held.as_ref().zip(seen.offered.as_ref());
    both.is_some_and(|(held, offered)| held.restores.is_none() && offered.edition.era < held.edition.era)
}

fn elect(seen: &Observation) -> Action {
    match (seen.role, seen.has_seed, seen.seed) {
        (Role::Server, false, _) => Action::Enter(Stage::Founding { claim: None }),
        (Role::Server, true, Some(State::Open)) => Action::Claim,
        _ => Action::Wait(awaited(seen)),
    }
}

fn found(claimed: bool, held: &Outline, newer: Option<&Outline>, seen: &Observation, now: Instant) -> Action {
    let session = &seen.session;
    let leased = !seen.has_seed || (claimed && matches!(session.lease, Lease::Until(end) if end > now));
    // A restarted founder asks first, so that a control plane with a good claim runs on.
    if claimed && session.lease == Lease::Unasked {
        return Action::Renew;
    }
    if !leased && session.service != Service::Halted {
        return Action::Halt;
    }
    if let Some(offered) = newer.filter(|_| !claimed) {
        let unchanged = offered.edition == held.edition && offered.spec_digest == held.spec_digest;
        return match (held.storage, &offered.cluster) {
            (Storage::Embedded, None) if unchanged => Action::Adopt,
            (Storage::Embedded, _) => Action::Enter(Stage::Wiping),
            (Storage::Shared, Some(_)) => Action::Enter(Stage::Blank),
            (Storage::Pinned, Some(_)) => Action::Enter(Stage::Stranded { cluster: None }),
            (_, None) => Action::Adopt,
        };
    }
    // A pinned claim never passes on, so a mended spec must reach its holder.
    if held.storage == Storage::Pinned && newer.is_some_and(|offered| offered.edition == held.edition) {
        return Action::Adopt;
    }
    match (session.prepared, leased, claimed) {
        (false, ..) => Action::Prepare,
        (true, true, _) => Action::Found,
        (true, false, true) => Action::Renew,
        (true, false, false) => elect(seen),
    }
}

fn publish(publication: &Publication, newer: Option<&Outline>, seen: &Observation) -> Action {
    let (session, established) = (&seen.session, newer.and_then(|offered| offered.cluster.as_ref()));
    if established == Some(&publication.cluster) {
        Action::Adopt
    } else if !session.prepared {
        Action::Prepare
    } else if session.service != Service::Started {
        Action::Start
    } else if publication.claim.is_some() && seen.seed.is_some() {
        Action::Publish
    } else if session.other_nodes == OtherNodes::Unasked {
        Action::LookForOtherNodes
    } else if publication.claim.is_some() {
        Action::Wait(Awaited::Seed)
    } else if established.is_some() && session.other_nodes == OtherNodes::Nobody {
        Action::Enter(Stage::Stranded { cluster: Some(publication.cluster.clone()) })
    } else if seen.seed == Some(State::Open) && newer.is_none_or(|offered| offered.restores.is_none()) {
        Action::ClaimAgain
    } else {
        Action::Wait(Awaited::Confirmation)
    }
}

fn serve(journal: &Journal, held: &Outline, seen: &Observation) -> Action {
    let session = &seen.session;
    let successor = seen.offered.as_ref().filter(|offered| offered.edition.era > held.edition.era);
    if successor.is_some_and(|offered| offered.cluster.is_some()) && !journal.replaced {
        return Action::NoteReplacement;
    }
    let replaced = successor.is_some() || journal.replaced;
    let behind = seen.offered.as_ref().is_some_and(|offered| {
        offered.edition.era < held.edition.era
            || (offered.cluster == held.cluster && offered.edition < held.edition)
    });
    let needs_refill = seen.seed.is_some_and(|state| state != State::Established || behind) && !replaced;
    if seen.role == Role::Server && needs_refill && !session.refill_tried {
        Action::Refill
    } else if !session.prepared {
        Action::Prepare
    } else if !journal.moved_from.is_empty() {
        Action::Move
    } else if let Stage::Updating { .. } = journal.stage {
        Action::Update
    } else if session.service != Service::Started {
        Action::Start
    } else if journal.stage == (Stage::Member { settled: false }) {
        Action::Settle
    } else {
        Action::Wait(Awaited::Nothing)
    }
}

/// The step that a status shows while a node in `stage` carries `action` out.
pub fn activity(stage: &Stage, action: &Action) -> Activity {
    match (stage, action) {
        (Stage::Member { settled: true }, _) => Activity::Joined,
        (Stage::Member { .. }, _) => Activity::Settling,
        (Stage::Updating { .. }, _) => Activity::Updating,
        (Stage::Leaving(_), _) | (Stage::Left(_), Action::Halt) => Activity::Leaving,
        (Stage::Left(_), _) => Activity::Left,
        (Stage::Stranded { .. }, _) => Activity::Stopped,
        (Stage::Superseded { .. }, _) | (_, Action::Answer) => Activity::Restoring,
        (Stage::Wiping, _) => Activity::Wiping,
        (Stage::Publishing(_), _) => Activity::Publishing,
        (_, Action::Prepare) | (Stage::Blank, Action::Adopt | Action::Enter(Stage::Joining)) => {
            Activity::Preparing
        }
        (_, Action::Claim) => Activity::Electing,
        (Stage::Joining, _) => Activity::Joining,
        (_, Action::Wait(_) | Action::AwaitService) => Activity::Waiting,
        _ => Activity::Founding,
    }
}

impl Awaited {
    pub fn words(self) -> Option<&'static str> {
        Some(match self {
            Self::Seed => "the seed to answer",
            Self::Opening => {
                "the cluster to be opened (`nodeseed up`), or the seed to be refilled by a server"
            }
            Self::Founder => "the founder to publish its tickets",
            Self::Replacement => {
                "`nodeseed open --replace` once more, as the seed has the cluster that was to be replaced; or `nodeseed node reset`, to join that one"
            }
            Self::Confirmation => {
                "a node to join, as the seed that granted this founder's claim is gone; or `nodeseed open --replace`"
            }
            Self::Operator => "the operator",
            Self::Reset => "`nodeseed node reset`, or a new image, before it joins again",
            Self::PowerOff => "the machine to go down",
            Self::Nothing => return None,
        })
    }
}
