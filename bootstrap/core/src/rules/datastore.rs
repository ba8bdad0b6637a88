//! Whether a server may found on an external datastore. Pure.

use crate::problem::Problem;
use nodeseed_protocol::RoleKey;

/// The server that is about to found.
pub struct Founder<'a> {
    /// None on a standalone server, which has no cluster directory.
    pub key: Option<&'a RoleKey>,
    /// k3s keeps a cluster's keys in the datastore, and kubeadm only on the servers.
    pub is_k3s: bool,
    /// k3s's server password.
    pub token: Option<String>,
    /// An earlier attempt has left a cluster's keys on this machine.
    pub has_begun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    We,
    Other,
    Unreadable,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub has_cluster: bool,
    /// k3s's keys are stored under the founder's token.
    pub takes_token: bool,
    /// None while there is no Secret.
    pub encrypted: Option<bool>,
    pub marker: Option<Owner>,
    /// By the Secret `nodeseed-servers`, which is all that an adopted cluster has, or one from before markers.
    pub records: Option<Owner>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Empty,
    /// It holds this founder's cluster.
    Continue {
        encrypted: bool,
    },
    /// It is of a kind that cannot be asked.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    ForeignCluster,
    /// Empty, but marked by another directory.
    Reserved,
    UnreadableMarker,
    KeysElsewhere,
}

pub fn decide(found: &Contents, founder: &Founder) -> Result<Verdict, Refusal> {
    if found.marker == Some(Owner::Unreadable) {
        return Err(Refusal::UnreadableMarker);
    }
    if !found.has_cluster {
        return if found.marker == Some(Owner::Other) { Err(Refusal::Reserved) } else { Ok(Verdict::Empty) };
    }
    let is_marked_ours = found.marker == Some(Owner::We);
    // The records are the later word: another directory may have adopted the cluster since it was marked.
    let is_ours = match (found.records, found.marker) {
        (Some(Owner::We), _) => true,
        (Some(Owner::Other), _) => false,
        (Some(Owner::Unreadable), None) => found.takes_token,
        _ => is_marked_ours,
    };
    let may_continue = match (founder.is_k3s, founder.key) {
        (true, Some(_)) => is_ours,
        (true, None) => found.takes_token || (founder.token.is_none() && founder.has_begun),
        (false, Some(_)) => founder.has_begun && is_marked_ours,
        (false, None) => founder.has_begun && found.marker.is_none(),
    };
    match may_continue {
        // Only a founder that encrypts leaves a marker.
        true => Ok(Verdict::Continue { encrypted: found.encrypted.unwrap_or(is_marked_ours) }),
        false if is_ours => Err(Refusal::KeysElsewhere),
        false => Err(Refusal::ForeignCluster),
    }
}

