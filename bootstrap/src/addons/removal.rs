//! Removes an add-on that has left the spec.

use super::objects::{self, MANAGER};
use super::record::Record;
use super::report::Pending;
use super::round::Round;
use crate::log::say;
use anyhow::bail;
use nodeseed_core::model::addon_status::State;

pub async fn remove(round: &Round<'_>, name: &str, first: &[Record]) {
    round.report.state(name, State::Removing);
    round.await_others(name, first.iter().map(|record| &record.name), State::Removing).await;
    round
        .persist(name, async || {
            let mut record = Record::of(round.api, name).await?;
            if !record.stays {
                record.replace_objects(String::new(), Vec::new());
                record.edition = round.edition.get();
                record.write(round.api).await?;
                round.settle_release(&mut record, None).await?;
                let wanted = if record.stale.is_empty() { Vec::new() } else { round.claims(name).await };
                // Its finalizers may need an add-on that is removed next.
                if let Some(object) = objects::prune(round.api, &record.stale, &wanted, Some(MANAGER)).await?
                {
                    bail!(Pending(format!("{object} to be deleted")));
                }
            }
            record.delete(round.api).await?;
            say(&format!("add-on {name}: {}", if record.stays { "left in place" } else { "removed" }));
            Ok(())
        })
        .await;
    round.report.forget(name);
    round.finish(name);
}
