use clap::ValueEnum;
use nodeseed_core::rules::clauses::Clause::{self, *};
use nodeseed_simulation_day_two::Promise::{self, *};
use nodeseed_simulation_day_two::{Fault, run};
use std::collections::BTreeSet;

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let mut counted = BTreeSet::new();
    for number in 0..100 {
        let report = run(number, None);
        assert_eq!(report.violation, None, "cargo run -p nodeseed-simulation-day-two -- --replay {number}");
        counted.extend(report.counts.into_keys());
    }
    for fault in Fault::value_variants() {
        assert!(counted.contains(&format!("fault: {fault:?}")), "no run had a {fault:?}");
    }
}

#[test]
fn a_replay_gives_the_same_trace() {
    assert!((0..5).all(|number| run(number, None) == run(number, None)));
    assert_ne!(run(0, None).trace, run(1, None).trace);
}

/// A run that is known to need the clause, and the promise that breaks without it.
fn witness(clause: Clause) -> (u64, Promise) {
    match clause {
        SignedRequests => (1, AgentsGainNoRights),
        SignedOrders => (1, AgentsGainNoRights),
        PinnedKeys => (1, AgentsGainNoRights),
        ServersProveKey => (1, AgentsGainNoRights),
        NoReplays => (4, NothingUnasked),
        OneBudget => (1, OneServerAtATime),
        KeeperChecksQuorum => (18, QuorumIsKept),
        ServerChecksQuorum => (20, QuorumIsKept),
        RebootsHalt => (0, RebootsWait),
        KeysKeepStep => (0, SecretsStayReadable),
        Grace => (7, NoLiveDataIsErased),
        ConditionalState => (0, NothingIsForgotten),
        ConditionalNodes => (65, NothingUnasked),
        Terms => (603, NothingIsForgotten),
        SetAside => (42, NoLiveDataIsErased),
        RemovedOnQuorumsWord => (0, NoLiveDataIsErased),
        OnlyEffectsRestart => (2, NothingUnasked),
        RenewalsGoOn => (6, RenewalsNeedNoOperator),
        Withdrawal => (6, NothingUnasked),
        Brake => (26, NothingUnasked),
        DeletedAgentsAreWoken => (0, Converges),
        RemovedNodesReturn => (10, Converges),
        AddressesAreFollowed => (0, Converges),
        SerialsNameContent => (2, Converges),
        UnknownKeysPassOn => (0, NothingIsForgotten),
        ReleasedTurnsCount => (1138, OneServerAtATime),
    }
}

#[test]
fn the_removal_of_each_clause_from_the_product_breaks_a_promise() {
    for &clause in Clause::value_variants() {
        let (known, promise) = witness(clause);
        let breaks =
            |&number: &u64| run(number, Some(clause)).violation.is_some_and(|broken| broken.0 == promise);
        // A change to the product shifts what each number does. The search is slow but keeps the test true.
        let number = [known].into_iter().chain(0..3000).find(breaks);
        let number = number.unwrap_or_else(|| panic!("no run breaks {promise:?} without {clause:?}"));
        if number != known {
            eprintln!("the witness of {clause:?} is now run {number}");
        }
        assert_eq!(run(number, None).violation, None, "run {number} fails even with {clause:?}");
    }
}
