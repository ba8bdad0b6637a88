//! Who may order a restore, whom the order stops, and which data the cluster comes back from.

use super::clauses::RestoreClause;
use crate::model::backup::{BackupId, DatastoreKind, Manifest, Server};
use crate::model::restore::{Answer, RestoreOrder};
use crate::problem::Problem;
use crate::spec::{Release, Span, Spec};
use std::net::IpAddr;
use std::time::Duration;

/// No era has as many writes.
pub const REVISIONS_PER_ERA: u64 = 1_000_000_000;
/// A server without a quorum says so this often.
pub const OUTAGE_REPORTS: Duration = Duration::from_secs(5);
const FRESH: Duration = Duration::from_secs(30);

/// What is added to the source's revision, so that the new era begins above every earlier one.
pub fn revision_bump(source: &BackupId, era: u64) -> u64 {
    let eras = if RestoreClause::RevisionsRise.holds() { era.saturating_sub(source.edition.era) } else { 1 };
    eras * REVISIONS_PER_ERA
}

/// Why the cluster of `spec` cannot run on this backup's data.
pub fn misfit(manifest: &Manifest, spec: &Spec) -> Option<Problem> {
    let Manifest { name, version, .. } = manifest;
    let wanted = if let Release::Exact(wanted) = spec.version { wanted } else { *version };
    let (cause, fix) = if *name != spec.name || manifest.distribution != spec.distribution {
        (format!("is of another cluster, {name}"), "use that cluster's own settings".into())
    } else if manifest.datastore == DatastoreKind::External {
        let fix = "restore the datastore with its own tools; `nodeseed backup DIR --export` gives the keys";
        ("holds only keys, since the datastore is external".into(), fix.into())
    } else if version.minor > wanted.minor {
        (
            format!("is from Kubernetes {version}, which is newer than {wanted}"),
            format!("set `version` to {version}"),
        )
    } else if version.minor + 1 < wanted.minor {
        (format!("is from Kubernetes {version}, too old for {wanted}"), "choose a later backup".into())
    } else {
        return None;
    };
    Some(Problem::new(format!("the backup {} {cause}", manifest.id()), fix))
}

/// Whether the operator's order may go out. `healthy` of the `awaited` servers last said that they had a quorum.
pub fn may_order(is_chosen: bool, api_answers: bool, healthy: usize, awaited: usize) -> bool {
    is_chosen || !(api_answers || 2 * healthy > awaited) || !RestoreClause::QuorumNeedsChoice.holds()
}

/// A server's latest word.
pub struct Heard {
    pub address: IpAddr,
    pub age: Duration,
    pub is_healthy: bool,
    /// For how long it has seen no quorum, as a member or as a blank machine.
    pub outage: Option<Duration>,
}

/// Whether the server at `own` orders a restore by itself. `listed` must have been read after `heard`.
pub fn is_lost(own: IpAddr, heard: &[Heard], listed: &[IpAddr], after: Span) -> bool {
    let fresh = || heard.iter().filter(|it| it.age <= FRESH);
    let has_waited = |outage: Duration| after.has_passed(outage) || !RestoreClause::OutageLasts.holds();
    let is_down =
        |address: &IpAddr| fresh().any(|it| it.address == *address && it.outage.is_some_and(has_waited));
    let has_doubter = || fresh().any(|it| it.is_healthy) || !listed.iter().all(is_down);
    listed.contains(&own) && is_down(&own) && !(has_doubter() && RestoreClause::AllAgreeOnOutage.holds())
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// For this.
    Wait(String),
    NoData,
    /// This server may claim, and restores from this.
    Restore(BackupId),
}

