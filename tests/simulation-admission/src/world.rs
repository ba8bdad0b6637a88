//! One run: a period of faults, and a calm one.

use crate::machines::{self, Machine, POOLS, Process};
use crate::{Promise, Report};
use jiff::{SignedDuration, Timestamp};
use nodeseed_core::model::admission::{Admission, Application, Decision, Evidence, TpmChallenge};
use nodeseed_core::rules::admission::{Approval, Case, Known, LiveNode, Verdict, cards_digest, heed};
use nodeseed_core::rules::ledger::Ledger;
use nodeseed_core::spec::{Role, Spec};
use nodeseed_protocol::{NodeKey, PublicKey, Question, RoleKey, RootKey, Signed};
use std::collections::{BTreeMap, BTreeSet};

const STEPS: usize = 250;

type Checked = Result<(), Promise>;

pub(crate) struct World {
    random: fastrand::Rng,
    now: Timestamp,
    spec: Spec,
    key: RoleKey,
    machines: Vec<Machine>,
    /// All that the seed has ever carried, with the machine that it came from, which only the checks know.
    questions: Vec<(usize, Question)>,
    answers: BTreeMap<String, Signed>,
    approvals: Vec<Admission>,
    ledger: Ledger,
    /// By machine. A Node stays live for a while after its machine is re-imaged.
    live: BTreeMap<usize, (LiveNode, Option<Timestamp>)>,
    /// The questions that have been answered with a key.
    used: BTreeSet<String>,
    report: Report,
}

impl World {
    pub(crate) fn new(number: u64) -> Self {
        let (questions, answers, approvals, ledger, live, used, report) = Default::default();
        Self {
            random: fastrand::Rng::with_seed(number),
            now: Timestamp::constant(1_800_000_000, 0),
            spec: machines::spec(),
            key: RootKey::from_bytes([1; 32]).keyring(0, 0).server,
            machines: machines::site(),
            questions,
            answers,
            approvals,
            ledger,
            live,
            used,
            report,
        }
    }

    pub(crate) fn run(mut self) -> Report {
        self.report.broken = (0..STEPS).try_for_each(|_| self.step()).and_then(|()| self.calm()).err();
        self.report
    }

    fn note(&mut self, event: &'static str, detail: impl std::fmt::Display) {
        self.report.events.insert(event);
        self.report.trace.push(format!("{} {event}: {detail}", self.now));
    }

    fn pass(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.live.retain(|_, (_, end)| end.is_none_or(|end| end > self.now));
    }

    fn step(&mut self) -> Checked {
        let (at, seconds) = (self.random.usize(..self.machines.len()), self.random.i64(1..20));
        self.pass(seconds);
        match self.random.u8(..100) {
            0..35 => return self.converse(at, false, false),
            35..45 => return self.converse(at, false, true),
            45..75 if self.machines[at].is_hostile => return self.converse(at, true, false),
            55..62
                if self.machines[at]
                    .pool
                    .is_some_and(|pool| self.spec.role_of(pool) == Some(Role::Agent)) =>
            {
                self.machines[at].is_hostile = true;
                self.note("intrusion", self.machines[at].name);
            }
            75..83 => {
                // The intruder may be the one who does it.
                let stays = self.machines[at].is_hostile && self.random.bool();
                self.reimage(at);
                self.machines[at].is_hostile |= stays;
            }
            83..86 => self.forget(at),
            86..92 if !self.questions.is_empty() => {
                let (from, question) = self.questions
                    [self.questions.len() - 1 - self.random.usize(..self.questions.len().min(8))]
                .clone();
                self.note("replayed request", self.machines[from].name);
                return self.decide(from, &question, None);
            }
            92..96 => {
                self.note("replayed approvals", self.approvals.len());
                self.learn();
            }
            96..98 => return self.forge(at),
            98 => self.pass(30 * 3600),
            _ => {}
        }
        Ok(())
    }

    fn reimage(&mut self, at: usize) {
        self.note("re-image", self.machines[at].name);
        self.machines[at].process = None;
        self.machines[at].is_hostile = self.machines[at].pool.is_none();
        if let Some((_, end)) = self.live.get_mut(&at) {
            end.get_or_insert(self.now + SignedDuration::from_secs(50));
        }
    }

