//! Whether a node is still a member of its cluster, and what its Node asks of it.

use super::certificates::Renewal;
use super::clauses::Clause;
use super::etcd::has_quorum;
use super::released;
use super::turns;
use crate::model::etcd::EtcdMember;
use crate::model::journal::{Departure, Journal, Stage};
use crate::model::node::{Node, ProgressLabels};
use crate::model::orders::Orders;
use crate::model::reports::{Grant, Job, Order, Report, Terms};
use crate::problem::Problem;
use crate::spec::{Span, Version};
use jiff::Timestamp;
use nodeseed_protocol::Edition;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// Nothing is concluded, or said, from one look: a kubelet registers a moment after it boots, and APIs restart.
const CERTAINTY: Duration = Duration::from_secs(15);

/// What a member knows of itself.
pub struct Member<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub pool: &'a str,
    pub is_server: bool,
    pub has_seed: bool,
    pub journal: &'a Journal,
    /// From its records.
    pub orders: &'a Orders,
    pub version: Option<Version>,
    /// The end of the certificates that nodeseed renews.
    pub expires: Option<Timestamp>,
    pub renewal: Renewal,
    /// Without a pod network of ours it may never be Ready, and nobody waits for that.
    pub has_pod_network: bool,
    /// Its system wants a reboot, and its pool allows one now.
    pub reboots: bool,
    /// As in its report.
    pub keys: Option<Vec<String>>,
}

/// What an agent's records said when all was last seen to be well.
#[derive(Clone, Copy)]
pub struct Assurance {
    edition: Edition,
    all_woken: u64,
    is_signed: bool,
}

impl Assurance {
    pub fn new(edition: Edition, orders: &Orders) -> Self {
        Self { edition, all_woken: orders.all_woken, is_signed: orders.are_signed }
    }

    /// Whether the agent has not been woken since. One that went by labels may be unknown to the keeper that signs.
    pub fn holds(self, id: &str, edition: Edition, orders: &Orders) -> bool {
        self.all_woken == orders.all_woken
            && (self.is_signed || !orders.are_signed)
            && (self.edition == edition || !orders.woken.iter().any(|woken| woken == id))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    Unanswered,
    Removed,
    Unregistered,
    UnsafeTurn,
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
    RebootAtOnce,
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
    /// It may not leave, for this reason.
    Stay(String),
    /// Its Node has been made again, without its labels.
    Settle,
    /// Journal its Node's uid.
    NoteNode,
    Report,
    /// Go on to a later sequence, and at least to this one.
    Skip(u64),
    TakeTurn {
        renews: bool,
        keeps_spec: bool,
    },
    Work(Job),
    /// All is well with this agent, which need not look again until it is woken.
    Rest,
    Watch,
}

#[derive(Debug, PartialEq)]
pub enum Clearing {
    SetAside,
    Erase,
}

/// What becomes of a server's datastore when it clears its machine. Only one that never held a cluster is erased.
pub fn clearing(has_held_cluster: bool) -> Clearing {
    if has_held_cluster && Clause::SetAside.holds() { Clearing::SetAside } else { Clearing::Erase }
}

impl Member<'_> {
    fn renews(&self) -> bool {
        !matches!(self.renewal, Renewal::In(_))
    }

    fn is_behind(&self) -> bool {
        self.journal.running.is_some()
    }

    pub fn report(&self, own: &Node) -> Report {
        // The keeper forgot its order when it deleted the Node, which the kubelet has registered again.
        let asks =
            |departure: &Departure| !departure.is_ordered || self.journal.node.as_ref() != Some(&own.uid);
        let departure =
            if let Stage::Leaving(departure) = self.journal.stage { Some(departure) } else { None };
        Report {
            sequence: self.journal.sequence,
            pool: (!self.journal.adopted).then(|| self.pool.into()),
            serial: self.journal.serial(self.orders, self.pool),
            renews: self.renews(),
            address: self
                .journal
                .identity
                .as_ref()
                .filter(|_| self.is_server)
                .map(|identity| identity.address),
            version: self.version.filter(|_| self.is_server),
            expires: self.expires,
            failure: self.journal.failure.clone(),
            reboots: self.reboots,
            has_worked: self.journal.has_worked,
            keys: self.keys.clone(),
            agrees: departure.is_some(),
            leaves: departure.filter(asks).map(|it| Terms { deadline: it.deadline, patience: it.patience }),
        }
    }

