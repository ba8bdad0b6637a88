//! What the keeper tells nodes beside the spec.

use super::access::Holders;
use super::key_rotation::{KeyRotation, KeyStage};
use super::restore::RestoreOrder;
use super::seed_move::SeedMove;
use ipnet::IpNet;
use nodeseed_protocol::Edition;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Orders {
    /// By pool, a name for what its nodes are to run. A node that runs another takes a turn to change.
    pub serials: BTreeMap<String, u64>,
    /// Some servers have yet to take theirs.
    pub servers_differ: bool,
    /// By pool: what it has had, and no longer has.
    pub retired: BTreeMap<String, Retired>,
    /// The ids of nodes that should look at their Node, which an idle agent otherwise never does.
    #[serde(rename = "summoned")]
    pub woken: Vec<String>,
    /// Only while some node has a firewall.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peers: Option<Peers>,
    /// Changes when `woken` has overflowed. Every agent then looks.
    pub all_woken: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// False from a keeper of the first release, which gives turns through labels.
    pub are_signed: bool,
    /// A backup has been asked for, by a server that holds these records or later ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_asked: Option<Edition>,
    /// Only in records that have no ticket yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreOrder>,
    /// The era in which the cluster was last restored. No server of an earlier one is a member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_in: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<SeedMove>,
    /// For servers alone, as is the next. They are here so that they outlast a restore.
    #[serde(skip_serializing_if = "Holders::is_default")]
    pub holders: Holders,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_rotation: Option<KeyRotation>,
    /// What a newer nodeseed wrote.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// A spec that only some pools run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Those pools, and their serials.
    pub serials: BTreeMap<String, u64>,
    pub spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retired {
    pub labels: BTreeSet<String>,
    /// As `key:Effect`.
    pub taints: BTreeSet<String>,
}

/// Where the cluster's nodes are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peers {
    /// The networks that every firewall lets in already. A node that joins there makes no new edition.
    pub within: BTreeSet<IpNet>,
    /// The addresses outside those.
    pub addresses: BTreeSet<IpAddr>,
}

impl Peers {
    /// `firewalls` has the own networks of each node that has a firewall.
    pub fn of(firewalls: &[BTreeSet<IpNet>], addresses: impl IntoIterator<Item = IpAddr>) -> Option<Self> {
        let is_common = |network: &IpNet| firewalls.iter().all(|own| own.contains(network));
        let within: BTreeSet<IpNet> = firewalls.first()?.iter().copied().filter(is_common).collect();
        let is_outside = |address: &IpAddr| !within.iter().any(|network| network.contains(address));
        Some(Self { addresses: addresses.into_iter().filter(is_outside).collect(), within })
    }

    /// Whether a firewall with these own networks, and these addresses, lets every node in.
    pub fn suffice_for(&self, own: &BTreeSet<IpNet>) -> bool {
        self.within.is_subset(own)
    }
}

impl Orders {
    /// What outlasts a restore in `era`. A trial ends, and every agent looks at its Node.
    pub fn after_restore(&self, era: u64) -> Self {
        let Self { serials, retired, peers, seed, holders, key_rotation, rest, .. } = self.clone();
        let key_rotation =
            key_rotation.map(|it| KeyRotation { reached: KeyStage::Missing, is_rewritten: false, ..it });
        let all_woken = era << 32;
        Self {
            serials,
            retired,
            peers,
            seed,
            holders,
            key_rotation,
            rest,
            all_woken,
            are_signed: true,
            restored_in: Some(era),
            ..Self::default()
        }
    }

    pub fn serial(&self, pool: &str) -> u64 {
        self.trial_of(pool).map_or_else(|| self.serial_without_trial(pool), |trial| trial.serials[pool])
    }

    pub fn serial_without_trial(&self, pool: &str) -> u64 {
        self.serials.get(pool).copied().unwrap_or(0)
    }

    pub fn trial_of(&self, pool: &str) -> Option<&Trial> {
        self.trial.as_ref().filter(|trial| trial.serials.contains_key(pool))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn networks(list: &[&str]) -> BTreeSet<IpNet> {
        list.iter().map(|network| network.parse().unwrap()).collect()
    }

    fn peers(firewalls: &[&[&str]], addresses: &[&str]) -> Option<Peers> {
        let firewalls = Vec::from_iter(firewalls.iter().map(|own| networks(own)));
        Peers::of(&firewalls, addresses.iter().map(|address| address.parse().unwrap()))
    }

    #[test]
    fn a_join_changes_the_records_only_if_some_firewall_would_keep_it_out() {
        let (one, other) = ("10.0.1.0/24", "10.0.2.0/24");
        assert_eq!(peers(&[], &["10.0.1.5", "203.0.113.9"]), None);
        let before = peers(&[&[one], &[one, other]], &["10.0.1.5"]).unwrap();
        assert_eq!(peers(&[&[one], &[one, other]], &["10.0.1.5", "10.0.1.6"]).unwrap(), before);
        let after = peers(&[&[one], &[one, other]], &["10.0.1.5", "10.0.2.6"]).unwrap();
        assert_eq!(Vec::from_iter(after.addresses), [IpAddr::from([10, 0, 2, 6])]);

        // A firewall in another subnet needs the addresses that were left out, and gets them.
        assert!(before.suffice_for(&networks(&[one])) && !before.suffice_for(&networks(&[other])));
        let both = peers(&[&[one], &[other]], &["10.0.1.5", "10.0.2.6"]).unwrap();
        assert!(both.suffice_for(&networks(&[other])) && both.addresses.len() == 2);
    }
}
