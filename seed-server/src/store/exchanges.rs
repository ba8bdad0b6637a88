//! Questions, each with at most one answer, within their quotas. None is ever pushed out by another's.

use super::Store;
use super::engine::{Engine, Value};
use crate::limits::{
    ADMISSION_KEPT_MS, ADMISSION_PACE_MS, ADMISSIONS_PER_ADDRESS, APPROVAL_KEPT_MS, MOST_ADMISSIONS,
    MOST_REQUESTS, REQUEST_KEPT_MS,
};
use crate::seed::refusal;
use anyhow::Result;
use nodeseed_protocol::RefusalKind::{Forbidden, NotFound, TooMany};
use nodeseed_protocol::{Exchange, Question, Refusal, Signed, Topic};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Waiting,
    Answered,
    /// By a server.
    Admitted,
    /// By the operator.
    Approved,
}

/// An exchange without its texts.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub topic: Topic,
    pub id: String,
    pub node: String,
    pub standing: Standing,
    source: String,
    stored_ms: i64,
}

type Outcome = Result<(), Refusal>;

pub enum Write {
    Ask {
        topic: Topic,
        question: Question,
        source: String,
    },
    /// `node` has signed it.
    Answer {
        topic: Topic,
        id: String,
        node: Option<String>,
        signed: Signed,
        standing: Standing,
    },
}

/// Why there is no room for a question. A machine that waits may always put a new one in place of its own.
pub fn objection(entries: &[Entry], topic: Topic, node: &str, source: &str) -> Option<Refusal> {
    let counted = || {
        let counts = |entry: &&Entry| matches!(entry.standing, Standing::Waiting | Standing::Answered);
        entries.iter().filter(move |entry| entry.topic == topic).filter(counts)
    };
    let cause = match topic {
        Topic::Requests if counted().count() >= MOST_REQUESTS => {
            "too many requests were made within a minute"
        }
        Topic::Requests => return None,
        Topic::Admissions if counted().any(|entry| entry.node == node) => return None,
        Topic::Admissions
            if counted().filter(|entry| entry.source == source).count() >= ADMISSIONS_PER_ADDRESS =>
        {
            "too many machines at this address wait to be admitted"
        }
        Topic::Admissions if counted().count() >= MOST_ADMISSIONS => "too many machines wait to be admitted",
        Topic::Admissions => return None,
    };
    Some(refusal(TooMany, cause))
}

impl Store {
    /// One transaction. Says what became of each write, and returns the entries as it leaves them.
    pub fn put_exchanges(&mut self, root_id: &str, writes: Vec<Write>) -> Result<(Vec<Outcome>, Vec<Entry>)> {
        self.transaction(Some(root_id), |engine, moment| {
            let now = moment.now_ms as i64;
            let expired = "DELETE FROM exchanges WHERE root_id = $1 AND expires_ms <= $2";
            engine.query(expired, &[root_id.into(), now.into()])?;
            let entries = entries(engine, root_id, now)?;
            let mut table = Table { engine, root_id, now, entries };
            let outcomes = writes.into_iter().map(|write| table.write(write)).collect::<Result<Vec<_>>>()?;
            if outcomes.iter().any(Result::is_ok) {
                table.engine.announce(Some(root_id))?;
            }
            Ok((outcomes, table.entries))
        })
    }

    pub fn exchange_entries(&mut self, root_id: &str) -> Result<Vec<Entry>> {
        self.transaction(None, |engine, moment| entries(engine, root_id, moment.now_ms as i64))
    }

    pub fn exchange(&mut self, root_id: &str, topic: Topic, id: &str) -> Result<Option<Exchange>> {
        Ok(self.select_exchanges(root_id, topic, "id = $4", id)?.pop())
    }

    pub fn requests_for(&mut self, root_id: &str, node: &str) -> Result<Vec<Exchange>> {
        self.select_exchanges(root_id, Topic::Requests, "standing = 'waiting' AND node_id = $4", node)
    }

    pub fn admissions(&mut self, root_id: &str) -> Result<Vec<Exchange>> {
        self.select_exchanges(root_id, Topic::Admissions, "standing IN ('waiting', $4)", "approved")
    }

    /// The oldest first. `condition` has `value` as `$4`.
    fn select_exchanges(
        &mut self,
        root_id: &str,
        topic: Topic,
        condition: &str,
        value: &str,
    ) -> Result<Vec<Exchange>> {
        let sql = format!(
            "SELECT question, answer, source FROM exchanges
             WHERE root_id = $1 AND topic = $2 AND expires_ms > $3 AND {condition} ORDER BY stored_ms"
        );
        let read = |row: Vec<Value>| {
            let (question, answer) =
                (serde_json::from_str(row[0].text()?)?, serde_json::from_str(row[1].text()?)?);
            Ok(Exchange { question, answer, address: row[2].text()?.into() })
        };
        self.transaction(None, |engine, moment| {
            let values = [root_id.into(), topic.name().into(), (moment.now_ms as i64).into(), value.into()];
            engine.query(&sql, &values)?.into_iter().map(read).collect()
        })
    }
}

