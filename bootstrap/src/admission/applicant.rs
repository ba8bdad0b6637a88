//! A machine's side: it applies, answers a challenge, and believes only what the cluster has signed.

use crate::envelope::Opener;
use crate::log::say;
use crate::seed::SeedClient;
use crate::tpm::Tpm;
use anyhow::{Context, Result, bail};
use nodeseed_core::model::admission::{Admission, Application, Decision};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::admission::heed;
use nodeseed_core::secret::{conceal, printable};
use nodeseed_protocol::{NodeKey, PublicKey, RefusalKind, RoleKey, Topic};
use std::io::{Read, Write};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// The seed takes no application within a second of the last, or of its answer.
const PACE: Duration = Duration::from_millis(1100);
const LONGEST_POLL: Duration = Duration::from_secs(50);

pub struct Applicant<Device> {
    seed: SeedClient,
    cluster: PublicKey,
    key: NodeKey,
    tpm: Option<Tpm<Device>>,
    /// What the next application says.
    pub application: Application,
    not_before: Instant,
}

#[derive(Debug)]
pub enum Outcome {
    /// It may apply again at once. After a refusal, `application` has the cause.
    Undecided,
    Denied,
    Reinstall,
    Admitted(Box<(Admission, RoleKey)>),
}

impl<Device: Read + Write> Applicant<Device> {
    pub fn new(
        seed: SeedClient,
        cluster: PublicKey,
        key: NodeKey,
        mut tpm: Option<Tpm<Device>>,
        mut application: Application,
    ) -> Self {
        let claim = tpm.as_mut().map(Tpm::claim).transpose();
        application.tpm =
            claim.inspect_err(|error| say(&format!("applying without the TPM: {error:#}"))).ok().flatten();
        Self { seed, cluster, key, tpm, application, not_before: Instant::now() }
    }

    /// Leaves one application, and waits that long for its answer.
    pub async fn apply(&mut self, patience: Duration) -> Result<Outcome> {
        sleep_until(self.not_before).await;
        let (topic, opener) = (Topic::Admissions, Opener::generate());
        // Any answer has the seed's time.
        let _ = self.seed.await_answer(topic, &self.key.node_id(), Duration::ZERO).await;
        (self.application.made, self.application.recipient) = (self.seed.time(), opener.recipient());
        let question = self.application.signed(&self.cluster, &self.key);
        match self.seed.ask(topic, &question).await {
            Err(error) if error.is(RefusalKind::NotFound) => {
                bail!(Problem::new("this seed admits nobody", "upgrade it"))
            }
            asked => asked?,
        }
        self.not_before = Instant::now() + PACE;
        let deadline = Instant::now() + patience;
        let answer = loop {
            let wait = deadline.saturating_duration_since(Instant::now()).min(LONGEST_POLL);
            match self.seed.await_answer(topic, &question.id(), wait).await {
                Ok(Some(answer)) => break answer,
                Ok(None) if wait.as_secs() > 0 => sleep(PACE).await,
                Err(error) if !error.is(RefusalKind::NotFound) => return Err(error.into()),
                _ => return Ok(Outcome::Undecided),
            }
        };
        self.not_before = Instant::now() + PACE;
        let forged = || {
            Problem::new(
                "refused an answer that the cluster has not signed",
                "check that the seed is your own",
            )
        };
        self.take(heed(&answer, &question.id(), &self.cluster).ok_or_else(forged)?, &opener)
    }

    fn take(&mut self, decision: Decision, opener: &Opener) -> Result<Outcome> {
        match decision {
            Decision::Challenge(challenge) => {
                let (tpm, claim) =
                    self.tpm.as_mut().zip(self.application.tpm.as_mut()).context("it has claimed no TPM")?;
                match tpm.unwrap(&challenge) {
                    Ok(proof) => claim.proof = Some(proof),
                    Err(error) => {
                        say(&format!(
                            "applying without the TPM, which cannot unwrap its challenge: {error:#}"
                        ));
                        self.application.tpm = None;
                    }
                }
            }
            Decision::Refused { cause } => self.application.refused = Some(printable(&cause)),
            Decision::Denied => return Ok(Outcome::Denied),
            Decision::Reinstall => return Ok(Outcome::Reinstall),
            Decision::Admitted { admission, sealed_key } => {
                let key = opener.open::<String>(&sealed_key).inspect(|key| conceal(key));
                let key = key
                    .and_then(|key| key.parse::<RoleKey>().ok())
                    .filter(|key| PublicKey::of(key) == self.cluster);
                return Ok(Outcome::Admitted(Box::new((
                    *admission,
                    key.context("the answer holds no key of this cluster")?,
                ))));
            }
        }
        Ok(Outcome::Undecided)
    }
}
