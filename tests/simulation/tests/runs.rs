use nodeseed_simulation::{Fault, Tally, run};

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let mut tally = Tally::default();
    for number in 0..100 {
        let report = run(number, None);
        if let Some(violation) = report.violation {
            let replay = format!("cargo run -p nodeseed-simulation -- --replay {number}");
            panic!("{}\nrun {number}: {violation}\nreplay: {replay}", report.trace.join("\n"));
        }
        tally.merge(report.tally);
    }
    for fault in Fault::all() {
        assert!(tally.0.contains_key(&("faults", format!("{fault:?}"))), "no run had a {fault:?}");
    }
}

#[test]
fn nodes_say_what_they_wait_for_when_the_earlier_cluster_undoes_a_replacement() {
    let report = run(9927, None);
    assert!(report.violation.is_none());
    let limit = ("limits met", "replacement lost to the earlier cluster".into());
    assert!(report.tally.0.contains_key(&limit), "this run no longer meets the case; find one that does");
}

#[test]
fn a_replay_gives_the_same_trace() {
    let reports: Vec<_> = (0..10).map(|number| run(number, None)).collect();
    for (number, report) in (0..).zip(&reports) {
        assert_eq!(&run(number, None), report, "run {number}");
    }
    assert_ne!(reports[0].trace, reports[1].trace);
}
