//! Who gets a role's key. Anybody can apply, and say anything but what a TPM or STS vouches for.

use super::clauses::AdmissionClause as Clause;
use crate::model::admission::{Admission, Application, Decision, Evidence};
use crate::model::node::Nodes;
use crate::model::roster::Roster;
use crate::rules::ledger::{APPROVAL_LASTS, Ledger};
use crate::spec::{Admit, AwsRoles, ListedMachine, Role, Spec, aws_role};
use jiff::{SignedDuration, Timestamp};
use nodeseed_protocol::{PublicKey, RoleKey, Signed, Topic, sha256_hex};
use std::collections::BTreeSet;

/// Longer than the seed keeps an application.
pub const FRESH_FOR: SignedDuration = SignedDuration::from_mins(15);
/// A TPM's proof holds in the period in which it was asked for, and in the next.
const PERIOD_SECONDS: i64 = 600;

/// What the keeper or the operator goes by.
pub struct Known<'a> {
    pub spec: &'a Spec,
    pub ledger: &'a Ledger,
    pub live: &'a [LiveNode],
    pub server_key: &'a RoleKey,
    /// By the seed's clock.
    pub now: Timestamp,
    /// Who decides, for the log.
    pub by: &'a str,
}

pub struct LiveNode {
    pub id: String,
    pub name: String,
    /// As `cards_digest` gives it.
    pub cards: Option<String>,
}

/// One application, whose signature holds.
pub struct Case<'a> {
    pub node: &'a str,
    pub application: &'a Application,
    /// What STS has said of its claim: the ARN of a session, or why there is none.
    pub session: Option<Result<String, String>>,
    pub approval: Option<Approval>,
}

/// A person has compared the code.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    pub pool: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It cannot be a node yet, whoever approves.
    Blocked(String),
    /// Only a person can let it in. With `must_name_pool`, they must say into which pool.
    Wait {
        pool: Option<String>,
        name: Option<String>,
        must_name_pool: bool,
    },
    /// The secret is to be wrapped for this endorsement key.
    Challenge {
        key: String,
        secret: [u8; 32],
    },
    Refuse(String),
    Admit(Box<Admission>),
}

pub fn cards_digest(cards: &BTreeSet<String>) -> Option<String> {
    let all = String::from_iter(cards.iter().map(String::as_str));
    (!all.is_empty()).then(|| sha256_hex(format!("nodeseed {all}"))[..16].into())
}

/// Of an endorsement key in hex, as `machines` has it.
pub fn tpm_hash(key: &str) -> String {
    format!("sha256:{}", sha256_hex(hex::decode(key).unwrap_or_default()))
}

pub fn live_nodes(roster: &Roster, nodes: &Nodes) -> Vec<LiveNode> {
    let live = roster.nodes.iter().filter(|(name, entry)| entry.is_live(name, nodes));
    live.map(|(name, entry)| LiveNode {
        id: entry.id.clone().unwrap_or_default(),
        name: name.clone(),
        cards: cards_digest(&nodes[name].machine.cards),
    })
    .collect()
}

/// None unless the cluster has signed it for this very application.
pub fn heed(answer: &Signed, question: &str, cluster: &PublicKey) -> Option<Decision> {
    let is_signed = answer.is_by_server(&Topic::Admissions.answer_subject(question), cluster.verifier);
    serde_json::from_str(&answer.text).ok().filter(|_| is_signed || !Clause::SignedAnswers.holds())
}

