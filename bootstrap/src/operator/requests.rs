//! Asks one node for something, through the seed.

use super::overview::{Overview, ReportedNode};
use super::remote::Remote;
use crate::envelope::Opener;
use anyhow::{Result, bail};
use nodeseed_core::model::requests::{Ask, NodeAnswer, NodeRequest};
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::rules::requests::LIFETIME_MS;
use nodeseed_core::secret::scrub;
use nodeseed_protocol::{Question, RefusalKind, Signed, Topic};
use serde_json::json;
use std::time::{Duration, Instant};

/// More than a node holds a request, or takes to examine itself.
const PATIENCE: Duration = Duration::from_secs(35);

/// A node, as it was when it was last heard.
pub(crate) struct Addressee {
    pub name: String,
    id: String,
    process: String,
    /// Its boot clock, and when that was.
    clock: (u64, Instant),
}

/// Any agent can report under any name, so a name that two machines use chooses neither.
pub(crate) fn find<'a>(overview: &'a Overview, name: &str) -> Result<&'a ReportedNode> {
    let named = overview.named(name)?;
    match Vec::from_iter(named.iter().filter(|node| !node.is_silent()))[..] {
        [] => Ok(named[0]),
        [only] => Ok(only),
        ref several => {
            let describe = |node: &&&ReportedNode| {
                let address = node.status.address.map(|address| format!(" at {address}")).unwrap_or_default();
                format!("{} in pool {}{address}", &node.status.id[..12], node.status.pool)
            };
            let listed = Vec::from_iter(several.iter().map(describe)).join(", ");
            bail!(BadInput(format!("several machines are named {name}: {listed}\nfix: name one by its id")))
        }
    }
}

impl Addressee {
    pub(crate) fn of(node: &ReportedNode) -> Result<Self> {
        let name = node.status.name.clone();
        match node.process.clone() {
            // This also bounds how far a seed that lies about a report's age can put a request's end off.
            _ if node.is_silent() => bail!(Problem::new(
                format!("{name} has not been heard from for {} minutes", node.seen_seconds_ago / 60),
                "check that it is on, and that it reaches the seed"
            )),
            None => bail!(Problem::new(format!("the nodeseed of {name} answers no requests"), "upgrade it")),
            Some((process, now_ms)) => {
                Ok(Self { name, id: node.status.id.clone(), process, clock: (now_ms, Instant::now()) })
            }
        }
    }

    /// Its texts are fit for a terminal.
    pub(crate) async fn ask(&self, remote: &Remote, ask: Ask) -> Result<NodeAnswer> {
        let (topic, key, opener, name) =
            (Topic::Requests, remote.dir.keyring().server, Opener::generate(), &self.name);
        let lapses_ms = self.clock.0.saturating_add(self.clock.1.elapsed().as_millis() as u64 + LIFETIME_MS);
        let request =
            NodeRequest { ask, process: self.process.clone(), lapses_ms, recipient: opener.recipient() };
        let subject = topic.question_subject(&key.root_id(), &self.id);
        let question = Question {
            node: self.id.clone(),
            signed: Signed::new(&subject, json!(request).to_string(), None, &key),
        };
        match remote.seed.ask(topic, &question).await {
            Err(error) if error.is(RefusalKind::NotFound) => {
                bail!(Problem::new("this seed carries no requests", "upgrade it"))
            }
            asked => asked?,
        }
        let Some(signed) = remote.seed.await_answer(topic, &question.id(), PATIENCE).await? else {
            bail!(Problem::new(
                format!("{name} has not answered within {} s", PATIENCE.as_secs()),
                "check that it is on; if it has just restarted, run this again"
            ));
        };
        let is_its_own = signed.node(&topic.answer_subject(&question.id())).as_ref() == Some(&self.id);
        let Some(mut answer) = opener.open::<NodeAnswer>(&signed.text).filter(|_| is_its_own) else {
            bail!(Problem::new(format!("the answer is not from {name}"), "check that the seed is your own"));
        };
        if let Some(Problem { cause, fix }) = answer.problem {
            bail!(Problem { cause: format!("{name}: {cause}"), fix });
        }
        answer.parts.values_mut().for_each(|text| *text = scrub(text));
        Ok(answer)
    }
}
