//! The little in which the two databases differ.

use anyhow::{Result, bail};

pub trait Engine: Send {
    /// With a root id, waits until no other transaction writes to that cluster, and only then reads the clock.
    fn begin(&mut self, writing: Option<&str>) -> Result<Moment>;
    /// `$1` is the first value.
    fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Vec<Value>>>;
    /// Tells the other replicas that the cluster has changed, once that is committed.
    fn announce(&mut self, root_id: &str) -> Result<()>;
    /// Returns when the transaction is durable.
    fn commit(&mut self) -> Result<()>;
    /// Follows any failure, and makes the engine fit to begin again.
    fn abandon(&mut self);
}

/// Which store a transaction ran on, and when by that store's clock.
pub struct Moment {
    pub store_id: String,
    pub now_ms: u64,
}

/// What a store that is shared says unasked.
pub enum Event {
    Changed(String),
    /// Any change before this may have gone unannounced.
    Connected,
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