fn entries(engine: &mut dyn Engine, root_id: &str, now: i64) -> Result<Vec<Entry>> {
    let sql = "SELECT topic, id, node_id, standing, source, stored_ms FROM exchanges
               WHERE root_id = $1 AND expires_ms > $2";
    let read = |row: Vec<Value>| {
        Ok(Entry {
            topic: serde_json::from_value(json!(row[0].text()?))?,
            id: row[1].text()?.into(),
            node: row[2].text()?.into(),
            standing: serde_json::from_value(json!(row[3].text()?))?,
            source: row[4].text()?.into(),
            stored_ms: row[5].number()?,
        })
    };
    engine.query(sql, &[root_id.into(), now.into()])?.into_iter().map(read).collect()
}

/// One cluster's exchanges, within a transaction.
struct Table<'a> {
    engine: &'a mut dyn Engine,
    root_id: &'a str,
    now: i64,
    entries: Vec<Entry>,
}

impl Table<'_> {
    fn write(&mut self, write: Write) -> Result<Outcome> {
        match write {
            Write::Ask { topic, question, source } => self.ask(topic, &question, source),
            Write::Answer { topic, id, node, signed, standing } => {
                self.answer(topic, &id, node, &signed, standing)
            }
        }
    }

    fn ask(&mut self, topic: Topic, question: &Question, source: String) -> Result<Outcome> {
        let (id, node, now) = (question.id(), question.node.clone(), self.now);
        let is_replaced =
            |entry: &Entry| topic == Topic::Admissions && entry.topic == topic && entry.node == node;
        if self.entries.iter().any(|entry| entry.topic == topic && entry.id == id) {
            return Ok(Ok(()));
        } else if self
            .entries
            .iter()
            .any(|it| is_replaced(it) && (0..ADMISSION_PACE_MS).contains(&(now - it.stored_ms)))
        {
            return Ok(Err(refusal(TooMany, "this machine has only just asked")));
        } else if let Some(refusal) = objection(&self.entries, topic, &node, &source) {
            return Ok(Err(refusal));
        }
        let key = |id: &str| [self.root_id.into(), topic.name().into(), id.into()];
        for earlier in self.entries.extract_if(.., |entry| is_replaced(entry)) {
            self.engine.query(
                "DELETE FROM exchanges WHERE root_id = $1 AND topic = $2 AND id = $3",
                &key(&earlier.id),
            )?;
        }
        let (expires_ms, text) =
            (now + kept_ms(topic, Standing::Waiting), Value::Text(json!(question).to_string()));
        let rest = [node.as_str().into(), source.as_str().into(), now.into(), expires_ms.into(), text];
        let insert = "INSERT INTO exchanges VALUES ($1, $2, $3, $4, $5, 'waiting', $6, $7, $8, 'null')";
        self.engine.query(insert, &Vec::from_iter(key(&id).into_iter().chain(rest)))?;
        self.entries.push(Entry { topic, id, node, standing: Standing::Waiting, source, stored_ms: now });
        Ok(Ok(()))
    }

    /// The first answer stays.
    fn answer(
        &mut self,
        topic: Topic,
        id: &str,
        node: Option<String>,
        signed: &Signed,
        standing: Standing,
    ) -> Result<Outcome> {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.topic == topic && entry.id == id) else {
            return Ok(Err(refusal(NotFound, "that question has lapsed, or was never asked")));
        };
        if topic == Topic::Requests && node.as_ref() != Some(&entry.node) {
            return Ok(Err(refusal(Forbidden, "the answer is not signed by the node that was asked")));
        } else if entry.standing != Standing::Waiting {
            return Ok(Ok(()));
        }
        (entry.standing, entry.stored_ms) = (standing, self.now);
        let update = "UPDATE exchanges SET standing = $4, stored_ms = $5, expires_ms = $6, answer = $7
                      WHERE root_id = $1 AND topic = $2 AND id = $3";
        let values = [
            self.root_id.into(),
            topic.name().into(),
            id.into(),
            json!(standing).as_str().unwrap_or_default().into(),
            self.now.into(),
            (self.now + kept_ms(topic, standing)).into(),
            Value::Text(json!(signed).to_string()),
        ];
        self.engine.query(update, &values).map(|_| Ok(()))
    }
}

fn kept_ms(topic: Topic, standing: Standing) -> i64 {
    match (topic, standing) {
        (Topic::Requests, _) => REQUEST_KEPT_MS,
        (Topic::Admissions, Standing::Approved) => APPROVAL_KEPT_MS,
        (Topic::Admissions, _) => ADMISSION_KEPT_MS,
    }
}