    fn forget(&mut self, at: usize) {
        self.note("approval taken back", self.machines[at].name);
        let nodes = BTreeSet::from_iter(
            self.questions.iter().filter(|(from, _)| *from == at).map(|(_, it)| it.node.clone()),
        );
        self.ledger.forget(|admission| nodes.contains(&admission.node));
        self.machines[at].is_approved = false;
    }

    fn learn(&mut self) {
        for admission in &self.approvals {
            self.ledger.note(admission, self.now);
        }
    }

    fn forge(&mut self, at: usize) -> Checked {
        let Some(question) = self.machines[at].process.as_ref().and_then(|process| process.question.clone())
        else {
            return Ok(());
        };
        self.note("forged answer", self.machines[at].name);
        let others =
            self.answers.iter().find(|(id, _)| **id != question.id()).map(|(_, answer)| answer.clone());
        let by_agent = Decision::Reinstall
            .signed(&question.id(), &RootKey::from_bytes([1; 32]).keyring(0, 0).agent)
            .signed;
        let is_believed = others
            .iter()
            .chain([&by_agent])
            .any(|answer| heed(answer, &question.id(), &PublicKey::of(&self.key)).is_some());
        if is_believed { Err(Promise::OnlyTheClusterIsBelieved) } else { Ok(()) }
    }

    /// An intruder asks for any pool, with any machine's card and TPM.
    fn lie(&mut self, at: usize) -> Application {
        let absent = Vec::from_iter((0..self.machines.len()).filter(|other| !self.live.contains_key(other)));
        let other = self
            .random
            .choice(absent)
            .filter(|_| self.random.u8(..4) > 0)
            .unwrap_or(self.random.usize(..self.machines.len()));
        let (mut lie, other) = (self.machines[at].truth(), self.machines[other].truth());
        if self.random.bool() {
            lie.pool = self.random.choice(POOLS).map(String::from);
        }
        match self.random.u8(..5) {
            0 | 1 => (lie.hardware, lie.pool) = (other.hardware, other.pool),
            3 => lie = Application { aws: lie.aws, ..other },
            2 => lie.hardware.macs.clear(),
            _ => {}
        }
        lie
    }

    /// A process applies until it is told nothing more. With `is_watched`, a person compares its console's code.
    fn converse(&mut self, at: usize, is_intruder: bool, is_watched: bool) -> Checked {
        let earlier = if is_intruder { None } else { self.machines[at].process.take() };
        let mut process = earlier.unwrap_or_else(|| {
            let key: NodeKey =
                serde_json::from_value(Vec::from_iter((0..32).map(|_| self.random.u8(..))).into())
                    .expect("it is a key");
            let mut application = if is_intruder { self.lie(at) } else { self.machines[at].truth() };
            // The console that a person looks at is an agent's, whatever runs there.
            if self.machines[at].is_hostile && !is_intruder {
                application.pool = self.random.choice(POOLS).map(String::from);
            }
            Process { key, application, question: None, is_admitted: false }
        });
        let mut checked = Ok(());
        for _ in 0..3 {
            if process.is_admitted || checked.is_err() {
                break;
            }
            self.pass(1);
            process.application.made = self.now;
            let question = process.application.signed(&PublicKey::of(&self.key), &process.key);
            self.questions.push((at, question.clone()));
            let pool = self.machines[at].pool.filter(|_| is_watched && self.machines[at].needs_person);
            let approval = pool.map(|pool| Approval { pool: (pool == "server").then(|| pool.into()) });
            checked = self.decide(at, &question, approval);
            let answer = self
                .answers
                .get(&question.id())
                .and_then(|answer| heed(answer, &question.id(), &PublicKey::of(&self.key)));
            process.question = Some(question);
            match (answer, &mut process.application.tpm) {
                (Some(Decision::Challenge(TpmChallenge { key, secret, .. })), Some(claim)) => {
                    claim.proof =
                        (key == machines::endorsement_key(self.machines[at].name)).then_some(secret);
                }
                (Some(Decision::Admitted { admission, .. }), _) => {
                    process.is_admitted = true;
                    let cards = cards_digest(&process.application.hardware.macs);
                    let node = LiveNode {
                        name: admission.name.unwrap_or(admission.node.clone()),
                        id: admission.node,
                        cards,
                    };
                    self.live.insert(at, (node, None));
                }
                _ => break,
            }
        }
        if !is_intruder {
            self.machines[at].process = Some(process);
        }
        checked
    }

