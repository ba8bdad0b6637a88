//! When a backup is due, which ones go, and whether there is room for another.

use crate::model::backup::BackupId;
use crate::spec::{Keep, Span};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use nodeseed_protocol::Edition;
use std::collections::BTreeSet;
use std::time::Duration;

const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);
const MIB: u64 = 1 << 20;

/// The cluster's latest in this era. One that a wrong clock has put in the future stands for nothing.
pub fn latest<'a>(stored: &'a [BackupId], cluster: &str, era: u64, now: Timestamp) -> Option<&'a BackupId> {
    let counts = |id: &&BackupId| id.is_of(cluster) && id.edition.era == era && id.time <= now + CLOCK_SKEW;
    stored.iter().filter(counts).max()
}

/// The time until the next backup. None if only a request brings one. `asked` is the edition of the last request.
pub fn due_in(
    latest: Option<&BackupId>,
    every: Span,
    asked: Option<Edition>,
    now: Timestamp,
) -> Option<Duration> {
    if asked.is_some_and(|asked| latest.is_none_or(|id| id.edition < asked)) {
        return Some(Duration::ZERO);
    }
    let Span::Seconds(every) = every else { return None };
    let age = latest.map_or(Duration::MAX, |id| now.duration_since(id.time).unsigned_abs());
    Some(Duration::from_secs(every.into()).saturating_sub(age))
}

/// Those that may go, now that `good` has been read back. No other cluster's ever does.
pub fn expired<'a>(stored: &'a [BackupId], good: &BackupId, keep: Keep) -> Vec<&'a BackupId> {
    let mut own = Vec::from_iter(stored.iter().filter(|id| id.has_cluster_of(good)));
    own.sort_by(|one, other| other.cmp(one));
    // What a restore would choose, and what the last restore has replaced.
    let best_before =
        |era: u64| own.iter().filter(|id| id.edition.era < era).max_by_key(|id| (id.rank(), id.time));
    let mut kept = BTreeSet::from_iter(own.iter().take(keep.last.unwrap_or(24) as usize).copied());
    kept.extend([u64::MAX, good.edition.era].into_iter().filter_map(best_before));
    let mut daily = own.clone();
    daily.dedup_by_key(|id| TimeZone::UTC.to_datetime(id.time).date());
    kept.extend(daily.into_iter().take(keep.daily.unwrap_or(7) as usize));
    own.into_iter().filter(|id| *id != good && !kept.contains(id)).collect()
}

/// What must stay free on a disk of this size, for etcd and so that the kubelet evicts nothing.
pub fn reserve(disk_bytes: u64) -> u64 {
    (disk_bytes / 100 * 15).clamp(256 * MIB, 8192 * MIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(number: i64) -> Timestamp {
        Timestamp::from_second(number * 3600).unwrap()
    }

    fn id(cluster: &str, era: u64, at: i64) -> BackupId {
        BackupId::new(hour(at), cluster, Edition { era, revision: 5 }, at as u64)
    }

    #[test]
    fn a_backup_is_due_by_age_by_request_and_in_a_new_era_whatever_a_wrong_clock_left() {
        let stored = [id("c", 1, 10), id("c", 1, 9000), id("other", 1, 11)];
        let due = |era, every, asked: Option<u64>, now| {
            let asked = asked.map(|revision| Edition { era, revision });
            due_in(latest(&stored, "c", era, hour(now)), every, asked, hour(now))
                .map(|it| it.as_secs() / 3600)
        };
        let every = Span::Seconds(3 * 3600);
        assert_eq!([11, 13].map(|now| due(1, every, None, now)), [Some(2), Some(0)]);
        assert_eq!([5, 6].map(|asked| due(1, every, Some(asked), 11)), [Some(2), Some(0)]);
        assert_eq!(due(2, every, None, 11), Some(0));
        assert_eq!(
            [None, Some(5), Some(6)].map(|asked| due(1, Span::Never, asked, 99)),
            [None, None, Some(0)]
        );
    }

    #[test]
    fn pruning_keeps_the_last_the_daily_the_good_one_and_all_of_other_clusters() {
        let mut stored = Vec::from_iter((0..100).map(|at| id("c", if at < 5 { 1 } else { 2 }, at)));
        stored.push(id("replaced", 1, 1));
        let left = |good: usize, last, daily| {
            let gone = expired(&stored, &stored[good], Keep { last, daily });
            Vec::from_iter(stored.iter().filter(|id| !gone.contains(id)).map(|id| id.revision))
        };
        assert_eq!(left(99, Some(2), Some(3)), [4, 71, 95, 98, 99, 1]);
        assert_eq!(left(50, Some(1), Some(0)), [4, 50, 99, 1]);
        assert_eq!(left(99, None, None).len(), 24 + 3 + 2);
    }
}