impl Known<'_> {
    /// The rule under which STS must be asked about this application.
    pub fn aws_rule(&self, application: &Application) -> Option<&AwsRoles> {
        let pool = self
            .listed_by_hardware(application)
            .map(|machine| &machine.pool)
            .or(application.pool.as_ref())?;
        match &self.spec.pools.get(pool)?.admit {
            Some(Admit::Aws(rule)) => Some(rule),
            _ => None,
        }
    }

    pub fn judge(&self, case: &Case) -> Verdict {
        self.admit(case).map_or_else(|verdict| verdict, |admission| Verdict::Admit(admission.into()))
    }

    fn admit(&self, case: &Case) -> Result<Admission, Verdict> {
        let Case { node, application, .. } = *case;
        let is_used =
            self.ledger.nodes.get(node).is_some_and(|entry| entry.admission.made >= application.made);
        if (is_used || self.now.duration_since(application.made).abs() > FRESH_FOR)
            && Clause::NoReplays.holds()
        {
            return refuse("the request is a replay, or has lapsed");
        } else if let Some(obstacle) = &application.obstacle {
            return Err(Verdict::Blocked(obstacle.clone()));
        }
        let tpm = self.proven_tpm(node, application)?;
        let listed = self.listed(application, tpm.as_deref())?;
        let approved = self.ledger.of(node, tpm.as_deref()).find_map(|entry| {
            let holds = |since| {
                self.now.duration_since(since) < APPROVAL_LASTS
                    || (tpm.is_some() && entry.admission.tpm == tpm)
            };
            entry.approved.is_some_and(holds).then_some(&entry.admission)
        });
        let pool = self.pool(case, listed, approved)?;
        let role = self
            .spec
            .role_of(&pool)
            .map_or_else(|| refuse(format!("the cluster has no pool {pool:?}")), Ok)?;
        let (name, address) = listed
            .map(|it| (it.name.as_ref().map(|name| name.to_lowercase()), it.address))
            .unwrap_or_default();

        let is_listed_by_tpm = tpm.is_some() && listed.is_some_and(|it| it.tpm.is_some());
        // Its TPM is the same, but it may say that it has a listed machine's card.
        let is_as_approved = |it: &Admission| {
            (it.pool == pool && it.role == role && (it.name == name || is_listed_by_tpm))
                || !Clause::MemoryKeepsPool.holds()
        };
        let is_named = listed.is_some() || role == Role::Agent || !Clause::ServersAreNamed.holds();
        let evidence = match (&case.approval, self.spec.pools.get(&pool).and_then(|pool| pool.admit.as_ref()))
        {
            (Some(approval), _) if is_named || approval.pool.is_some() => Some(Evidence::Code),
            (_, Some(Admit::Tpm)) if is_listed_by_tpm => Some(Evidence::ListedTpm),
            _ if approved.is_some_and(is_as_approved) => Some(Evidence::Remembered),
            (_, Some(Admit::Aws(rule))) => {
                case.session.as_ref().map(|session| by_role(rule, &pool, session)).transpose()?
            }
            _ => None,
        };
        self.refuse_second_key(case, name.as_deref(), tpm.as_deref(), evidence.as_ref())?;
        let Some(evidence) = evidence else {
            return Err(Verdict::Wait { pool: Some(pool), name, must_name_pool: !is_named });
        };
        Ok(Admission {
            node: node.into(),
            made: application.made,
            role,
            pool,
            name,
            address,
            tpm,
            evidence,
            by: self.by.into(),
        })
    }

    /// A TPM has several endorsement keys, and goes by the one that the cluster knows.
    pub fn endorsement_key<'a>(&self, application: &'a Application) -> Option<&'a String> {
        let is_listed = |key: &&String| self.listed_by_tpm(&tpm_hash(key)).is_some();
        let is_admitted = |key: &&String| self.ledger.of("", Some(&tpm_hash(key))).next().is_some();
        let keys = || application.tpm.iter().flat_map(|claim| claim.keys.iter().take(4));
        keys().find(is_listed).or_else(|| keys().find(is_admitted)).or(keys().next())
    }

    fn proven_tpm(&self, node: &str, application: &Application) -> Result<Option<String>, Verdict> {
        let Some((key, claim)) = self.endorsement_key(application).zip(application.tpm.as_ref()) else {
            return Ok(None);
        };
        let (hash, period) = (tpm_hash(key), self.now.as_second() / PERIOD_SECONDS);
        let secret = |period: i64| self.server_key.challenge(&format!("{node}/{hash}/{period}"));
        let is_proven =
            [period, period - 1].iter().any(|period| claim.proof == Some(hex::encode(secret(*period))));
        match is_proven || !Clause::TpmsAreProven.holds() {
            true => Ok(Some(hash)),
            false => Err(Verdict::Challenge { key: key.clone(), secret: secret(period) }),
        }
    }

    fn listed_by_hardware(&self, application: &Application) -> Option<&ListedMachine> {
        self.spec.machines.iter().find(|it| application.hardware.fits(it.mac.as_ref(), it.serial.as_deref()))
    }

    fn listed_by_tpm(&self, hash: &str) -> Option<&ListedMachine> {
        self.spec.machines.iter().find(|it| it.tpm.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(hash)))
    }

    fn listed(
        &self,
        application: &Application,
        tpm: Option<&str>,
    ) -> Result<Option<&ListedMachine>, Verdict> {
        let called = |machine: &ListedMachine| {
            machine.name.clone().unwrap_or_else(|| format!("a machine of the pool {}", machine.pool))
        };
        match (self.listed_by_hardware(application), tpm.and_then(|hash| self.listed_by_tpm(hash))) {
            (Some(claimed), _) if !Clause::TpmsAreTheListedOnes.holds() => Ok(Some(claimed)),
            (Some(claimed), Some(owner)) if claimed != owner => refuse(format!(
                "it says that it is {}, and has the TPM of {}",
                called(claimed),
                called(owner)
            )),
            (Some(claimed), None) if claimed.tpm.is_some() => refuse(format!(
                "it says that it is {}, and lacks the TPM that is listed for that",
                called(claimed)
            )),
            (claimed, owner) => Ok(claimed.or(owner)),
        }
    }

    fn pool(
        &self,
        case: &Case,
        listed: Option<&ListedMachine>,
        approved: Option<&Admission>,
    ) -> Result<String, Verdict> {
        let (chosen, asked) =
            (case.approval.as_ref().and_then(|it| it.pool.as_ref()), case.application.pool.as_ref());
        let called = |pool: &str| {
            format!("the {} pool {pool:?}", self.spec.role_of(pool).map_or("unknown", Role::name))
        };
        let own = listed.map(|it| &it.pool).or(chosen).or(approved.map(|it| &it.pool));
        let is_server = |pool: &String| self.spec.role_of(pool) == Some(Role::Server);
        match (own, chosen.or(asked)) {
            (_, Some(wanted)) if !Clause::SpecChoosesPool.holds() => Ok(wanted.clone()),
            (Some(own), Some(wanted))
                if own != wanted && (chosen.is_some() || (is_server(wanted) && !is_server(own))) =>
            {
                refuse(format!("it is meant for {}, and not for {}", called(own), called(wanted)))
            }
            (own, wanted) => {
                own.or(wanted).cloned().ok_or(Verdict::Wait { pool: None, name: None, must_name_pool: true })
            }
        }
    }

    fn refuse_second_key(
        &self,
        case: &Case,
        name: Option<&str>,
        tpm: Option<&str>,
        evidence: Option<&Evidence>,
    ) -> Result<(), Verdict> {
        let cards = cards_digest(&case.application.hardware.macs);
        let is_same = |it: &Admission| {
            (tpm.is_some() && it.tpm.as_deref() == tpm)
                || (matches!(it.evidence, Evidence::Aws(_)) && Some(&it.evidence) == evidence)
        };
        let is_this_machine = |live: &&LiveNode| {
            Some(live.name.as_str()) == name
                || (cards.is_some() && live.cards == cards)
                || self.ledger.nodes.get(&live.id).is_some_and(|entry| is_same(&entry.admission))
        };
        match self.live.iter().filter(|live| live.id != case.node).find(is_this_machine) {
            Some(live) if Clause::NoSecondKey.holds() => {
                refuse(format!("this machine's node {} is live, with another key", live.name))
            }
            _ => Ok(()),
        }
    }
}

fn by_role(rule: &AwsRoles, pool: &str, session: &Result<String, String>) -> Result<Evidence, Verdict> {
    let session = session.as_ref().map_err(|cause| Verdict::Refuse(cause.clone()))?;
    let is_allowed = aws_role(session)
        .is_some_and(|role| rule.roles.iter().any(|arn| aws_role(arn).as_ref() == Some(&role)));
    match is_allowed || !Clause::CloudRolesAreThePools.holds() {
        true => Ok(Evidence::Aws(session.clone())),
        false => refuse(format!("{session} has none of the roles of the pool {pool}")),
    }
}

fn refuse<T>(cause: impl Into<String>) -> Result<T, Verdict> {
    Err(Verdict::Refuse(cause.into()))
}
