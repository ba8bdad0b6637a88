use clap::ValueEnum;
use nodeseed_core::rules::clauses::AdmissionClause::{self, *};
use nodeseed_simulation_admission::Promise::{self, *};
use nodeseed_simulation_admission::run;
use std::collections::BTreeSet;

#[test]
fn the_promises_hold_with_every_kind_of_evidence_and_fault() {
    let mut missing = BTreeSet::from([
        "admitted by code",
        "admitted again",
        "admitted by TPM",
        "admitted by role",
        "refusal",
        "lost answer",
        "intrusion",
        "forged answer",
        "replayed request",
        "replayed approvals",
        "approval taken back",
    ]);
    // In run 101, a remembered machine asks for a listed one's name.
    for number in (0..40).chain([101]) {
        let report = run(number, None);
        assert_eq!(report.broken, None, "{}\nrun {number}", report.trace.join("\n"));
        missing.retain(|event| !report.events.contains(event));
    }
    assert_eq!(missing, BTreeSet::new());
}

#[test]
fn a_replay_gives_the_same_trace() {
    assert_eq!(run(3, None), run(3, None));
    assert_ne!(run(3, None).trace, run(4, None).trace);
}

fn broken_without(clause: AdmissionClause) -> Promise {
    match clause {
        TpmsAreProven
        | TpmsAreTheListedOnes
        | CloudRolesAreThePools
        | SpecChoosesPool
        | ServersAreNamed
        | MemoryKeepsPool
        | ApprovalsCountOnce => OnlyWhoIsMeant,
        NoSecondKey => OneKeyForAMachine,
        NoReplays => NoReplay,
        SignedAnswers => OnlyTheClusterIsBelieved,
    }
}

#[test]
fn the_removal_of_each_clause_breaks_a_promise() {
    let needless = AdmissionClause::value_variants().iter().filter(|&&clause| {
        (0..60).all(|number| run(number, Some(clause)).broken != Some(broken_without(clause)))
    });
    assert_eq!(Vec::from_iter(needless), Vec::<&AdmissionClause>::new());
}
