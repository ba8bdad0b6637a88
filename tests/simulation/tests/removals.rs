use clap::ValueEnum;
use nodeseed_simulation::Promise::{self, *};
use nodeseed_simulation::Removal::{self, *};
use nodeseed_simulation::run;

/// A run that is known to need the clause, and the promise that breaks without it.
fn witness(clause: Removal) -> (u64, Promise) {
    match clause {
        OpenRecordsFirst => (7, OneCluster),
        OpenKeepsToItsStore => (7, OneCluster),
        SeedChecksStoreId => (400, OneCluster),
        OpenLapses => (96, OneCluster),
        PlainOpenNeverReplaces => (0, OneCluster),
        DirectoryRemembersCluster => (0, OneCluster),
        CompareAndSet => (0, OneCluster),
        RandomClaimId => (113, OneCluster),
        LeaseExpires => (0, Converges),
        LeaseIsRenewed => (1, Converges),
        EndpointCheck => (37, OneCluster),
        OnlyTlsCounts => (8, Converges),
        LoserStops => (8, OneCluster),
        LoserStaysOffAtBoot => (12, OneCluster),
        FailureReleases => (11, Converges),
        PublishingIsJournalled => (16, Converges),
        OneWrite => (9, Converges),
        RepeatablePublish => (18, Converges),
        ClosedSeedRefuses => (84, OneCluster),
        ConfirmationFirst => (2, OneCluster),
        OnlyGrantingStoreCounts => (9, NothingOfValueWiped),
        DoubtIsRemembered => (322, NothingOfValueWiped),
        DoubterKeepsRunning => (7, Converges),
        DoubterClaimsAgain => (20, Converges),
        CompanyConfirms => (221, Converges),
        DoubterStops => (7, OneCluster),
        Refill => (3, Converges),
        RefillEvictsClaim => (19, OneCluster),
        OnlyConfirmedRefill => (525, OneCluster),
        EstablishedStays => (18, OneCluster),
        PinnedClaim => (51, OneCluster),
        StoreNoticesLoss => (0, OneCluster),
        BrokenStoreCloses => (0, OneCluster),
        BrokenStoreChangesId => (0, NothingOfValueWiped),
        ClaimsWaitAfterReboot => (0, OneCluster),
        GuardNotesMounts => (0, OneCluster),
        ServiceChecksGuard => (0, OneCluster),
        NodeAwaitsDisks => (0, OneCluster),
        JoinSlot => (326, OneJoinAtATime),
        Grace => (1, ServersStay),
        LeavingKeepsQuorum => (1, ServersStay),
        RemovedServerReturns => (1, Converges),
    }
}

#[test]
fn the_removal_of_each_clause_breaks_a_promise() {
    for &clause in Removal::value_variants() {
        let (known, promise) = witness(clause);
        let breaks = |&number: &u64| {
            run(number, Some(clause)).violation.is_some_and(|broken| broken.promise == promise)
        };
        // A change to the product shifts what each number does. The search is slow but keeps the test true.
        let number = [known].into_iter().chain(0..5000).find(breaks);
        let number = number.unwrap_or_else(|| panic!("no run breaks {promise:?} without {clause:?}"));
        if number != known {
            eprintln!("the witness of {clause:?} is now run {number}");
        }
        assert_eq!(run(number, None).violation, None, "run {number} fails even with {clause:?}");
    }
}
