//! From a file to a document that is known to be right, or to every mistake in it.

use super::mistake::Collector;
use super::mistake::child_key;
use super::schema::Kind;
use super::tree::Item;
use super::{Mistake, Mistakes, NodeDocument, Release, Spec, check, pass_through, set, shape};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::RefCell;

/// `file` only names the document in mistakes.
pub fn read_cluster(file: &str, tree: Item, sets: &[String]) -> Result<Spec, Mistakes> {
    read(Kind::Cluster, file, tree, sets, false)
}

/// The user-data of a node that `has_begun` cannot change any more, so it is held only to what makes it readable.
pub fn read_node(file: &str, tree: Item, sets: &[String], has_begun: bool) -> Result<NodeDocument, Mistakes> {
    let mut document: NodeDocument = read(Kind::Node, file, tree, sets, has_begun)?;
    if let Some(hash) = document.join.as_mut().and_then(|join| join.ca_hash.as_mut()) {
        hash.make_ascii_lowercase();
    }
    Ok(document)
}

fn read<T: DeserializeOwned>(
    kind: Kind,
    file: &str,
    mut tree: Item,
    sets: &[String],
    has_begun: bool,
) -> Result<T, Mistakes> {
    if tree.is_null() {
        let fix = "start it with `apiVersion: nodeseed/v1`; `nodeseed init` writes examples";
        return Err(Mistake::new(file, None, "the document is empty", fix).into());
    }
    let other = if kind == Kind::Node { Kind::Cluster } else { Kind::Node };
    if let Some(given) = tree.get("kind").filter(|_| is_kind(&tree, other)) {
        let cause = format!("this is a {} document", other.name());
        let mistake = Mistake::new(file, given.line, cause, format!("give one of kind {}", kind.name()));
        return Err(Mistake { key: "kind".into(), ..mistake }.into());
    }
    let schema = kind.schema();
    let mut mistakes: Vec<_> =
        sets.iter().filter_map(|set| set::apply(&mut tree, set, &schema).err()).collect();
    let mut report = Collector::new(file);
    report.locate("", tree.line);
    let mut value = shape::fit(&mut report, "", &tree, &schema);
    let report = RefCell::new(report);
    if has_begun {
        check::document(kind, &value, &report);
        fit_pass_through(&mut Collector::new(file), kind, &mut value);
    } else {
        fit_pass_through(&mut report.borrow_mut(), kind, &mut value);
        check::document(kind, &value, &report);
        check::effects(kind, &value, &report);
    }
    mistakes.extend(report.into_inner().finish().err().into_iter().flat_map(|found| found.0));
    if !mistakes.is_empty() {
        return Err(Mistakes(mistakes));
    }
    // serde's own message would quote the value.
    let fix = "compare it with `nodeseed schema`";
    serde_json::from_value(value).map_err(|_| Mistake::new(file, None, "does not fit the schema", fix).into())
}

fn fit_pass_through(report: &mut Collector, kind: Kind, document: &mut Value) {
    let version = [&document["version"], &document["cluster"]["version"]].into_iter().find_map(Value::as_str);
    let release = version.and_then(|text| text.parse::<Release>().ok());
    let fit_spec = |report: &mut Collector, place: &str, spec: &mut Value, machine: Option<&mut Value>| {
        pass_through::fit(report, place, spec, release.as_ref());
        for (name, pool) in spec.get_mut("pools").and_then(Value::as_object_mut).into_iter().flatten() {
            pass_through::fit(report, &child_key(&child_key(place, "pools"), name), pool, release.as_ref());
        }
        pass_through::take_ours(report, place, spec, machine);
    };
    if kind == Kind::Cluster {
        return fit_spec(report, "", document, None);
    }
    let Some(sections) = document.as_object_mut() else { return };
    let mut machine = sections.remove("node");
    if let Some(machine) = &mut machine {
        pass_through::fit(report, "node", machine, release.as_ref());
        pass_through::take_address(machine);
    }
    if let Some(spec) = sections.get_mut("cluster") {
        fit_spec(report, "cluster", spec, machine.as_mut());
    }
    sections.extend(machine.map(|machine| ("node".into(), machine)));
}

pub fn is_kind(tree: &Item, kind: Kind) -> bool {
    tree.get("kind").and_then(Item::text).is_some_and(|given| given.eq_ignore_ascii_case(kind.name()))
}
