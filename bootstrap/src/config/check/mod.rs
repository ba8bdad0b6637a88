//! What the schema cannot say.

use super::mistake::Report;
use super::schema::Kind;
use serde_json::Value;

pub(super) fn document(kind: Kind, value: &Value, report: &mut Report) {
    if kind == Kind::Cluster && value.get("seed").is_none() {
        report.add("seed", "missing", "add `seed: {url: \"https://HOST:9443\"}`");
    }
}
