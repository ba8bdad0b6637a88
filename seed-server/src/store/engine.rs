//! The little in which the two databases differ.

use anyhow::{Result, bail};
use nodeseed_protocol::Checkpoint;

pub trait Engine: Send {
    /// Waits until it has the access, and only then reads the clock.
    fn begin(&mut self, access: Access) -> Result<Moment>;
    /// `$1` is the first value.
    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Vec<Value>>>;
    /// Tells the other replicas that this cluster, or any, has changed, once that is committed.
    fn announce(&mut self, root_id: Option<&str>) -> Result<()>;
    /// Once this is committed, a store without it shows as broken.
    fn checkpoint(&mut self) -> Result<()>;
    /// Returns when the transaction is durable.
    fn commit(&mut self) -> Result<()>;
    /// Follows any failure, and makes the engine fit to begin again.
    fn abandon(&mut self);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access<'a> {
    Read,
    /// Excludes the other writers of the cluster with this root id.
    Write(&'a str),
    Exclusive,
}

/// Which store a transaction ran on, and when by that store's clock.
pub struct Moment {
    pub store_id: String,
    pub now_ms: u64,
    pub stored: Checkpoint,
    pub found: Checkpoint,
}

/// What a store that is shared says unasked.
pub enum Event {
    Changed(String),
    /// As after a time without a connection.
    AnyChanged,
    Disconnected,
}

pub enum Value {
    Number(i64),
    Text(String),
}

impl Value {
    pub fn number(&self) -> Result<i64> {
        let Self::Number(number) = self else { bail!("the store has text where a number belongs") };
        Ok(*number)
    }

    pub fn text(&self) -> Result<&str> {
        let Self::Text(text) = self else { bail!("the store has a number where text belongs") };
        Ok(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}
