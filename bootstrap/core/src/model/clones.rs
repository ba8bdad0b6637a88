//! Machines that were cloned with their ids. Nodes go by random keys, so this only warns.

use super::status::NodeStatus;
use crate::problem::Problem;
use std::collections::BTreeMap;

const MOST_NAMED: usize = 5;

/// One for each id that several machines have.
pub fn warnings<'a>(nodes: impl Iterator<Item = &'a NodeStatus>) -> Vec<Problem> {
    const MACHINE: (&str, &str) = (
        "/etc/machine-id, from which DHCP leases and bridges' addresses follow",
        "run `nodeseed node reset --for-image` before taking an image",
    );
    const HARDWARE: (&str, &str) = (
        "hardware id (product_uuid), by which Kubernetes' plugins tell machines apart",
        "give each its own in the hypervisor or firmware",
    );
    let mut holders: BTreeMap<_, BTreeMap<_, &str>> = BTreeMap::new();
    for node in nodes {
        // A machine that was reset or re-imaged reports as a second node, and is no clone of itself.
        let Some(machine) = node.ids.cards.clone().or(node.address.map(|it| it.to_string())) else {
            continue;
        };
        for (kind, id) in [(MACHINE, &node.ids.machine), (HARDWARE, &node.ids.hardware)] {
            if let Some(id) = id {
                holders.entry((kind, id)).or_default().insert(machine.clone(), &node.name);
            }
        }
    }
    let shared = holders.into_iter().filter(|(_, machines)| machines.len() > 1);
    shared
        .map(|(((what, fix), _), machines)| {
            let mut names: Vec<_> = machines.into_values().collect();
            names.sort_unstable();
            let more = if names.len() > MOST_NAMED { ", ..." } else { "" };
            let some = names[..names.len().min(MOST_NAMED)].join(", ");
            Problem::new(format!("{} machines ({some}{more}) have the same {what}", names.len()), fix)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::status::MachineIds;

    fn causes(nodes: &[[&str; 4]]) -> Vec<String> {
        let status = |[name, ids @ ..]: &[&str; 4]| {
            let [machine, hardware, cards] = ids.map(|id| (!id.is_empty()).then(|| id.to_owned()));
            NodeStatus {
                name: (*name).into(),
                ids: MachineIds { machine, hardware, cards },
                ..Default::default()
            }
        };
        let nodes: Vec<_> = nodes.iter().map(status).collect();
        warnings(nodes.iter()).into_iter().map(|problem| problem.cause).collect()
    }

    #[test]
    fn each_shared_id_names_its_machines() {
        let found = causes(&[["b", "m1", "h1", "c1"], ["a", "m1", "h2", "c2"], ["c", "m2", "h2", "c3"]]);
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(found[0].starts_with("2 machines (a, b) have the same /etc/machine-id"), "{found:?}");
        assert!(found[1].starts_with("2 machines (a, c) have the same hardware id"), "{found:?}");
    }

    #[test]
    fn neither_a_machines_earlier_life_nor_a_missing_id_is_a_clone() {
        assert_eq!(causes(&[["old", "m1", "h1", "c1"], ["new", "m2", "h1", "c1"]]), [""; 0]);
        assert_eq!(causes(&[["a", "", "", "c1"], ["b", "", "", "c2"]]), [""; 0]);
    }
}