/// `answers` are newest first. `listed` is `autoRestore.servers`, read after them, for an unattended order.
pub fn roll_call(order: &RestoreOrder, own: &Answer, answers: &[Answer], listed: &[IpAddr]) -> Verdict {
    let mut present = vec![own];
    for answer in answers.iter().filter(|answer| answer.era == own.era) {
        // What a machine held before it was re-imaged, or destroyed, is lost.
        let exists = !order.is_unattended || answer.server.address.is_some_and(|it| listed.contains(&it));
        if exists && present.iter().all(|later| !later.server.is_same(&answer.server)) {
            present.push(answer);
        }
    }
    let rank = |answer: &Answer| answer.holds.as_ref().map(BackupId::rank);
    let shared = order.backup.as_ref().filter(|_| order.is_shared);
    let best = present.iter().filter(|it| rank(it).is_some() && rank(it) >= shared.map(BackupId::rank));
    let best =
        best.max_by_key(|it| rank(it)).filter(|_| RestoreClause::NewestDataWins.holds() || shared.is_none());

    let (expected, clause) = if order.is_unattended {
        (Vec::from_iter(listed.iter().copied().map(Server::at)), RestoreClause::ListedServersAnswer)
    } else {
        let known = order.awaited.iter().chain(best.into_iter().flat_map(|best| &best.peers));
        (known.filter(|server| !order.is_gone(server)).cloned().collect(), RestoreClause::KnownServersAnswer)
    };
    let mut silent: Vec<&Server> = Vec::new();
    for server in expected.iter().filter(|_| clause.holds()) {
        if present.iter().map(|it| &it.server).chain(silent.iter().copied()).all(|it| !it.is_same(server)) {
            silent.push(server);
        }
    }
    if !silent.is_empty() {
        let remedy =
            if order.is_unattended { "leave `autoRestore.servers`" } else { "be named in `restore --gone`" };
        return Verdict::Wait(format!(
            "{} to answer the order to restore, or to {remedy}",
            Vec::from_iter(silent.iter().map(ToString::to_string)).join(", ")
        ));
    }
    match (best.filter(|_| !order.is_chosen || shared.is_none()), shared) {
        (Some(best), _) if rank(best) == rank(own) => {
            own.holds.clone().map_or(Verdict::NoData, Verdict::Restore)
        }
        (Some(best), _) if rank(best) > shared.map(BackupId::rank) => {
            Verdict::Wait(format!("{} to restore, as it has the data", best.server))
        }
        (_, shared) => shared.cloned().map_or(Verdict::NoData, Verdict::Restore),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;
    use nodeseed_protocol::Edition;

    fn address(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    fn server(number: u8) -> Server {
        Server {
            id: Some(number.to_string()),
            name: Some(format!("s{number}")),
            address: Some(address(number)),
        }
    }

    fn data(era: u64, revision: u64) -> BackupId {
        BackupId::new(Timestamp::UNIX_EPOCH, "c", Edition { era, revision: 1 }, revision)
    }

    fn answer(number: u8, holds: Option<BackupId>) -> Answer {
        Answer { era: 3, server: server(number), holds, peers: Vec::new() }
    }

    fn order(gone: &[&str]) -> RestoreOrder {
        let (awaited, gone) = ([1, 2, 3].map(server).into(), gone.iter().map(|it| (*it).into()).collect());
        RestoreOrder { backup: Some(data(2, 50)), is_shared: true, awaited, gone, ..RestoreOrder::default() }
    }

    fn awaited(verdict: Verdict) -> String {
        let Verdict::Wait(words) = verdict else { panic!("{verdict:?}") };
        words.split(" to ").next().unwrap().into()
    }

    #[test]
    fn nobody_restores_until_each_server_has_answered_in_this_era_or_is_gone() {
        let (own, stale) = (answer(9, None), Answer { era: 2, ..answer(1, None) });
        assert_eq!(awaited(roll_call(&order(&["s2"]), &own, &[stale], &[])), "s1, s3");
        let reimaged = Answer { server: Server { id: Some("new".into()), ..server(1) }, ..own.clone() };
        let namesake = Answer { server: Server { name: Some("s3".into()), ..server(8) }, ..own.clone() };
        let answers = [reimaged, namesake, answer(1, Some(data(2, 99)))];
        assert_eq!(awaited(roll_call(&order(&["s2"]), &own, &answers, &[])), "s3");
        assert_eq!(
            roll_call(&order(&["s2", "10.0.0.3"]), &own, &answers, &[]),
            Verdict::Restore(data(2, 50))
        );
        // A survivor knows of a server that joined after the backup.
        let survivor = Answer { peers: vec![Server::at(address(4))], ..answer(1, Some(data(2, 99))) };
        assert_eq!(awaited(roll_call(&order(&["s2", "s3"]), &survivor, &[], &[])), "10.0.0.4");
    }

    #[test]
    fn the_newest_data_wins_unless_the_operator_chose() {
        let order = order(&["s1", "s2", "s3"]);
        let answers = [answer(1, Some(data(2, 60))), answer(2, Some(data(1, 999))), answer(3, None)];
        let verdict = |order: &RestoreOrder, own: usize| roll_call(order, &answers[own], &answers, &[]);
        assert_eq!(verdict(&order, 0), Verdict::Restore(data(2, 60)));
        assert_eq!([1, 2].map(|own| awaited(verdict(&order, own))), ["s1", "s1"]);
        for other in [
            RestoreOrder { is_chosen: true, ..order.clone() },
            RestoreOrder { backup: Some(data(2, 70)), ..order.clone() },
        ] {
            assert!(
                (0..3).all(|own| verdict(&other, own) == Verdict::Restore(other.backup.clone().unwrap()))
            );
        }
        assert_eq!(
            roll_call(&RestoreOrder { backup: None, ..order }, &answers[2], &[], &[]),
            Verdict::NoData
        );
    }

    #[test]
    fn unattended_only_the_list_says_who_exists() {
        let order = RestoreOrder { is_unattended: true, ..order(&[]) };
        let (own, destroyed) = (answer(7, None), [answer(1, Some(data(2, 99)))]);
        assert_eq!(awaited(roll_call(&order, &own, &destroyed, &[7, 8].map(address))), "10.0.0.8");
        assert_eq!(roll_call(&order, &own, &destroyed, &[address(7)]), Verdict::Restore(data(2, 50)));
    }

    #[test]
    fn a_cluster_is_lost_only_on_the_fresh_word_of_every_listed_machine() {
        let heard = |number, age, outage: Option<u64>| Heard {
            address: address(number),
            age: Duration::from_secs(age),
            is_healthy: outage.is_none(),
            outage: outage.map(Duration::from_secs),
        };
        for (other, listed, lost) in [
            (heard(2, 1, Some(600)), &[1, 2][..], true),
            (heard(2, 1, Some(599)), &[1, 2], false),
            (heard(2, 31, Some(600)), &[1, 2], false),
            (heard(2, 1, Some(600)), &[1, 2, 3], false),
            (heard(2, 1, Some(600)), &[2], false),
            (heard(2, 1, None), &[1], false),
            (heard(2, 900, None), &[1], true),
        ] {
            let listed = Vec::from_iter(listed.iter().copied().map(address));
            assert_eq!(
                is_lost(address(1), &[heard(1, 0, Some(700)), other], &listed, Span::Seconds(600)),
                lost
            );
        }
    }
}