impl Refusal {
    pub fn explain(self, founder: &Founder, marker: &str) -> Problem {
        match self {
            Self::ForeignCluster if founder.key.is_some() => Problem::new(
                "the datastore holds a cluster that this cluster directory did not make",
                "to keep that cluster, run `nodeseed node adopt` on one of its servers; \
                 for a new one, give `datastore` an empty one",
            ),
            Self::ForeignCluster if founder.is_k3s => Problem::new(
                "the datastore holds a cluster, and this server does not have its token",
                "to continue that cluster, set `k3s.token` to its token; for a new one, give `datastore` an empty one",
            ),
            Self::ForeignCluster => Problem::new(
                "the datastore holds a cluster that this server did not make",
                "join that cluster with a `join` document, or give `datastore` an empty one",
            ),
            Self::KeysElsewhere => Problem::new(
                "the datastore holds an earlier cluster of this directory, whose keys this machine lacks",
                "bring back one of its servers; or empty that etcd, and lose the cluster",
            ),
            Self::Reserved => Problem::new(
                "another cluster directory has begun to create a cluster in this datastore",
                format!("give `datastore` another one; if that cluster is given up, delete {marker}"),
            ),
            Self::UnreadableMarker => Problem::new(
                format!("{marker} in the datastore is damaged, or was written by a newer nodeseed"),
                "boot an image with a newer nodeseed, or give `datastore` an empty one",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Refusal::*;
    use super::Verdict::*;
    use super::*;
    use nodeseed_protocol::RootKey;

    /// Each word of `case` is a fact.
    fn decided(case: &str) -> Result<Verdict, Refusal> {
        let has = |fact: &str| case.split(' ').any(|word| word == fact);
        let owner = |what: &str| {
            let owners = [("our", Owner::We), ("other", Owner::Other), ("unreadable", Owner::Unreadable)];
            owners.into_iter().find(|(whose, _)| has(&format!("{whose}-{what}"))).map(|(_, owner)| owner)
        };
        let found = Contents {
            has_cluster: has("cluster"),
            takes_token: has("same-token"),
            encrypted: (has("encrypted") || has("clear")).then(|| has("encrypted")),
            marker: owner("marker"),
            records: owner("records"),
        };
        let keys = RootKey::from_bytes([1; 32]).keyring(1, 1);
        let founder = Founder {
            key: (!has("standalone")).then_some(&keys.server),
            is_k3s: has("k3s"),
            token: (has("same-token") || has("other-token")).then(String::new),
            has_begun: has("begun"),
        };
        decide(&found, &founder)
    }

    #[test]
    fn a_founder_takes_an_empty_datastore_or_its_own_cluster_and_nothing_else() {
        let (encrypted, clear) = (Ok(Continue { encrypted: true }), Ok(Continue { encrypted: false }));
        for (case, expected) in [
            ("k3s", Ok(Empty)),
            ("kubeadm our-marker", Ok(Empty)),
            ("k3s other-marker", Err(Reserved)),
            ("kubeadm standalone other-marker", Err(Reserved)),
            ("k3s unreadable-marker", Err(UnreadableMarker)),
            // An imported token opens the cluster that the playbook made, but does not make it ours.
            ("k3s cluster same-token clear", Err(ForeignCluster)),
            ("k3s cluster same-token clear begun", Err(ForeignCluster)),
            ("k3s cluster same-token other-marker", Err(ForeignCluster)),
            ("k3s cluster same-token other-records", Err(ForeignCluster)),
            ("k3s cluster same-token our-marker other-records", Err(ForeignCluster)),
            ("k3s cluster same-token other-marker unreadable-records", Err(ForeignCluster)),
            ("k3s cluster other-token unreadable-records", Err(ForeignCluster)),
            ("k3s cluster same-token our-marker", encrypted),
            ("k3s cluster same-token our-marker clear", clear),
            ("k3s cluster same-token our-marker unreadable-records encrypted", encrypted),
            ("k3s cluster same-token our-records clear", clear),
            ("k3s cluster same-token other-marker our-records clear", clear),
            ("k3s cluster same-token unreadable-records encrypted", encrypted),
            ("k3s standalone cluster same-token clear", clear),
            ("k3s standalone cluster same-token encrypted", encrypted),
            ("k3s standalone cluster begun encrypted", encrypted),
            ("k3s standalone cluster other-token begun", Err(ForeignCluster)),
            ("k3s standalone cluster", Err(ForeignCluster)),
            ("kubeadm cluster", Err(ForeignCluster)),
            ("kubeadm cluster begun", Err(ForeignCluster)),
            ("kubeadm cluster begun other-marker", Err(ForeignCluster)),
            ("kubeadm cluster begun our-marker", encrypted),
            ("kubeadm cluster our-marker", Err(KeysElsewhere)),
            ("kubeadm cluster our-records", Err(KeysElsewhere)),
            ("kubeadm standalone cluster", Err(ForeignCluster)),
            ("kubeadm standalone cluster begun encrypted", encrypted),
            ("kubeadm standalone cluster begun other-marker", Err(ForeignCluster)),
        ] {
            assert_eq!(decided(case), expected, "{case}");
        }
    }
}
