//! Keeps a checkout from undoing a change that it has not seen.

use super::change::{Difference, differences, differences_in_clear};
use anyhow::{Result, ensure};
use nodeseed_core::model::changes::ChangeHistory;
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::Spec;
use serde_json::Value;

/// For a checkout that has no other proof of having seen the latest change.
pub(crate) fn check(history: &ChangeHistory, from: &Spec, to: &Spec) -> Result<()> {
    let undone = undone_keys(history, from, to);
    let lines = differences(from, to).into_iter().filter(|difference| undone.contains(&difference.key));
    ensure!(
        undone.is_empty(),
        BadInput(format!(
            "this directory has not seen the cluster's latest change, and would undo:\n{}\
             nothing was changed\n\
             fix: pull that change, and in a shallow clone fetch the history; to undo it on purpose, add --force",
            lines.map(|difference| format!("  {difference}\n")).collect::<String>()
        ))
    );
    Ok(())
}

fn undone_keys(history: &ChangeHistory, from: &Spec, to: &Spec) -> Vec<String> {
    let changed = differences_in_clear(from, to);
    if changed.iter().all(|difference| !history.telling_keys.contains(&difference.key)) {
        return Vec::new();
    }
    let undoes = |difference: &Difference| {
        history.is_former_value(&difference.key, &difference.to)
            || (history.has_changed(&difference.key) && may_lose_a_part(difference))
    };
    changed.into_iter().filter(undoes).map(|difference| difference.key).collect()
}

/// A list, a file or a chart is new after any edit, also one made to an outdated copy.
fn may_lose_a_part(Difference { key, from, to }: &Difference) -> bool {
    match (from, to) {
        (Some(Value::Array(from)), Some(Value::Array(to))) => from.iter().any(|item| !to.contains(item)),
        (Some(Value::String(from)), _) => from.trim().contains('\n') || key.ends_with(".chart.archive"),
        (from, to) => from.is_some() && to.is_none(),
    }
}

/// `id` names the change, if there is one. `commit` holds `to`.
pub(crate) fn record(history: &mut ChangeHistory, from: &Spec, to: &Spec, id: &str, commit: Option<&str>) {
    let (changed, fetched) = (differences_in_clear(from, to), to.fetched_keys());
    if !changed.is_empty() {
        // An outdated checkout may hold a former value as well, and fetches the same secrets as any other.
        let tells = |it: &Difference| !history.is_former_value(&it.key, &it.to) && !fetched.contains(&it.key);
        if changed.iter().any(tells) {
            history.telling_keys.clear();
        }
        history.begin_change(id, from);
    }
    for Difference { key, from, .. } in changed {
        history.note_former_value(&key, &from);
        history.telling_keys.insert(key);
    }
    if let Some(commit) = commit {
        history.note_commit(commit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::change::tests::spec;

    /// `env.TOKEN` comes by reference.
    fn with(pool: &str) -> Spec {
        let fetched = Some(["pools.server.env.TOKEN".into()].into());
        Spec { fetched, ..spec("k3s", &format!("pools: {{server: {{{pool}}}}}")) }
    }

    #[test]
    fn only_a_spec_that_may_be_outdated_is_kept_from_going_back() {
        let file = |text: &str| format!("files: [{{path: /a, content: \"{text}\"}}]");
        let (one, two, fork) = (file("a\\nb"), file("a\\nb\\nc"), file("A\\nb"));
        let list = |items: &str| format!("host: {{modules: [{items}]}}");
        let (short, long) = (list("a"), list("a, b"));
        for (story, applied, offered, undone) in [
            ("no change is known", &["labels: {a: x}"][..], "", ""),
            ("outdated", &["", "labels: {a: x}"], "", "labels.a"),
            ("outdated, with an edit of its own", &["", "labels: {a: x}"], "labels: {b: x}", "labels.a"),
            ("outdated by two", &["batch: 1", "batch: 2", "batch: 3"], "batch: 1", "batch"),
            ("it would bring back what was dropped", &["batch: 1", ""], "batch: 1", "batch"),
            ("a pipeline's next value", &["batch: 1", "batch: 2"], "batch: 3", ""),
            (
                "it holds the latest change",
                &["", "batch: 1", "batch: 1, labels: {a: x}"],
                "labels: {a: x}",
                "",
            ),
            (
                "it happens to agree with a change that went back",
                &["batch: 1", "batch: 2, labels: {a: x}", "batch: 1, labels: {a: x}"],
                "batch: 1",
                "labels.a",
            ),
            (
                "it agrees only on a secret that it fetched",
                &["env: {TOKEN: a}", "env: {TOKEN: a}, batch: 1", "env: {TOKEN: b}, batch: 1"],
                "env: {TOKEN: b}",
                "batch",
            ),
            ("an edit of an outdated file", &[&one, &two], &fork, "files[0].content"),
            ("an edit of an outdated list", &[&short, &long], &list("a, c"), "host.modules"),
            ("a longer list", &[&short, &long], &list("a, b, c"), ""),
        ] {
            let (specs, mut history) =
                (Vec::from_iter(applied.iter().map(|pool| with(pool))), ChangeHistory::default());
            specs.windows(2).for_each(|pair| record(&mut history, &pair[0], &pair[1], "id", None));
            let keys = undone_keys(&history, &specs[specs.len() - 1], &with(offered)).join(" ");
            assert_eq!(keys.replace("pools.server.", ""), undone, "{story}");
        }
    }

    #[test]
    fn a_commit_counts_only_until_the_next_change() {
        let mut history = ChangeHistory::default();
        record(&mut history, &with(""), &with("batch: 1"), "first", Some("c1"));
        record(&mut history, &with("batch: 1"), &with("batch: 1"), "none", Some("c2"));
        assert_eq!((history.latest.as_deref(), history.commits.join(" ")), (Some("first"), "c1 c2".into()));
        record(&mut history, &with("batch: 1"), &with("batch: 2"), "second", None);
        assert_eq!((history.latest.as_deref(), history.commits.len()), (Some("second"), 0));
    }
}
