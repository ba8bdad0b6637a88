//! The side of the keeper or the operator: it gathers the evidence for each application, and sends the answer.

use crate::host::Host;
use crate::seed::SeedClient;
use crate::{envelope, sts, tpm};
use anyhow::Result;
use futures_util::{StreamExt, stream};
use nodeseed_core::model::admission::{Admission, Application, Code, Decision};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::admission::{Approval, Case, Known, Verdict, heed};
use nodeseed_core::rules::ledger::Ledger;
use nodeseed_protocol::{Exchange, Keyring, PublicKey, RefusalKind, Topic};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const AT_ONCE: usize = 16;
/// STS may have been out of reach.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// What the seed has, less whatever is not signed as it should be.
#[derive(Default)]
pub(crate) struct Listing {
    pub waiting: Vec<Waiting>,
    /// By the operator, within a day.
    pub admitted: Vec<Admission>,
}

pub(crate) struct Waiting {
    pub question: String,
    pub node: String,
    pub application: Application,
    /// As the seed saw it.
    pub address: String,
}

impl Listing {
    pub(crate) async fn fetch(seed: &SeedClient, cluster: &PublicKey) -> Result<Self> {
        let mut listing = Self::default();
        for Exchange { question, answer, address } in seed.admissions().await?.exchanges {
            let id = question.id();
            if let Some(answer) = answer {
                if let Some(Decision::Admitted { admission, .. }) = heed(&answer, &id, cluster) {
                    listing.admitted.push(*admission);
                }
            } else if let Some(application) = Application::verified(&question, cluster) {
                listing.waiting.push(Waiting { question: id, node: question.node, application, address });
            }
        }
        Ok(listing)
    }

    /// Returns the admissions that are new to the ledger.
    pub(crate) fn note_in(&self, ledger: &mut Ledger, now: jiff::Timestamp) -> Vec<&Admission> {
        self.admitted.iter().filter(|admission| ledger.note(admission, now)).collect()
    }
}

impl Waiting {
    pub(crate) fn code(&self) -> Code {
        Code::of(&self.node)
    }

    pub(crate) fn case(&self, approval: Option<Approval>) -> Case<'_> {
        Case { node: &self.node, application: &self.application, session: None, approval }
    }
}

/// Lasts from one listing to the next.
#[derive(Default)]
pub(crate) struct Decider {
    /// By question, what STS has said, and when.
    sessions: HashMap<String, (Result<String, String>, Instant)>,
    /// By node, the refusal that is in the log.
    logged: HashMap<String, (String, Instant)>,
}

impl Decider {
    /// A verdict for each, by the rules alone.
    pub(crate) async fn judge(
        &mut self,
        host: &Host,
        known: &Known<'_>,
        waiting: &[Waiting],
    ) -> Vec<Verdict> {
        self.sessions.retain(|_, (_, asked)| asked.elapsed() < ASK_AGAIN_AFTER);
        self.logged.retain(|_, (_, said)| said.elapsed() < Duration::from_secs(3600));
        let (cluster, sessions) = (PublicKey::of(known.server_key), &self.sessions);
        let ask = async |one: &Waiting| {
            let claim = one.application.aws.as_ref().filter(|_| !sessions.contains_key(&one.question))?;
            let (binding, rule) = (sts::binding(&cluster, &one.node), known.aws_rule(&one.application)?);
            let session = sts::verify(host, claim, &binding, rule.endpoint.as_deref()).await;
            Some((one.question.clone(), (session.map_err(|error| Problem::of(&error).cause), Instant::now())))
        };
        let heard: Vec<_> = stream::iter(waiting).map(ask).buffer_unordered(AT_ONCE).collect().await;
        self.sessions.extend(heard.into_iter().flatten());
        let mut verdicts = Vec::new();
        for one in waiting {
            let session = self.sessions.get(&one.question).map(|(session, _)| session.clone());
            verdicts.push(known.judge(&Case { session, ..one.case(None) }));
            // A flood must not keep the keeper from renewing its Lease.
            tokio::task::yield_now().await;
        }
        verdicts
    }

    /// Tells the machine, if there is anything to tell. Returns a line for the log.
    pub(crate) async fn answer(
        &mut self,
        seed: &SeedClient,
        keys: &Keyring,
        by: &str,
        one: &Waiting,
        verdict: Verdict,
    ) -> Result<Option<String>> {
        let refused = |cause: &str| Decision::Refused { cause: cause.into() };
        let decision = match verdict {
            Verdict::Blocked(_) | Verdict::Wait { .. } => return Ok(None),
            Verdict::Refuse(cause) => refused(&cause),
            Verdict::Challenge { key, secret } => {
                let challenge =
                    one.application.tpm.as_ref().and_then(|claim| tpm::wrap(&key, &claim.object, &secret));
                challenge.map_or_else(|| refused("its endorsement key is malformed"), Decision::Challenge)
            }
            Verdict::Admit(admission) => {
                envelope::seal(&one.application.recipient, &keys.of(admission.role).expose()).map_or_else(
                    |_| refused("it has no key to seal an answer to"),
                    |sealed_key| Decision::Admitted { admission, sealed_key },
                )
            }
        };
        let is_known = matches!(&decision, Decision::Refused { cause } if one.application.refused.as_ref() == Some(cause));
        if !is_known && !Self::send(seed, keys, one, &decision).await? {
            return Ok(None);
        }
        Ok(match decision {
            Decision::Admitted { admission, .. } => Some(admission.to_string()),
            Decision::Refused { cause }
                if self.logged.get(&one.node).is_none_or(|(said, _)| *said != cause) =>
            {
                let line = format!("{by} refused {}, at {}: {cause}", one.code(), one.address);
                self.logged.insert(one.node.clone(), (cause, Instant::now()));
                Some(line)
            }
            _ => None,
        })
    }

    /// False if the machine has applied again meanwhile.
    pub(crate) async fn send(
        seed: &SeedClient,
        keys: &Keyring,
        one: &Waiting,
        decision: &Decision,
    ) -> Result<bool> {
        match seed
            .answer(Topic::Admissions, &one.question, &decision.signed(&one.question, &keys.server))
            .await
        {
            Err(error) if error.is(RefusalKind::NotFound) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }
}
