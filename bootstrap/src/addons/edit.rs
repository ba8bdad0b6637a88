//! Looks into the objects of a manifest, and changes them.

use super::addon::Edit;
use anyhow::{Context, Result};
use nodeseed_core::spec::manifest::Object;
use serde_json::Value;

pub(super) fn edit(objects: &mut [Object], Edit { kind, name, pointer, key, value }: &Edit) -> Result<()> {
    let missing = || format!("it has no {kind} {name} with {pointer}, which nodeseed must change");
    let is_meant = |object: &&mut Object| object.reference.kind == *kind && object.reference.name == *name;
    let object = objects.iter_mut().find(is_meant).with_context(missing)?;
    let map = object.value.pointer_mut(pointer).and_then(Value::as_object_mut).with_context(missing)?;
    match (map.entry(*key).or_insert(Value::Null), value) {
        (Value::Array(items), Value::Array(added)) => items.extend(added.iter().cloned()),
        (slot, _) => *slot = value.clone(),
    }
    object.text = object.value.to_string();
    Ok(())
}

/// The images of every container in it.
pub(super) fn images(value: &Value) -> Vec<String> {
    let containers =
        ["containers", "initContainers"].into_iter().filter_map(|key| value[key].as_array()).flatten();
    let own = containers.filter_map(|container| container["image"].as_str().map(str::to_owned));
    own.chain(value.as_object().into_iter().flat_map(|map| map.values()).flat_map(images)).collect()
}
