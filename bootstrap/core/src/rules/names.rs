//! Who may have a Node's name. A silent agent's passes only to the same machine, and a live node's to nobody.

use crate::model::node::{Machine, Node};
use crate::model::roster::Roster;
use crate::problem::Problem;
use jiff::{SignedDuration, Timestamp};

const RENAME: &str = "give each machine its own host name, or set `name: \"{hostname}-{id}\"`";

/// Local volumes are bound to a Node's name, so a machine that only reboots must find its own still there.
pub fn may_pass(holder: &Node, claimant: &Machine) -> bool {
    let known = &holder.machine;
    let has_its_address = known.address.is_some() && known.address == claimant.address;
    // Clones may share a board's id, so all that both tell of must agree.
    let board = known.board.as_ref().zip(claimant.board.as_ref()).map(|(one, other)| one == other);
    let cards = (!known.cards.is_empty() && !claimant.cards.is_empty())
        .then(|| !known.cards.is_disjoint(&claimant.cards));
    let has_its_hardware = board.into_iter().chain(cards).min() == Some(true);
    !holder.is_live() && (has_its_address || has_its_hardware)
}

/// What the keeper does about a machine's claim to a name.
#[derive(Debug, PartialEq)]
pub enum Claim<'a> {
    RemoveHolder(&'a Node),
    Refuse,
    /// The name is free, or a server's.
    Ignore,
}

pub fn judge_claim<'a>(holder: Option<&'a Node>, roster: &Roster, claimant: &Machine) -> Claim<'a> {
    match holder.filter(|holder| !holder.labels.is_server && !roster.is_server(&holder.name)) {
        Some(holder) if may_pass(holder, claimant) => Claim::RemoveHolder(holder),
        Some(_) => Claim::Refuse,
        None => Claim::Ignore,
    }
}

/// What a node that is about to join does about its name.
#[derive(Debug, PartialEq)]
pub enum Joining {
    Proceed,
    /// Have the keeper remove the holder first.
    Claim,
    Refused(Problem),
}

pub fn for_joiner(holder: Option<&Node>, machine: &Machine, id: &str, is_server: bool) -> Joining {
    let Some(holder) = holder else { return Joining::Proceed };
    let name = &holder.name;
    if is_server && holder.labels.id.as_deref() == Some(id) {
        Joining::Proceed
    } else if holder.is_live() {
        Joining::Refused(taken(holder))
    } else if holder.labels.is_server && !is_server {
        Joining::Refused(Problem::new(format!("{name} is the name of a server"), RENAME))
    } else if !may_pass(holder, machine) {
        Joining::Refused(Problem::new(
            format!("the name {name} belongs to another machine, which is silent and may come back"),
            format!("if that one is gone for good, run `nodeseed remove DIR {name}`; otherwise {RENAME}"),
        ))
    } else if is_server {
        Joining::Proceed
    } else {
        Joining::Claim
    }
}

/// Who has last been given a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// For ever, since Kubernetes cannot revoke its certificate.
    Agent,
    /// It began to join at this time. From then until it has a Node, nothing else shows that the name is taken.
    Server(Timestamp),
}

const JOIN_TAKES: SignedDuration = SignedDuration::from_hours(1);

/// None if a node of that role may not have the name.
pub fn next_owner(owner: Option<Owner>, is_server: bool, now: Timestamp) -> Option<Owner> {
    match (owner, is_server) {
        (Some(Owner::Agent), true) => None,
        (_, true) => Some(Owner::Server(now)),
        (Some(Owner::Server(since)), false) if now.duration_since(since) < JOIN_TAKES => None,
        (_, false) => Some(Owner::Agent),
    }
}

/// What a server is called whose own name has been an agent's. No agent can guess it.
pub fn name_with_id(name: &str, id: &str) -> String {
    let (start, end) = (name.get(..54).unwrap_or(name), id.get(..8).unwrap_or(id));
    format!("{}-{end}", start.trim_end_matches(['-', '.']))
}

pub fn taken(holder: &Node) -> Problem {
    Problem::new(
        format!("another running node is named {}", holder.name),
        format!("{RENAME}; a re-imaged machine gets its name back within about a minute"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::Labels;
    use crate::model::roster::Entry;

    fn at(last: u8) -> Machine {
        Machine { address: Some([10, 0, 0, last].into()), ..Machine::default() }
    }

    fn holder(is_server: bool, is_live: bool) -> Node {
        let silent_since = (!is_live).then_some(Timestamp::MIN);
        Node {
            labels: Labels { id: Some("holder".into()), is_server, ..Labels::default() },
            silent_since,
            machine: at(1),
            ..Node::default()
        }
    }

    #[test]
    fn neither_role_takes_the_name_of_another_machine() {
        for (holder, is_server, id, address, words) in [
            (None, false, "new", 2, "Proceed"),
            (Some(holder(false, false)), false, "new", 1, "Claim"),
            (Some(holder(false, false)), false, "new", 2, "belongs to another machine"),
            (Some(holder(false, false)), true, "new", 2, "belongs to another machine"),
            (Some(holder(false, true)), false, "new", 1, "another running node"),
            (Some(holder(true, false)), true, "new", 1, "Proceed"),
            (Some(holder(true, false)), true, "new", 2, "belongs to another machine"),
            (Some(holder(true, false)), false, "new", 1, "the name of a server"),
            (Some(holder(true, true)), true, "new", 1, "another running node"),
            (Some(holder(true, true)), true, "holder", 2, "Proceed"),
        ] {
            let decided = format!("{:?}", for_joiner(holder.as_ref(), &at(address), id, is_server));
            assert!(decided.contains(words), "{words}: {decided}");
        }
    }

    #[test]
    fn the_keeper_removes_only_a_silent_agent_and_only_for_its_own_machine() {
        let silent = holder(false, false);
        for (holder, address, expected) in [
            (Some(&silent), 1, Claim::RemoveHolder(&silent)),
            (Some(&silent), 2, Claim::Refuse),
            (Some(&holder(false, true)), 1, Claim::Refuse),
            (Some(&holder(true, false)), 1, Claim::Ignore),
            (None, 1, Claim::Ignore),
        ] {
            assert_eq!(judge_claim(holder, &Roster::default(), &at(address)), expected);
        }
        let roster = Roster {
            nodes: [(String::new(), Entry { is_server: true, ..Entry::default() })].into(),
            ..Roster::default()
        };
        assert_eq!(judge_claim(Some(&silent), &roster, &at(1)), Claim::Ignore, "a server without its label");
    }

    #[test]
    fn a_name_never_passes_from_an_agent_to_a_server() {
        let (now, hour) = (Timestamp::from_second(1_800_000_000).unwrap(), SignedDuration::from_hours(1));
        let server = |since| Some(Owner::Server(since));
        for (owner, is_server, expected) in [
            (None, false, Some(Owner::Agent)),
            (None, true, server(now)),
            (Some(Owner::Agent), false, Some(Owner::Agent)),
            (Some(Owner::Agent), true, None),
            (server(now - hour / 2), false, None),
            (server(now - hour), false, Some(Owner::Agent)),
            (server(now - hour), true, server(now)),
        ] {
            assert_eq!(next_owner(owner, is_server, now), expected, "{owner:?} {is_server}");
        }
        assert_eq!(
            name_with_id(&format!("{}-b", "a".repeat(53)), "0123456789"),
            format!("{}-01234567", "a".repeat(53))
        );
    }
}
