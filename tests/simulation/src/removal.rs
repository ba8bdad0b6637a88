//! Takes one clause out of the rules of founding, to show that the checks notice. The product has no switch
//! for this: each removal is made where the simulation calls it, or is called by it.

use nodeseed_protocol::{
    Accepted, Caller, Cluster, Context, OPEN_LAPSES_AFTER_MS, Phase, Refusal, RefusalKind, Request, State,
};

/// Each names the clause that is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Removal {
    // Rule 2
    OpenRecordsFirst,
    OpenKeepsToItsStore,
    SeedChecksStoreId,
    OpenLapses,
    PlainOpenNeverReplaces,
    DirectoryRemembersCluster,
    // Rule 3
    CompareAndSet,
    RandomClaimId,
    LeaseExpires,
    LeaseIsRenewed,
    EndpointCheck,
    OnlyTlsCounts,
    // Rule 4
    LoserStops,
    LoserStaysOffAtBoot,
    FailureReleases,
    // Rule 5
    PublishingIsJournalled,
    OneWrite,
    RepeatablePublish,
    ClosedSeedRefuses,
    ConfirmationFirst,
    // Rule 6
    OnlyGrantingStoreCounts,
    DoubtIsRemembered,
    DoubterKeepsRunning,
    DoubterClaimsAgain,
    CompanyConfirms,
    DoubterStops,
    // Rule 7
    Refill,
    RefillEvictsClaim,
    OnlyConfirmedRefill,
    EstablishedStays,
    // Rule 8
    PinnedClaim,
    // A store that has gone back
    StoreNoticesLoss,
    BrokenStoreCloses,
    BrokenStoreChangesId,
    ClaimsWaitAfterReboot,
    // Disks
    GuardNotesMounts,
    ServiceChecksGuard,
    NodeAwaitsDisks,
    // Joining
    JoinSlot,
}

/// The seed's real decision, with the state or the request bent so that one clause has no effect.
pub fn decide(
    removal: Option<Removal>,
    cluster: &Cluster,
    caller: Caller,
    mut request: Request,
    mut context: Context,
) -> (Cluster, Result<Accepted, Refusal>) {
    let Some(removal) = removal else { return nodeseed_protocol::decide(cluster, caller, request, &context) };
    let state = cluster.view(caller, &context.store_id, context.now_ms).state;
    let mut bent = cluster.clone();
    let open = Phase::Open { lapses_ms: context.now_ms + OPEN_LAPSES_AFTER_MS };
    match (removal, &mut request, &mut bent.phase) {
        (Removal::SeedChecksStoreId, Request::Open { store_id, .. }, _) => {
            store_id.clone_from(&context.store_id)
        }
        (Removal::CompareAndSet, Request::Claim { .. }, phase @ Phase::Founding(_))
        | (Removal::EstablishedStays, Request::Open { .. }, phase @ Phase::Established { .. }) => {
            *phase = open
        }
        (Removal::RandomClaimId, Request::Claim { node, .. }, _) => context.fresh_id.clone_from(node),
        (Removal::RepeatablePublish, _, Phase::Established { claim_id, .. }) => *claim_id = None,
        (Removal::ClosedSeedRefuses, Request::Publish { cluster, contents, .. }, Phase::Closed) => {
            request = Request::Refill { cluster: cluster.clone(), contents: contents.clone() };
        }
        (Removal::Refill | Removal::RefillEvictsClaim, Request::Refill { .. }, _)
            if removal == Removal::Refill || state == State::Founding =>
        {
            let refusal = Refusal { kind: RefusalKind::Unknown, message: "no refill".into(), store_id: None };
            return (bent, Err(refusal));
        }
        (Removal::PinnedClaim, Request::Renew { pin, .. }, _) => *pin = false,
        (Removal::JoinSlot, ..) => bent.slot = None,
        _ => {}
    }
    let (mut after, reply) = nodeseed_protocol::decide(&bent, caller, request, &context);
    match (removal, &cluster.phase, &mut after.phase) {
        (Removal::OpenLapses, _, Phase::Open { lapses_ms }) => *lapses_ms += 1000 * OPEN_LAPSES_AFTER_MS,
        (Removal::LeaseExpires, _, Phase::Founding(claim)) => claim.expires_ms += OPEN_LAPSES_AFTER_MS,
        (Removal::LeaseIsRenewed, Phase::Founding(before), Phase::Founding(claim))
            if before.id == claim.id =>
        {
            claim.expires_ms = before.expires_ms;
        }
        _ => {}
    }
    (after, reply)
}
