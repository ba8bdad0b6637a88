//! Each node's latest status, within its role's quota.

use super::engine::{Engine, Value};
use super::{HOUSEKEEPING, Store};
use crate::limits::{STATUS_KEPT_MS, STATUS_SAFE_MS, quota};
use anyhow::Result;
use nodeseed_protocol::{Role, Statement};
use std::collections::BTreeMap;

const STATUSES_PER_PAGE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Yes,
    BelongsToServer,
    NoRoom,
}

/// The JSON of the latest status on offer from each node.
type Offers = BTreeMap<String, String>;

impl Store {
    /// Takes statuses of one role in one transaction, and says what became of each.
    pub fn put_statuses(&mut self, root_id: &str, role: Role, statuses: &[Statement]) -> Result<Vec<Kept>> {
        let offer = |status: &Statement| Ok((status.node_id(), serde_json::to_string(status)?));
        let offers: Offers = statuses.iter().map(offer).collect::<Result<_>>()?;
        let verdicts = self.transaction(Some(root_id), |engine, moment| {
            let now = moment.now_ms as i64;
            let mut verdicts = judge(engine, root_id, role, &offers)?;
            if verdicts.values().any(|verdict| *verdict == Kept::NoRoom) {
                let silent = "DELETE FROM nodes WHERE root_id = $1 AND role = $2 AND heard_ms <= $3";
                engine.query(silent, &[root_id.into(), role.name().into(), (now - STATUS_SAFE_MS).into()])?;
                verdicts = judge(engine, root_id, role, &offers)?;
            }
            let (mut rows, mut values) = (Vec::new(), vec![root_id.into(), role.name().into(), now.into()]);
            for (node_id, json) in offers.into_iter().filter(|(node_id, _)| verdicts[node_id] == Kept::Yes) {
                let last = values.len();
                rows.push(format!("($1, $2, $3, ${}, ${}, ${})", last + 1, last + 2, last + 3));
                values.extend([Value::Text(node_id), (json.len() as i64).into(), Value::Text(json)]);
            }
            if !rows.is_empty() {
                let sql = format!(
                    "INSERT INTO nodes (root_id, role, heard_ms, node_id, bytes, status) VALUES {}
                     ON CONFLICT (root_id, node_id) DO UPDATE SET role = excluded.role,
                     heard_ms = excluded.heard_ms, bytes = excluded.bytes, status = excluded.status",
                    rows.join(",")
                );
                engine.query(&sql, &values)?;
            }
            Ok(verdicts)
        })?;
        Ok(statuses.iter().map(|status| verdicts[&status.node_id()]).collect())
    }

    /// The JSON of each `Heard` on the page that follows the node `after`, and the last node if more may follow.
    pub fn statuses(&mut self, root_id: &str, after: &str) -> Result<(Vec<String>, Option<String>)> {
        self.transaction(None, |engine, moment| {
            let now = moment.now_ms as i64;
            let rows = engine.query(
                "SELECT node_id, status, heard_ms FROM nodes WHERE root_id = $1 AND node_id > $2 AND heard_ms > $3
                 ORDER BY node_id LIMIT $4",
                &[root_id.into(), after.into(), (now - STATUS_KEPT_MS).into(), (STATUSES_PER_PAGE as i64).into()],
            )?;
            let last = rows.get(STATUSES_PER_PAGE - 1).map(|row| row[0].text().map(str::to_owned)).transpose()?;
            let heard = |row: Vec<Value>| {
                Ok(format!(r#"{{"status":{},"ageMs":{}}}"#, row[1].text()?, (now - row[2].number()?).max(0)))
            };
            Ok((rows.into_iter().map(heard).collect::<Result<_>>()?, last))
        })
    }

    /// And expired exchanges. Also those of clusters that are no longer served.
    pub fn drop_expired(&mut self) -> Result<()> {
        self.transaction(Some(HOUSEKEEPING), |engine, moment| {
            engine.query("DELETE FROM exchanges WHERE expires_ms <= $1", &[(moment.now_ms as i64).into()])?;
            let limit = moment.now_ms as i64 - STATUS_KEPT_MS;
            engine.query("DELETE FROM nodes WHERE heard_ms <= $1", &[limit.into()]).map(drop)
        })
    }
}

fn judge(
    engine: &mut dyn Engine,
    root_id: &str,
    role: Role,
    offers: &Offers,
) -> Result<BTreeMap<String, Kept>> {
    let places: Vec<_> = (0..offers.len()).map(|index| format!("${}", index + 2)).collect();
    let values: Vec<Value> =
        [root_id].into_iter().chain(offers.keys().map(String::as_str)).map(Value::from).collect();
    let sql = format!(
        "SELECT node_id, role, bytes FROM nodes WHERE root_id = $1 AND node_id IN ({})",
        places.join(",")
    );
    let rows = engine.query(&sql, &values)?;
    let known = rows.iter().map(|row| Ok((row[0].text()?, (row[1].text()?, row[2].number()?))));
    let known: BTreeMap<_, _> = known.collect::<Result<_>>()?;

    // Counted only when a status needs more room, which a heartbeat does not.
    let mut free = None;
    let mut verdicts = BTreeMap::new();
    for (node_id, json) in offers {
        let (nodes, bytes) = match known.get(node_id.as_str()) {
            Some(&(was, size)) if was == role.name() => (0, json.len() as i64 - size),
            Some(_) if role == Role::Agent => {
                verdicts.insert(node_id.clone(), Kept::BelongsToServer);
                continue;
            }
            _ => (1, json.len() as i64),
        };
        let mut fits = true;
        if nodes > 0 || bytes > 0 {
            let (free_nodes, free_bytes) = free.map_or_else(|| free_room(engine, root_id, role), Ok)?;
            fits = nodes <= free_nodes.max(0) && bytes <= free_bytes;
            free =
                Some(if fits { (free_nodes - nodes, free_bytes - bytes) } else { (free_nodes, free_bytes) });
        }
        verdicts.insert(node_id.clone(), if fits { Kept::Yes } else { Kept::NoRoom });
    }
    Ok(verdicts)
}

fn free_room(engine: &mut dyn Engine, root_id: &str, role: Role) -> Result<(i64, i64)> {
    let used = engine.query(
        "SELECT count(*), CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM nodes WHERE root_id = $1 AND role = $2",
        &[root_id.into(), role.name().into()],
    )?;
    let (nodes, bytes) = quota(role);
    Ok((nodes - used[0][0].number()?, bytes - used[0][1].number()?))
}
