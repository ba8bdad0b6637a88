//! Which rules to add to a firewall, and which to remove. Pure.

use super::tools::{Protocol, RuleSet};
use crate::host::{Needs, PeersKnown};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const FORMAT: u32 = 1;

/// What tells nodeseed's rules from the user's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    format: u32,
    pub added: BTreeSet<String>,
    /// nodeseed 0.1 opened every port to all, and those rules have yet to go.
    pub open_to_all: bool,
}

pub(super) struct Change {
    pub add: Vec<String>,
    pub remove: Vec<String>,
}

impl Record {
    pub(crate) fn parse(stored: &str) -> Option<Self> {
        serde_json::from_str::<Self>(stored).ok().filter(|record| record.format == FORMAT)
    }

    /// That release kept no record. It is known by having trusted the pod network and opened the ports.
    pub(crate) fn first(found: &[(RuleSet, BTreeSet<String>)], needs: &Needs) -> Self {
        let was_here = |(set, present): &(RuleSet, BTreeSet<String>)| {
            trusting(*set, needs).all(|rule| present.contains(&rule))
                && opening_to_all(*set, needs).any(|rule| present.contains(&rule))
        };
        Self { format: FORMAT, added: BTreeSet::new(), open_to_all: found.iter().any(was_here) }
    }

    pub(crate) fn change(&self, set: RuleSet, present: &BTreeSet<String>, needs: &Needs) -> Change {
        let wanted = wanted(set, needs);
        let mut remove = BTreeSet::new();
        if self.open_to_all && needs.peers_known >= PeersKnown::Nearly {
            remove.extend(opening_to_all(set, needs));
        }
        if needs.peers_known == PeersKnown::Fully {
            remove.extend(self.added.difference(&wanted).cloned());
        }
        let uncommented =
            BTreeSet::from_iter(present.iter().filter_map(|rule| rule.split(" comment ").next()));
        Change {
            add: wanted.iter().filter(|rule| !uncommented.contains(rule.as_str())).cloned().collect(),
            remove: remove.intersection(present).cloned().collect(),
        }
    }

    /// Once its changes have been made.
    pub(crate) fn after(mut self, wanted: &BTreeSet<String>, known: PeersKnown) -> Self {
        self.open_to_all &= known == PeersKnown::Partly;
        self.added.retain(|rule| known != PeersKnown::Fully || wanted.contains(rule));
        self
    }
}

pub(super) fn wanted(set: RuleSet, needs: &Needs) -> BTreeSet<String> {
    let public = needs.public_ports.iter().map(|port| set.to_all(Protocol::Tcp, *port));
    let mut rules: BTreeSet<String> = public.chain(trusting(set, needs)).collect();
    for source in sources(&needs.peers) {
        for (protocol, ports) in private_ports(needs).into_iter().filter(|(_, ports)| !ports.is_empty()) {
            rules.extend(set.to_source(source, protocol, &ports));
        }
    }
    rules
}

/// Without those that lie in another. ufw lists a rule for all of one family as one for both, so that is halved.
fn sources(peers: &BTreeSet<IpNet>) -> impl Iterator<Item = IpNet> {
    let networks = Vec::from_iter(peers.iter().filter(|it| it.prefix_len() < it.max_prefix_len()));
    let outermost =
        peers.iter().filter(move |peer| !networks.iter().any(|it| it != peer && it.contains(*peer)));
    outermost.flat_map(|peer| peer.subnets(peer.prefix_len().max(1)).into_iter().flatten())
}

fn private_ports(needs: &Needs) -> [(Protocol, BTreeSet<u16>); 2] {
    let tcp = needs.tcp_ports.iter().copied().filter(|port| !needs.public_ports.contains(port));
    [(Protocol::Tcp, tcp.collect()), (Protocol::Udp, needs.udp_ports.iter().copied().collect())]
}

fn opening_to_all(set: RuleSet, needs: &Needs) -> impl Iterator<Item = String> {
    let each = move |(protocol, ports): (_, BTreeSet<u16>)| {
        ports.into_iter().map(move |port| set.to_all(protocol, port))
    };
    private_ports(needs).into_iter().flat_map(each)
}

fn trusting(set: RuleSet, needs: &Needs) -> impl Iterator<Item = String> {
    needs.trusted_networks.iter().flat_map(move |network| set.trusting(*network))
}
