//! Removes an add-on that has left the spec.

use super::objects::{self, MANAGER};
use super::reconciliation::Reconciliation;
use super::record::Record;
use super::statuses::Pending;
use crate::log::say;
use anyhow::bail;
use nodeseed_core::model::addon_status::State;

pub(crate) async fn remove(shared: &Reconciliation<'_>, name: &str, first: &[Record]) {
    shared.statuses.state(name, State::Removing);
    shared.await_others(name, first.iter().map(|record| &record.name), State::Removing).await;
    shared
        .persist(name, async || {
            let mut record = Record::of(shared.api, name).await?;
            if !record.stays {
                record.replace_objects(String::new(), Vec::new());
                record.edition = shared.edition.get();
                record.write(shared.api).await?;
                shared.settle_release(&mut record, None).await?;
                let wanted = if record.stale.is_empty() { Vec::new() } else { shared.claims(name).await };
                // Its finalizers may need an add-on that is removed next.
                if let Some(object) =
                    objects::prune(shared.api, &record.stale, &wanted, Some(MANAGER)).await?
                {
                    bail!(Pending(format!("{object} to be deleted")));
                }
            }
            record.delete(shared.api).await?;
            say(&format!("add-on {name}: {}", if record.stays { "left in place" } else { "removed" }));
            Ok(())
        })
        .await;
    shared.statuses.forget(name);
    shared.finish(name);
}
