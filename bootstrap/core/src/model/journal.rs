//! A node's durable record of who it is and what it has begun.

use super::backup::BackupId;
use super::orders::Orders;
use super::reports::Job;
use crate::problem::Problem;
use crate::secret::conceal;
use crate::spec::{Role, Secret, Span, Spec};
use jiff::Timestamp;
use nodeseed_protocol::{NodeKey, Record, RoleKey};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

pub const JOURNAL_PATH: &str = "/var/lib/nodeseed/journal.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub format: u32,
    pub key: NodeKey,
    /// Tells the machine that wrote this from a clone of its disk.
    pub machine: String,
    /// Fixed once the node has begun to found or join.
    pub identity: Option<Identity>,
    pub stage: Stage,
    /// The latest that it accepted, still sealed. With them a reboot needs no seed.
    pub records: Vec<Record>,
    /// The key that opens them, which after a rotation is not the document's.
    pub agent_key: Option<AgentKey>,
    /// What the node keeps to while the records hold a change for which it has not had its turn.
    pub running: Option<Running>,
    /// It has seen another cluster established in a later era, and so never refills a seed.
    #[serde(default)]
    pub replaced: bool,
    /// Something else built this server, so nodeseed never configures, restarts or wipes it.
    #[serde(default)]
    pub adopted: bool,
    /// The uid of its Node, once it has settled.
    #[serde(default)]
    pub node: Option<String>,
    /// That of its reports.
    #[serde(default)]
    pub sequence: u64,
    /// Why its last turn failed.
    #[serde(default)]
    pub failure: Option<String>,
    /// Its address has changed from these, and its services have yet to follow.
    #[serde(default)]
    pub moved_from: Vec<IpAddr>,
    /// What it founds from, in a restore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<BackupId>,
    /// The cluster has been restored under this agent, whose kubelet may still trust what it saw before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stale_cache: bool,
    /// What its present turn is for, and the id of the boot in which that began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<(Job, String)>,
    /// Its last turn was for a job, which it has done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_worked: bool,
    /// When it last rebooted because its system asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebooted: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentKey {
    pub key: Secret,
    /// The id of the key in the document, when this one was stored.
    pub stands_for: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub serial: u64,
    pub spec: Spec,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub deadline: Span,
    /// The machine was going down anyway, and joins afresh if it comes up again.
    pub returns: bool,
    #[serde(default)]
    pub patience: Option<Span>,
    /// False if the node itself asks to leave.
    #[serde(default)]
    pub is_ordered: bool,
}

