use clap::ValueEnum;
use nodeseed_core::rules::clauses::RestoreClause::{self, *};
use nodeseed_simulation_restore::Promise::{self, *};
use nodeseed_simulation_restore::run;
use std::collections::BTreeSet;

#[test]
fn the_promises_hold_through_a_power_cut_at_every_step() {
    let steps = ["save", "halt", "back up", "wipe", "answer", "answers", "restore", "grant", "join"];
    let cuts =
        steps.iter().flat_map(|step| ["before", "after"].map(|moment| format!("power cut {moment} {step}")));
    let kinds = ["restored from a backup", "restored from a survivor", "unattended order", "chosen order"];
    let mut missing = BTreeSet::from_iter(cuts.chain(kinds.map(String::from)));
    for number in 0..1000 {
        let report = run(number, None);
        assert_eq!(report.broken, None, "{}\nrun {number}", report.trace.join("\n"));
        missing.retain(|event| !report.events.contains(event));
        if number >= 99 && missing.is_empty() {
            return;
        }
    }
    panic!("no run has {missing:?}");
}

#[test]
fn a_replay_gives_the_same_trace() {
    assert_eq!(run(3, None), run(3, None));
    assert_ne!(run(3, None).trace, run(4, None).trace);
}

/// A run that is known to need the clause, and the promise that breaks without it.
fn witness(clause: RestoreClause) -> (u64, Promise) {
    match clause {
        OrderOutlastsOpen => (2, NeverEmpty),
        FounderKeepsSource => (3, NeverEmpty),
        PinsBeforePublishing => (3, OneCluster),
        OrderStopsServers => (0, Converges),
        SurvivorsKeepData => (0, NewestData),
        KnownServersAnswer => (1, NewestData),
        ListedServersAnswer => (0, NewestData),
        ListFollowsAnswers => (6, EveryMachineAnswers),
        AllAgreeOnOutage => (2, LiveClusterIsLeftAlone),
        OutageLasts => (0, LiveClusterIsLeftAlone),
        NewestDataWins => (0, NewestData),
        QuorumNeedsChoice => (1, LiveClusterIsLeftAlone),
        RestoreClause::RevisionsRise => (10, Promise::RevisionsRise),
        ReturningServersStop => (1, Converges),
    }
}

#[test]
fn the_removal_of_each_clause_breaks_a_promise() {
    for &clause in RestoreClause::value_variants() {
        let (known, promise) = witness(clause);
        // A change to the product shifts what each number does. The search is slow but keeps the test true.
        let number = [known]
            .into_iter()
            .chain(0..1000)
            .find(|&number| run(number, Some(clause)).broken == Some(promise));
        let number = number.unwrap_or_else(|| panic!("no run breaks {promise:?} without {clause:?}"));
        if number != known {
            eprintln!("the witness of {clause:?} is now run {number}");
        }
        assert_eq!(run(number, None).broken, None, "run {number} fails even with {clause:?}");
    }
}
