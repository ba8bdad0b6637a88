//! The YAML form of an inventory, and of a file of variables.

use super::{Listing, Variable, Variables, values};
use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::{Content, Entry, Item};

pub(crate) const DYNAMIC_FIX: &str = "import what `ansible-inventory -i INVENTORY --list --yaml` prints";

pub(crate) fn read(file: &str, tree: &Item, listing: &mut Listing) -> Result<(), Mistake> {
    if let Some(plugin) = tree.get("plugin").filter(|plugin| plugin.text().is_some()) {
        return Err(Mistake::new(
            file,
            plugin.line,
            "a dynamic inventory, and import runs none",
            DYNAMIC_FIX,
        ));
    }
    entries(file, tree, "groups")?.iter().try_for_each(|entry| group(file, entry, listing))
}

fn group(file: &str, Entry { key: name, value, .. }: &Entry, listing: &mut Listing) -> Result<(), Mistake> {
    listing.group(name);
    for part in entries(file, value, "hosts, children and vars")? {
        let refuse = |(cause, fix): super::Fault| Mistake::new(file, part.line, cause, fix);
        match (part.key.to_ascii_lowercase().as_str(), part.value.text().filter(|_| !part.value.is_null())) {
            ("vars", _) => listing.group(name).variables.extend(variables(file, &part.value)?),
            ("hosts", Some(host)) => listing.add_hosts(name, host, &Variables::new()).map_err(refuse)?,
            ("hosts", None) => {
                for host in entries(file, &part.value, "hosts")? {
                    let added = listing.add_hosts(name, &host.key, &variables(file, &host.value)?);
                    added.map_err(|fault| Mistake { line: host.line, ..refuse(fault) })?;
                }
            }
            ("children", Some(child)) => listing.add_child(name, child),
            ("children", None) => {
                for child in entries(file, &part.value, "groups")? {
                    listing.add_child(name, &child.key);
                    group(file, child, listing)?;
                }
            }
            _ => return Err(refuse(("not a key of a group".into(), "put it under hosts, children or vars"))),
        }
    }
    Ok(())
}

pub(crate) fn variables(file: &str, tree: &Item) -> Result<Variables, Mistake> {
    let variable = |entry: &Entry| {
        let value = values::from_tree(&entry.value);
        (entry.key.clone(), Variable { value, file: file.into(), line: entry.line })
    };
    Ok(entries(file, tree, "variables")?.iter().map(variable).collect())
}

fn entries<'a>(file: &str, node: &'a Item, of: &str) -> Result<&'a [Entry], Mistake> {
    match &node.content {
        Content::Map(entries) => Ok(entries),
        _ if node.is_null() => Ok(&[]),
        _ => Err(Mistake::new(
            file,
            node.line,
            format!("not a map of {of}"),
            "write `name:` lines, with no dashes",
        )),
    }
}
