use clap::ValueEnum;
use nodeseed_simulation::Promise::{self, *};
use nodeseed_simulation::Removal::{self, *};
use nodeseed_simulation::run;

/// A run that is known to need the clause, and the promise that breaks without it.
fn witness(clause: Removal) -> (u64, Promise) {
    match clause {
        OpenRecordsFirst => (7, OneCluster),
        OpenKeepsToItsStore => (7, OneCluster),
        SeedChecksStoreId => (315, OneCluster),
        OpenLapses => (21, OneCluster),
        PlainOpenNeverReplaces => (10, OneCluster),
        DirectoryRemembersCluster => (25, OneCluster),
        CompareAndSet => (0, OneCluster),
        RandomClaimId => (475, OneCluster),
        LeaseExpires => (0, Converges),
        LeaseIsRenewed => (8, Converges),
        EndpointCheck => (62, OneCluster),
        OnlyTlsCounts => (8, Converges),
        LoserStops => (8, OneCluster),
        LoserStaysOffAtBoot => (19, OneCluster),
        FailureReleases => (21, Converges),
        PublishingIsJournalled => (36, Converges),
        OneWrite => (15, Converges),
        RepeatablePublish => (54, NothingOfValueWiped),
        ClosedSeedRefuses => (111, OneCluster),
        ConfirmationFirst => (19, OneCluster),
        OnlyGrantingStoreCounts => (97, NothingOfValueWiped),
        DoubtIsRemembered => (205, NothingOfValueWiped),
        DoubterKeepsRunning => (10, Converges),
        DoubterClaimsAgain => (11, Converges),
        CompanyConfirms => (306, Converges),
        DoubterStops => (17, OneCluster),
        Refill => (1, Converges),
        RefillEvictsClaim => (28, OneCluster),
        OnlyConfirmedRefill => (287, OneCluster),
        EstablishedStays => (19, OneCluster),
        PinnedClaim => (18, OneCluster),
        StoreNoticesLoss => (4, OneCluster),
        BrokenStoreCloses => (4, OneCluster),
        BrokenStoreChangesId => (97, NothingOfValueWiped),
        ClaimsWaitAfterReboot => (2, OneCluster),
        GuardNotesMounts => (6, OneCluster),
        ServiceChecksGuard => (6, OneCluster),
        NodeAwaitsDisks => (6, OneCluster),
        JoinSlot => (22, OneJoinAtATime),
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