impl Departure {
    pub fn ordered(deadline: Span) -> Self {
        Self { deadline, returns: false, patience: None, is_ordered: true }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub address: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    Blank,
    /// Has a claim that must be pinned before founding begins, so it holds nothing yet.
    Elected {
        claim: Claim,
    },
    /// May hold a cluster, into which nobody was ever given a way.
    Founding {
        claim: Option<Claim>,
    },
    /// Tickets may have gone out. With no claim left to publish under, the founder is in doubt.
    Publishing(Publication),
    /// Holds a cluster that may matter, beside another one. Stays stopped.
    Stranded {
        cluster: Option<String>,
    },
    /// Has heard of a restore, and never serves its data again. It takes these records once that is safe.
    Superseded {
        records: Vec<Record>,
        /// The restore may need its data.
        is_survivor: bool,
    },
    Wiping,
    Joining,
    Member {
        settled: bool,
    },
    /// Has its turn, and finishes it after a power cut without asking again.
    Updating {
        renews: bool,
        /// Its turn is only for its certificates.
        #[serde(default)]
        keeps_spec: bool,
    },
    Leaving(Departure),
    Left(Departure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Publication {
    pub cluster: String,
    pub records: Vec<Record>,
    pub claim: Option<Claim>,
    /// An earlier publish was never disproved, so no refusal of this one allows a wipe.
    pub doubted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub id: String,
    pub store_id: String,
    pub era: u64,
    /// A restore's claim may have been pinned, and then cannot be given back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pinned: bool,
}

impl Journal {
    pub fn new(machine: String) -> Self {
        Self {
            format: FORMAT,
            key: NodeKey::generate(),
            machine,
            identity: None,
            stage: Stage::Blank,
            records: Vec::new(),
            agent_key: None,
            running: None,
            replaced: false,
            adopted: false,
            node: None,
            sequence: 0,
            failure: None,
            moved_from: Vec::new(),
            source: None,
            has_stale_cache: false,
            job: None,
            has_worked: false,
            rebooted: None,
        }
    }

    /// Takes up the stored journal, if there is one, on the machine with this fingerprint.
    pub fn resume(stored: Option<&str>, machine: String) -> Result<Self, Problem> {
        let Some(stored) = stored else { return Ok(Self::new(machine)) };
        let journal = Self::parse(stored)?;
        if is_same_machine(&journal.machine, &machine) {
            Ok(Self { machine, ..journal })
        } else if journal.stage == Stage::Blank {
            Ok(Self::new(machine))
        } else {
            Err(Problem::new(
                format!("{JOURNAL_PATH} was written on another machine: this disk is a clone of a node"),
                format!(
                    "run `nodeseed node reset` here, and before taking an image; if the disk itself has moved, or all \
                     network cards were replaced, set \"machine\" in that file to \"{machine}\""
                ),
            ))
        }
    }

    pub fn parse(stored: &str) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let damaged = |error: serde_json::Error| {
            let cause =
                format!("{JOURNAL_PATH} is unreadable at line {}, column {}", error.line(), error.column());
            Problem::new(cause, "restore the file, or run `nodeseed node reset` to erase this node")
        };
        let Header { format } = serde_json::from_str(stored).map_err(damaged)?;
        if format != FORMAT {
            let cause =
                format!("{JOURNAL_PATH} has format {format}, and this nodeseed reads format {FORMAT}");
            return Err(Problem::new(cause, "install the newer nodeseed that wrote it"));
        }
        serde_json::from_str(stored).map_err(damaged)
    }

    /// That of the configuration which the node runs.
    pub fn serial(&self, orders: &Orders, pool: &str) -> u64 {
        self.running.as_ref().map_or_else(|| orders.serial(pool), |running| running.serial)
    }

    pub fn is_member(&self) -> bool {
        matches!(self.stage, Stage::Member { .. } | Stage::Updating { .. } | Stage::Leaving(_))
    }

    /// The key to go by. An agent that has begun keeps its own, whatever its document says after a rotation.
    pub fn key_for(&self, given: &RoleKey) -> RoleKey {
        let stored =
            self.agent_key.as_ref().filter(|it| it.stands_for == given.id() || self.stage != Stage::Blank);
        let key = stored.and_then(|stored| stored.key.expose().parse::<RoleKey>().ok());
        let fits = |key: &RoleKey| key.role() == given.role() && key.verifier() == given.verifier();
        key.filter(fits).inspect(|key| conceal(&key.expose())).unwrap_or_else(|| given.clone())
    }

    /// As `key_for`, and notes the key for the next time.
    pub fn take_key(&mut self, given: &RoleKey) -> RoleKey {
        let key = self.key_for(given);
        let is_new = self.agent_key.as_ref().is_none_or(|stored| stored.key.expose() != key.expose());
        if key.role() == Role::Agent && is_new && (self.stage == Stage::Blank || self.agent_key.is_none()) {
            if self.stage == Stage::Blank {
                self.records.clear();
            }
            self.agent_key = Some(AgentKey { key: Secret::Text(key.expose()), stands_for: given.id() });
        }
        key
    }
}

/// Clones may have equal ids too, but no two on a network have the same card.
fn is_same_machine(then: &str, now: &str) -> bool {
    let [then, now] = [then, now].map(|fingerprint| fingerprint.split(' ').collect::<Vec<_>>());
    let (had, has) = (&then[1..], &now[1..]);
    then[0] == now[0] && (had.is_empty() || has.is_empty() || had.iter().any(|card| has.contains(card)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(stage: Stage) -> (Journal, String) {
        let journal = Journal { stage, ..Journal::new("original".into()) };
        let text = serde_json::to_string(&journal).unwrap();
        (journal, text)
    }

    #[test]
    fn a_blank_clone_gets_an_identity_of_its_own() {
        let (original, text) = stored(Stage::Blank);
        assert_eq!(Journal::resume(Some(&text), "original".into()).unwrap(), original);
        assert_ne!(Journal::resume(Some(&text), "clone".into()).unwrap().key, original.key);
    }

    #[test]
    fn an_agent_keeps_a_rotated_key_until_it_is_blank_and_given_another() {
        let root = nodeseed_protocol::RootKey::generate();
        let [first, rotated, later] = [0, 1, 2].map(|generation| root.keyring(0, generation).agent);
        let mut journal = Journal::new("m".into());
        assert_eq!(journal.take_key(&first).id(), first.id());
        journal.agent_key.as_mut().unwrap().key = Secret::Text(rotated.expose());
        journal.stage = Stage::Member { settled: true };
        assert_eq!([&first, &later].map(|given| journal.take_key(given).id()), [rotated.id(), rotated.id()]);
        journal.stage = Stage::Blank;
        assert_eq!([&first, &later].map(|given| journal.take_key(given).id()), [rotated.id(), later.id()]);
    }

    #[test]
    fn a_clone_of_a_member_stops() {
        let (_, text) = stored(Stage::Member { settled: true });
        assert!(Journal::resume(Some(&text), "clone".into()).unwrap_err().cause.contains("clone of a node"));
    }

    #[test]
    fn a_clone_with_the_same_id_is_known_by_its_cards() {
        let resume = |stage, then: &str, now: &str| {
            let journal = Journal { stage, ..Journal::new(then.into()) };
            let resumed = Journal::resume(Some(&serde_json::to_string(&journal).unwrap()), now.into());
            resumed.ok().map(|resumed| (resumed.key == journal.key, resumed.machine))
        };
        assert_eq!(resume(Stage::Blank, "id a b", "id c d"), Some((false, "id c d".into())));
        assert_eq!(resume(Stage::Joining, "id a b", "id c d"), None);
        // One card replaced; a journal that lists none; no card with a lasting address.
        for (then, now) in [("id a b", "id b c"), ("id", "id a"), ("id a", "id")] {
            assert_eq!(resume(Stage::Joining, then, now), Some((true, now.into())));
        }
    }

    #[test]
    fn a_newer_or_damaged_journal_is_never_taken_for_blank() {
        let (_, text) = stored(Stage::Joining);
        let newer = text.replace("\"format\":1", "\"format\":2");
        assert!(Journal::resume(Some(&newer), "original".into()).unwrap_err().cause.contains("format 2"));
        for damaged in ["", &text[..text.len() / 2]] {
            assert!(
                Journal::resume(Some(damaged), "original".into()).unwrap_err().cause.contains("unreadable")
            );
        }
    }

    #[test]
    fn format_1_stays_readable() {
        let text = format!(
            r#"{{"format":1,"key":{:?},"machine":"m","identity":{{"name":"s1","address":"10.0.0.1"}},"records":[],
            "stage":{{"name":"publishing","cluster":"c","records":[],"doubted":true,
                      "claim":{{"id":"i","storeId":"s","era":2}}}}}}"#,
            [7; 32]
        );
        let Stage::Publishing(publication) = Journal::parse(&text).unwrap().stage else {
            panic!("another stage")
        };
        assert!(publication.doubted);
        assert_eq!(
            publication.claim,
            Some(Claim { id: "i".into(), store_id: "s".into(), era: 2, is_pinned: false })
        );
    }
}
