//! Whether a node is still a member of its cluster, and what its Node asks of it.

use super::certificates::Renewal;
use super::etcd::has_quorum;
use super::rollout::may_restart_a_server;
use crate::model::etcd::EtcdMember;
use crate::model::node::Node;
use crate::model::node_labels;
use crate::problem::Problem;
use crate::spec::Span;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// Nothing is concluded, or said, from one look: a kubelet registers a moment after it boots, and APIs restart.
const CERTAINTY: Duration = Duration::from_secs(15);

/// What a member knows of itself.
pub struct Member<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub is_server: bool,
    pub is_adopted: bool,
    pub has_seed: bool,
    /// That of the configuration which it runs.
    pub serial: u64,
    /// Its records hold a change for which it has not had its turn.
    pub is_behind: bool,
    pub renewal: Renewal,
    /// Without a pod network of ours it may never be Ready, and nobody waits for that.
    pub has_pod_network: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    Unanswered,
    Removed,
    Unregistered,
}

/// What has been wrong at every look, and since when.
#[derive(Default)]
pub struct Doubts(Option<(Doubt, Instant)>);

impl Doubts {
    pub fn is_certain(&mut self, doubt: Doubt, now: Instant) -> bool {
        self.0.take_if(|(earlier, _)| *earlier != doubt);
        now - self.0.get_or_insert((doubt, now)).1 >= CERTAINTY
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }
}

#[derive(Debug, PartialEq)]
pub enum Beginning {
    RenewAtOnce,
    /// Leave the API alone, for at most this long.
    Rest(Duration),
    LookAtNode,
}

#[derive(Debug, PartialEq)]
pub enum Standing {
    Member,
    Doubtful,
    /// The cluster no longer counts on it. Its kubelet may have registered a Node again, which must go.
    Removed {
        has_node: bool,
    },
    /// Restart the kubelet, so that it registers again.
    Unregistered,
    Troubled(Problem),
}

#[derive(Debug, PartialEq)]
pub enum Task {
    Leave {
        deadline: Span,
    },
    /// Its Node has been made again, without its labels.
    Settle,
    /// Show its serial, and whether it wants to renew. That ends a turn, unless it `keeps_turn`.
    Report {
        keeps_turn: bool,
    },
    TakeTurn,
    /// All is well with this agent, which need not look again until it is woken.
    Rest,
    Watch,
}

impl Member<'_> {
    pub fn renews(&self) -> bool {
        !matches!(self.renewal, Renewal::In(_))
    }

    fn wants_turn(&self) -> bool {
        self.renews() || self.is_behind
    }

    /// `is_assured`: all was well at its last look, and it has not been woken since.
    pub fn begin(&self, is_assured: bool) -> Beginning {
        match self.renewal {
            // With no keeper there are no turns, and with an expired certificate no way to ask for one.
            Renewal::Due | Renewal::Overdue if !self.has_seed => Beginning::RenewAtOnce,
            Renewal::Overdue if self.is_server => Beginning::RenewAtOnce,
            Renewal::In(time) if !self.has_seed || (!self.is_server && !self.is_behind && is_assured) => {
                Beginning::Rest(time)
            }
            _ => Beginning::LookAtNode,
        }
    }

    /// `found` is the Node of its name. `has_left_etcd` is the word of a quorum.
    pub fn standing(
        &self,
        found: Option<&Node>,
        has_left_etcd: bool,
        doubts: &mut Doubts,
        now: Instant,
    ) -> Standing {
        let own = found.filter(|node| node.id.as_ref().is_none_or(|id| id == self.id));
        let is_removed = match self.is_server {
            // A removed server's kubelet may register again, but cannot call itself a server.
            true => has_left_etcd && own.is_none_or(|own| !own.is_server),
            false => own.is_none(),
        };
        let troubled = |cause: &str, fix| Standing::Troubled(Problem::new(cause, fix));
        if is_removed {
            match doubts.is_certain(Doubt::Removed, now) {
                true => Standing::Removed { has_node: own.is_some() },
                false => Standing::Doubtful,
            }
        } else if own.is_none() && found.is_some() {
            troubled(
                &format!("another machine has taken the name {}", self.name),
                "run `nodeseed node reset` on one of the two",
            )
        } else if has_left_etcd {
            troubled(
                "etcd no longer counts this server as a member",
                "take it out with `nodeseed remove`, and re-image it",
            )
        } else if own.is_some_and(|own| own.is_live() || self.is_server) {
            doubts.clear();
            Standing::Member
        } else if !doubts.is_certain(Doubt::Unregistered, now) {
            Standing::Doubtful
        } else if self.is_adopted {
            troubled("this adopted server's Node is gone", "restart its kubelet, or k3s")
        } else {
            doubts.clear();
            Standing::Unregistered
        }
    }

    /// `etcd` has the members as this server has just seen them. The keeper's look may be long past.
    pub fn task(&self, own: &Node, etcd: &[EtcdMember]) -> Task {
        if let Some(deadline) = own.leaving {
            Task::Leave { deadline }
        } else if own.serial.is_none() {
            Task::Settle
        } else if own.serial != Some(self.serial) || own.renews != self.renews() {
            Task::Report { keeps_turn: self.renews() && !own.renews }
        } else if self.wants_turn()
            && own.turn.as_deref() == Some(node_labels::GRANTED)
            && may_restart_a_server(etcd)
        {
            Task::TakeTurn
        } else if !self.is_server && !self.wants_turn() && (own.is_ready || !self.has_pod_network) {
            Task::Rest
        } else {
            Task::Watch
        }
    }
}

