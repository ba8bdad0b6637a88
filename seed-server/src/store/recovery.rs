//! What a store does on finding that it may not hold all that it acknowledged.

use super::engine::{Access, Engine, Value};
use super::{read_cluster, write_cluster};
use crate::log;
use anyhow::Result;
use nodeseed_protocol::{Continuity, Phase, random_id};
use serde_json::json;

/// One transaction, beside which no other runs.
pub fn recover(engine: &mut dyn Engine) -> Result<()> {
    // Another replica may have been first.
    let moment = engine.begin(Access::Exclusive)?;
    let continuity = Continuity::of(&moment.stored, &moment.found);
    let rows = engine.query("SELECT root_id FROM clusters", &[])?;
    let root_ids = rows.iter().map(|row| row[0].text()).collect::<Result<Vec<_>>>()?;
    let clusters = root_ids.iter().map(|id| read_cluster(engine, id)).collect::<Result<Vec<_>>>()?;
    let mut closed: Vec<&str> = Vec::new();
    // A mere reboot of an established seed writes nothing, so that it serves from a full disk too.
    let mut changed = matches!(continuity, Continuity::Unknown | Continuity::Broken);
    for (root_id, before) in root_ids.iter().zip(&clusters) {
        let after = continuity.resume(before, moment.now_ms);
        if after != *before {
            write_cluster(engine, root_id, &after)?;
            closed.extend((after.phase == Phase::Closed).then_some(*root_id));
            changed = true;
        }
    }
    if !continuity.keeps_store_id(&clusters) {
        engine.query("UPDATE store SET id = $1", &[Value::Text(random_id())])?;
    }
    if changed {
        engine.checkpoint()?;
        engine.announce(None)?;
    }
    engine.commit()?;
    let cause = match continuity {
        Continuity::Broken => "this store is a copy, or has lost writes",
        _ if !closed.is_empty() => "a store of the earlier format cannot show that it is no copy",
        _ => return Ok(()),
    };
    let fix = "running servers refill it; if there is no cluster, run `nodeseed open --replace`";
    log::warn("store-closed", json!({"cause": cause, "closed": closed, "fix": fix}));
    Ok(())
}