    pub fn shown_serial(&self) -> u64 {
        turns::shown_serial(self.journal, self.orders, self.pool)
    }

    /// A server never goes by labels: it becomes the keeper itself.
    fn goes_by_labels(&self) -> bool {
        !(self.orders.are_signed || self.is_server) || !Clause::SignedOrders.holds()
    }

    /// The labels to write with its report, for an older keeper that is at work or may soon be.
    pub fn labels_for_keeper(&self, own: &Node) -> ProgressLabels {
        let labels = released::answer(own, &self.report(own));
        if self.goes_by_labels() {
            labels
        } else {
            ProgressLabels { turn: labels.turn, ..own.labels.progress.clone() }
        }
    }

    pub fn order(&self, own: &Node) -> Option<Order> {
        match self.goes_by_labels() {
            true => Some(released::order(own, &self.report(own), self.orders.serial(self.pool))),
            false => own.order.clone(),
        }
    }

    /// Its label may have been changed, but not its uid.
    pub fn owns(&self, node: &Node) -> bool {
        self.journal.node.as_ref() == Some(&node.uid)
            || node.labels.id.as_ref().is_none_or(|id| id == self.id)
    }

    /// `is_assured`: all was well at its last look, and it has not been woken since.
    pub fn begin(&self, is_assured: bool) -> Beginning {
        match self.renewal {
            // With no keeper there are no turns, and with an expired certificate no way to ask for one.
            Renewal::Due | Renewal::Overdue if !self.has_seed => Beginning::RenewAtOnce,
            Renewal::Overdue if self.is_server => Beginning::RenewAtOnce,
            _ if self.reboots && self.has_seed => Beginning::LookAtNode,
            _ if self.reboots => Beginning::RebootAtOnce,
            Renewal::In(time) if !self.has_seed || (!self.is_server && !self.is_behind() && is_assured) => {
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
        let own = found.filter(|node| self.owns(node));
        // A removed server's kubelet may register again, but the keeper gives that Node no order.
        let is_first_node = |own: &Node| self.journal.node.as_ref() == Some(&own.uid) && own.order.is_some();
        let is_removed = match self.is_server {
            true => {
                (has_left_etcd && !own.is_some_and(is_first_node))
                    || (own.is_none() && !Clause::RemovedOnQuorumsWord.holds())
            }
            false => own.is_none(),
        } && Clause::RemovedNodesReturn.holds();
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
        } else if self.journal.adopted {
            troubled("this adopted server's Node is gone", "restart its kubelet, or k3s")
        } else {
            doubts.clear();
            Standing::Unregistered
        }
    }

    pub fn task(&self, own: &Node) -> Task {
        let report = self.report(own);
        if self.journal.node.as_ref() != Some(&own.uid) && !report.agrees {
            let is_new = self.journal.node.is_some() || own.labels.serial.is_none();
            return if is_new { Task::Settle } else { Task::NoteNode };
        }
        let is_told = own.report.as_ref().is_some_and(|signed| {
            signed.id == self.id && signed.is_server == self.is_server && signed.report == report
        });
        let labels = &own.labels;
        if !is_told
            || labels.serial != Some(self.shown_serial())
            || labels.id.as_deref() != Some(self.id)
            || labels.renews != report.renews
        {
            return Task::Report;
        }
        let Some(order) = self.order(own) else { return Task::Watch };
        let target = self.orders.serial(self.pool);
        match order {
            // Its journal has gone back, as with a snapshot of its disk.
            Order { sequence, .. } if sequence > report.sequence => Task::Skip(sequence),
            Order { sequence, .. } if sequence < report.sequence && Clause::NoReplays.holds() => Task::Watch,
            Order { refusal: Some(reason), .. } if report.agrees => Task::Stay(reason),
            _ if report.agrees => Task::Watch,
            Order { leave: Some(deadline), .. } => Task::Leave { deadline },
            Order { turn: Some(Grant { job: Some(job), .. }), .. } => match job {
                // Its window has closed meanwhile.
                Job::RequiredReboot if !report.reboots => Task::Skip(0),
                Job::Keys(number, _) if self.orders.key_rotation.iter().all(|it| it.number != number) => {
                    Task::Watch
                }
                job => Task::Work(job),
            },
            // Its records are on their way. A failed server may hold them back for good, so a renewal does not wait.
            Order { turn: Some(grant), .. } if grant.serial.is_some_and(|serial| serial != target) => {
                if report.renews {
                    Task::TakeTurn { renews: true, keeps_spec: true }
                } else {
                    Task::Watch
                }
            }
            Order { turn: Some(grant), .. } => {
                match (grant.serial.is_some() && self.is_behind(), report.renews) {
                    (false, false) if self.goes_by_labels() => Task::Watch,
                    (false, false) => Task::Skip(0),
                    (changes, renews) => Task::TakeTurn { renews, keeps_spec: !changes },
                }
            }
            Order { failure: Some(_), .. } => Task::Watch,
            _ if self.is_server
                || report.renews
                || report.reboots
                || self.is_behind()
                || (!own.is_ready && self.has_pod_network) =>
            {
                Task::Watch
            }
            _ => Task::Rest,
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
            "bring them back or repair the network; if they are lost for good, run `nodeseed restore`. \
             Until then nothing is removed or wiped",
        ))
    } else if is_in_quorum(peers, address) {
        Err(Problem::new(
            "the other servers have a quorum, but this server's etcd is not part of it",
            "if that lasts beyond a boot, read `nodeseed logs DIR NODE --unit etcd`, or re-image this server",
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::journal::Running;
    use crate::model::node::Labels;
    use crate::model::reports::{Grant, VerifiedReport};

    const HOUR: Duration = Duration::from_secs(3600);

    /// Each word of a case is a fact.
    fn has(case: &str, fact: &str) -> bool {
        case.split(' ').any(|word| word == fact)
    }

    /// Its records hold the serial 2.
    fn with_member<T>(case: &str, ask: impl FnOnce(&Member, Option<Node>) -> T) -> T {
        let spec = serde_json::json!({"name": "c", "distribution": "k3s", "version": "stable"});
        let journal = Journal {
            stage: if has(case, "agrees") {
                Stage::Leaving(Departure::ordered(Span::Never))
            } else {
                Stage::Member { settled: true }
            },
            running: has(case, "behind")
                .then(|| Running { serial: 1, spec: serde_json::from_value(spec).unwrap() }),
            adopted: has(case, "adopted"),
            node: (!has(case, "upgraded")).then(|| "uid".into()),
            sequence: 5,
            ..Journal::new("m".into())
        };
        let renewals = [("due", Renewal::Due), ("overdue", Renewal::Overdue)];
        let member = Member {
            name: "n",
            id: "id",
            pool: "p",
            reboots: false,
            keys: None,
            is_server: has(case, "server"),
            has_seed: !has(case, "standalone"),
            journal: &journal,
            orders: &Orders {
                serials: [("p".into(), 2)].into(),
                are_signed: !has(case, "old-keeper"),
                ..Orders::default()
            },
            version: None,
            expires: None,
            renewal: renewals
                .into_iter()
                .find(|(word, _)| has(case, word))
                .map_or(Renewal::In(HOUR), |it| it.1),
            has_pod_network: !has(case, "no-network"),
        };
        ask(&member, (!has(case, "no-node")).then(|| node(case, &member)))
    }

    fn node(case: &str, member: &Member) -> Node {
        let pick = |choices: &[(&str, u64)]| choices.iter().find(|(word, _)| has(case, word)).map(|it| it.1);
        let grant = Grant { serial: pick(&[("granted", 2), ("granted-later-spec", 3)]), job: None };
        let order = Order {
            sequence: pick(&[("replayed", 4), ("ahead", 9)]).unwrap_or(5),
            turn: (grant.serial.is_some() || has(case, "granted-renewal")).then_some(grant),
            leave: has(case, "told-to-leave").then_some(Span::Never),
            refusal: has(case, "refused").then(|| "no".into()),
            ..Order::default()
        };
        let progress = ProgressLabels {
            turn: has(case, "labelled").then(|| "granted".into()),
            leaving: has(case, "labelled-leaving").then_some(Terms { deadline: Span::Never, patience: None }),
            ..ProgressLabels::default()
        };
        let report = VerifiedReport {
            id: "id".into(),
            is_server: member.is_server,
            report: member.report(&Node { uid: "uid".into(), ..Node::default() }),
        };
        Node {
            uid: if has(case, "taken") || has(case, "registered-again") { "new" } else { "uid" }.into(),
            is_ready: !has(case, "not-ready"),
            silent_since: has(case, "silent").then_some(Timestamp::MIN),
            labels: Labels {
                id: (!has(case, "no-id")).then(|| {
                    if has(case, "taken") || has(case, "relabelled") { "other" } else { "id" }.into()
                }),
                serial: Some(member.shown_serial()),
                renews: member.renews(),
                progress,
                ..Labels::default()
            },
            report: (!has(case, "unreported")).then_some(report),
            order: (!has(case, "unanswered")).then_some(order),
            ..Node::default()
        }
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
            assert_eq!(with_member(case, |member, _| member.begin(has(case, "assured"))), expected, "{case}");
        }
    }

    #[test]
    fn an_agent_looks_again_once_it_is_woken_or_the_keeper_begins_to_sign() {
        let orders = |case: &str| Orders {
            are_signed: !has(case, "old-keeper"),
            all_woken: has(case, "all-woken").into(),
            woken: has(case, "woken").then(|| "id".into()).into_iter().collect(),
            ..Orders::default()
        };
        for (then, now, holds) in [
            ("", "later", true),
            ("", "later woken", false),
            ("woken", "woken", true),
            ("", "later all-woken", false),
            ("old-keeper", "later old-keeper", true),
            ("old-keeper", "later", false),
        ] {
            let assurance = Assurance::new(Edition::default(), &orders(then));
            let edition = Edition { era: 0, revision: has(now, "later").into() };
            assert_eq!(assurance.holds("id", edition, &orders(now)), holds, "{then}, then {now}");
        }
    }

    /// At each of these seconds.
    fn standings<const N: usize>(looks: [(u64, &str); N]) -> [String; N] {
        let (mut doubts, start) = (Doubts::default(), Instant::now());
        looks.map(|(seconds, case)| {
            let now = start + Duration::from_secs(seconds);
            format!(
                "{:?}",
                with_member(case, |member, node| member.standing(
                    node.as_ref(),
                    has(case, "left-etcd"),
                    &mut doubts,
                    now
                ))
            )
        })
    }

    #[test]
    fn a_server_is_removed_only_on_etcds_word_and_an_agent_with_its_node() {
        for (case, at_first, in_the_end) in [
            ("agent", "Member", "Member"),
            ("agent no-id", "Member", "Member"),
            ("agent relabelled", "Member", "Member"),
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
    fn a_node_acts_only_on_a_signed_order_that_answers_its_latest_report() {
        let turn = |renews, keeps_spec| Task::TakeTurn { renews, keeps_spec };
        for (case, expected) in [
            ("registered-again", Task::Settle),
            ("upgraded", Task::NoteNode),
            ("unreported behind granted", Task::Report),
            ("relabelled", Task::Report),
            ("unanswered", Task::Watch),
            ("told-to-leave granted behind", Task::Leave { deadline: Span::Never }),
            ("told-to-leave replayed", Task::Watch),
            ("agrees told-to-leave", Task::Watch),
            ("agrees refused", Task::Stay("no".into())),
            ("agrees refused replayed", Task::Watch),
            ("ahead", Task::Skip(9)),
            ("behind", Task::Watch),
            ("behind granted", turn(false, false)),
            ("behind granted replayed", Task::Watch),
            ("behind granted-later-spec", Task::Watch),
            ("behind due granted-later-spec", turn(true, true)),
            ("behind due granted", turn(true, false)),
            ("behind due granted-renewal", turn(true, true)),
            ("behind granted-renewal", Task::Skip(0)),
            ("granted", Task::Skip(0)),
            ("behind labelled labelled-leaving", Task::Watch),
            ("behind labelled old-keeper", turn(false, false)),
            ("server behind labelled labelled-leaving old-keeper", Task::Watch),
            ("agent", Task::Rest),
            ("server", Task::Watch),
            ("not-ready", Task::Watch),
            ("not-ready no-network", Task::Rest),
        ] {
            assert_eq!(with_member(case, |member, node| member.task(&node.unwrap())), expected, "{case}");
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