/// Whether these members have a quorum, and the server at `address` may be one of them.
pub fn is_in_quorum(members: &[EtcdMember], address: IpAddr) -> bool {
    has_quorum(members) && members.iter().any(|member| member.address.is_none_or(|its| its == address))
}

/// For a server whose own etcd is in no quorum. It has left only on the word of one, among its `peers`.
pub fn confirm_it_has_left_etcd(peers: &[EtcdMember], address: IpAddr) -> Result<(), Problem> {
    if !has_quorum(peers) {
        Err(Problem::new(
            "etcd has no quorum: most servers are down, or cut off from this one",
            "bring them back or repair the network; if they are lost for good, restore etcd from a snapshot. \
             Until then nothing is removed or wiped",
        ))
    } else if is_in_quorum(peers, address) {
        Err(Problem::new(
            "the other servers have a quorum, but this server's etcd is not part of it",
            "if that lasts beyond a boot, read etcd's log here, or re-image this server",
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Each word of a case is a fact.
    fn has(case: &str, fact: &str) -> bool {
        case.split(' ').any(|word| word == fact)
    }

    fn member(case: &str) -> Member<'static> {
        let renewals = [("due", Renewal::Due), ("overdue", Renewal::Overdue)];
        Member {
            name: "n",
            id: "id",
            is_server: has(case, "server"),
            is_adopted: has(case, "adopted"),
            has_seed: !has(case, "standalone"),
            serial: 2,
            is_behind: has(case, "behind"),
            renewal: renewals
                .into_iter()
                .find(|(word, _)| has(case, word))
                .map_or(Renewal::In(HOUR), |it| it.1),
            has_pod_network: !has(case, "no-network"),
        }
    }

    fn node(case: &str) -> Option<Node> {
        (!has(case, "no-node")).then(|| Node {
            id: (!has(case, "no-id")).then(|| if has(case, "taken") { "other" } else { "id" }.into()),
            is_server: has(case, "server") && !has(case, "registered-again"),
            is_ready: !has(case, "not-ready"),
            silent_since: has(case, "silent").then_some(Timestamp::MIN),
            serial: (!has(case, "no-serial")).then_some(if has(case, "old-serial") { 1 } else { 2 }),
            renews: has(case, "asked"),
            turn: [node_labels::GRANTED, node_labels::DRAINING]
                .into_iter()
                .find(|turn| has(case, turn))
                .map(String::from),
            leaving: has(case, "leaving").then_some(Span::Never),
            ..Node::default()
        })
    }

    #[test]
    fn only_a_well_agent_leaves_the_api_alone_and_only_a_node_that_cannot_ask_renews_without_a_turn() {
        for (case, expected) in [
            ("assured", Beginning::Rest(HOUR)),
            ("woken", Beginning::LookAtNode),
            ("assured behind", Beginning::LookAtNode),
            ("assured due", Beginning::LookAtNode),
            ("assured overdue", Beginning::LookAtNode),
            ("server assured", Beginning::LookAtNode),
            ("server due", Beginning::LookAtNode),
            ("server overdue", Beginning::RenewAtOnce),
            ("server standalone", Beginning::Rest(HOUR)),
            ("standalone due", Beginning::RenewAtOnce),
        ] {
            assert_eq!(member(case).begin(has(case, "assured")), expected, "{case}");
        }
    }

    /// At each of these seconds.
    fn standings<const N: usize>(looks: [(u64, &str); N]) -> [String; N] {
        let (mut doubts, start) = (Doubts::default(), Instant::now());
        looks.map(|(seconds, case)| {
            let now = start + Duration::from_secs(seconds);
            format!(
                "{:?}",
                member(case).standing(node(case).as_ref(), has(case, "left-etcd"), &mut doubts, now)
            )
        })
    }

    #[test]
    fn a_server_is_removed_only_on_etcds_word_and_an_agent_with_its_node() {
        for (case, at_first, in_the_end) in [
            ("agent", "Member", "Member"),
            ("agent no-id", "Member", "Member"),
            ("agent no-node", "Doubtful", "Removed { has_node: false }"),
            ("agent taken", "Doubtful", "Removed { has_node: false }"),
            ("agent silent", "Doubtful", "Unregistered"),
            ("server silent", "Member", "Member"),
            ("server no-node", "Doubtful", "Unregistered"),
            ("server no-node adopted", "Doubtful", "Node is gone"),
            ("server taken", "has taken the name n", "has taken the name n"),
            ("server left-etcd", "no longer counts", "no longer counts"),
            ("server left-etcd no-node", "Doubtful", "Removed { has_node: false }"),
            ("server left-etcd taken", "Doubtful", "Removed { has_node: false }"),
            ("server left-etcd registered-again", "Doubtful", "Removed { has_node: true }"),
        ] {
            let found = standings([(0, case), (14, case), (15, case)]);
            let fits =
                found.iter().zip([at_first, at_first, in_the_end]).all(|(it, words)| it.contains(words));
            assert!(fits, "{case}: {found:?}");
        }
    }

    #[test]
    fn a_doubt_counts_only_while_it_is_unbroken() {
        for between in ["agent", "agent silent"] {
            let [.., last] = standings([(0, "no-node"), (10, between), (11, "no-node"), (25, "no-node")]);
            assert_eq!(last, "Doubtful", "{between}");
        }
    }

    #[test]
    fn a_node_changes_only_in_a_turn_that_it_wants_and_was_granted() {
        for (case, expected) in [
            ("leaving no-serial granted behind", Task::Leave { deadline: Span::Never }),
            ("no-serial", Task::Settle),
            ("old-serial granted", Task::Report { keeps_turn: false }),
            ("asked granted", Task::Report { keeps_turn: false }),
            ("due behind granted", Task::Report { keeps_turn: true }),
            ("due asked", Task::Watch),
            ("due asked granted", Task::TakeTurn),
            ("behind", Task::Watch),
            ("behind draining", Task::Watch),
            ("behind granted", Task::TakeTurn),
            ("server granted", Task::Watch),
            ("server behind granted", Task::TakeTurn),
            ("server behind granted peer-down", Task::Watch),
            ("agent", Task::Rest),
            ("not-ready", Task::Watch),
            ("not-ready no-network", Task::Rest),
        ] {
            let peer = EtcdMember {
                id: 2,
                node: "b".into(),
                address: None,
                learner: false,
                reachable: !has(case, "peer-down"),
            };
            assert_eq!(member(case).task(&node(case).unwrap(), &[peer]), expected, "{case}");
        }
    }

    #[test]
    fn only_a_quorum_that_lacks_a_server_says_that_it_has_left() {
        let at = |last: Option<u8>, reachable| EtcdMember {
            id: 1,
            node: String::new(),
            address: last.map(|last| [10, 0, 0, last].into()),
            learner: false,
            reachable,
        };
        for (peers, words) in [
            (vec![at(Some(2), true), at(Some(3), true)], "Ok"),
            (vec![at(Some(2), true), at(Some(3), false)], "no quorum"),
            (vec![], "no quorum"),
            (vec![at(Some(1), false), at(Some(2), true), at(Some(3), true)], "not part of it"),
            (vec![at(None, false), at(Some(2), true), at(Some(3), true)], "not part of it"),
        ] {
            let verdict = format!("{:?}", confirm_it_has_left_etcd(&peers, [10, 0, 0, 1].into()));
            assert!(verdict.contains(words), "{words}: {verdict}");
        }
    }
}
