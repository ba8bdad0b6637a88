//! Whether the keeper has carried a change of the add-ons out. Until it has, their statuses may be of the earlier spec.

use super::catalog;
use super::record::Record;
use crate::distro::LocalNode;
use nodeseed_protocol::Edition;
use std::collections::BTreeMap;

pub(crate) struct Change {
    /// By name: the digest and the number of stages, or None for one that is dropped.
    touched: BTreeMap<String, Option<(String, usize)>>,
    /// The last edition that had the earlier spec.
    before: Edition,
}

impl Change {
    /// From a server of each spec.
    pub(crate) fn new(from: &LocalNode, to: &LocalNode, before: Edition) -> Self {
        let [from, to] = [from, to].map(catalog::of);
        let mut touched: BTreeMap<_, _> = from.iter().map(|addon| (addon.name.clone(), None)).collect();
        for addon in to {
            match from.iter().any(|old| old.name == addon.name && old.stages == addon.stages) {
                true => touched.remove(&addon.name),
                false => touched.insert(addon.name.clone(), Some((addon.digest(), addon.stages.len()))),
            };
        }
        Self { touched, before }
    }

    /// The names of those that are not through yet. The seed, which has `shown`, hears of a removal a moment later.
    pub(crate) fn unfinished(&self, records: &[Record], shown: &[&str]) -> Vec<&str> {
        let is_through = |name: &str, wanted: &Option<(String, usize)>| {
            match (records.iter().find(|record| record.name == name), wanted) {
                (Some(record), Some((digest, stages))) if record.digest == *digest => record.done >= *stages,
                // A keeper of another version may make other stages of the same spec.
                (Some(record), Some(_)) => record.edition > self.before,
                (record, wanted) => record.is_none() && wanted.is_none() && !shown.contains(&name),
            }
        };
        let unfinished = self.touched.iter().filter(|(name, wanted)| !is_through(name, wanted));
        unfinished.map(|(name, _)| name.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_add_on_is_through_once_its_record_says_so() {
        let edition = |revision| Edition { era: 1, revision };
        for (story, wanted, found, is_through) in [
            ("new, not begun", Some("new"), None, false),
            ("changed, not begun", Some("new"), Some(("old", 3, 4)), false),
            ("under way", Some("new"), Some(("new", 2, 5)), false),
            ("done", Some("new"), Some(("new", 3, 5)), true),
            ("taken up by another version", Some("new"), Some(("other", 0, 5)), true),
            ("dropped, still there", None, Some(("", 0, 5)), false),
            ("dropped, gone", None, None, true),
        ] {
            let touched = [("shop".into(), wanted.map(|digest| (digest.into(), 3)))].into();
            let record = found.map(|(digest, done, revision)| {
                let mut record = Record::default();
                (record.name, record.digest) = ("shop".into(), digest.into());
                (record.done, record.edition) = (done, edition(revision));
                record
            });
            let change = Change { touched, before: edition(4) };
            assert_eq!(change.unfinished(record.as_slice(), &[]).is_empty(), is_through, "{story}");
        }
    }

    #[test]
    fn a_dropped_add_on_is_not_through_while_the_seed_shows_it() {
        let change =
            Change { touched: [("shop".into(), None)].into(), before: Edition { era: 1, revision: 4 } };
        assert_eq!(change.unfinished(&[], &["shop"]), ["shop"]);
    }
}