    /// By the keeper, or with `approval` by the operator, of whose answer the keeper then learns.
    fn decide(&mut self, at: usize, question: &Question, approval: Option<Approval>) -> Checked {
        let application =
            Application::verified(question, &PublicKey::of(&self.key)).expect("its machine has signed it");
        let live = Vec::from_iter(self.live.values().map(|(it, _)| LiveNode {
            id: it.id.clone(),
            name: it.name.clone(),
            cards: it.cards.clone(),
        }));
        let known = Known {
            spec: &self.spec,
            ledger: &self.ledger,
            live: &live,
            server_key: &self.key,
            now: self.now,
            by: "it",
        };
        let (name, is_operator) = (self.machines[at].name, approval.is_some());
        let session = application.aws.as_ref().and(self.machines[at].session());
        let decision =
            match known.judge(&Case { node: &question.node, application: &application, session, approval }) {
                Verdict::Blocked(_) | Verdict::Wait { .. } => return Ok(()),
                Verdict::Challenge { key, secret } => Decision::Challenge(TpmChallenge {
                    key,
                    secret: hex::encode(secret),
                    ..TpmChallenge::default()
                }),
                Verdict::Refuse(cause) => {
                    self.note("refusal", format!("{name}: {cause}"));
                    Decision::Refused { cause }
                }
                Verdict::Admit(admission) => {
                    self.check(at, question, &admission)?;
                    if is_operator {
                        self.approvals.push(*admission.clone());
                    }
                    self.ledger.note(&admission, self.now);
                    self.ledger.prune(|node| live.iter().any(|it| it.id == node), self.now);
                    if self.random.u8(..10) == 0 {
                        self.note("lost answer", name);
                        return Ok(());
                    }
                    Decision::Admitted { admission, sealed_key: String::new() }
                }
            };
        self.answers.entry(question.id()).or_insert(decision.signed(&question.id(), &self.key).signed);
        Ok(())
    }

    fn check(&mut self, at: usize, question: &Question, admission: &Admission) -> Checked {
        let event = match admission.evidence {
            Evidence::Code => "admitted by code",
            Evidence::Remembered => "admitted again",
            Evidence::ListedTpm => "admitted by TPM",
            Evidence::Aws(_) => "admitted by role",
        };
        self.note(event, format!("{}: {admission}", self.machines[at].name));
        let machine = &mut self.machines[at];
        machine.is_approved |= admission.evidence == Evidence::Code;
        let own_role = machine.pool.and_then(|pool| self.spec.role_of(pool));
        // A person who approves an agent's code has not said which agents' pool.
        let is_in_place = machine.pool == Some(&admission.pool)
            || (machine.is_approved && own_role == Some(admission.role));
        let is_itself = admission.name.as_ref().is_none_or(|name| name == machine.name);
        if !is_in_place || !is_itself || (machine.needs_person && !machine.is_approved) {
            Err(Promise::OnlyWhoIsMeant)
        } else if !self.used.insert(question.id()) {
            Err(Promise::NoReplay)
        } else if self.live.get(&at).is_some_and(|(live, _)| live.id != question.node) {
            Err(Promise::OneKeyForAMachine)
        } else {
            Ok(())
        }
    }

    fn calm(&mut self) -> Checked {
        let site = Vec::from_iter((0..self.machines.len()).filter(|at| self.machines[*at].pool.is_some()));
        site.iter().for_each(|at| self.reimage(*at));
        self.pass(60);
        for at in site {
            let is_remembered = self.machines[at].is_approved
                && self.machines[at].has_tpm
                && self.machines[at].name == "listed-server";
            (0..10).try_for_each(|_| self.converse(at, false, !is_remembered))?;
            if !self.live.contains_key(&at) {
                self.note("left out", self.machines[at].name);
                return Err(Promise::Converges);
            }
        }
        Ok(())
    }
}
