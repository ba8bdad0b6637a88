//! From a file to a document that is known to be right, or to every mistake in it.

use super::mistake::Collector;
use super::schema::Kind;
use super::tree::Item;
use super::{Mistake, Mistakes, NodeDocument, Spec, check, set, shape};
use serde::de::DeserializeOwned;
use std::cell::RefCell;

/// `file` only names the document in mistakes.
pub fn read_cluster(file: &str, tree: Item, sets: &[String]) -> Result<Spec, Mistakes> {
    read(Kind::Cluster, file, tree, sets)
}

pub fn read_node(file: &str, tree: Item, sets: &[String]) -> Result<NodeDocument, Mistakes> {
    let mut document: NodeDocument = read(Kind::Node, file, tree, sets)?;
    if let Some(hash) = document.join.as_mut().and_then(|join| join.ca_hash.as_mut()) {
        hash.make_ascii_lowercase();
    }
    Ok(document)
}

fn read<T: DeserializeOwned>(kind: Kind, file: &str, mut tree: Item, sets: &[String]) -> Result<T, Mistakes> {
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
    let value = shape::fit(&mut report, "", &tree, &schema);
    let report = RefCell::new(report);
    check::document(kind, &value, &report);
    mistakes.extend(report.into_inner().finish().err().into_iter().flat_map(|found| found.0));
    if !mistakes.is_empty() {
        return Err(Mistakes(mistakes));
    }
    // serde's own message would quote the value.
    let fix = "compare it with `nodeseed schema`";
    serde_json::from_value(value).map_err(|_| Mistake::new(file, None, "does not fit the schema", fix).into())
}

pub fn is_kind(tree: &Item, kind: Kind) -> bool {
    tree.get("kind").and_then(Item::text).is_some_and(|given| given.eq_ignore_ascii_case(kind.name()))
}
