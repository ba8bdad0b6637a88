//! What PostgreSQL and MySQL have in common under kine, through which k3s uses them.

/// Where the endpoint names none.
pub(crate) const DEFAULT_DATABASE: &str = "kubernetes";
pub(crate) const MARKER_TABLE: &str = "the table nodeseed_owner";
pub(crate) const CREATE_MARKER_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS nodeseed_owner (id INTEGER PRIMARY KEY, marker TEXT NOT NULL)";
pub(crate) const SELECT_MARKER: &str = "SELECT marker FROM nodeseed_owner WHERE id = 1";

/// A pattern for SQL's `LIKE ... ESCAPE '!'`.
pub(crate) fn beginning_with(prefix: &str) -> String {
    prefix.replace('!', "!!").replace('%', "!%").replace('_', "!_") + "%"
}

/// kine adds a row for each change, and the last one for a name counts.
pub(crate) fn kines_values(placeholder: &str, limit: u32) -> String {
    format!(
        "SELECT kine.value FROM kine JOIN \
         (SELECT MAX(id) AS id FROM kine WHERE name LIKE {placeholder} ESCAPE '!' GROUP BY name) AS latest \
         ON kine.id = latest.id WHERE kine.deleted = 0 ORDER BY kine.id DESC LIMIT {limit}"
    )
}

/// `HOST`, `HOST:PORT` or `[ADDRESS]:PORT`.
pub(crate) fn host_and_port(text: &str) -> (&str, Option<&str>) {
    let split = text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let (host, port) = split.map_or((text, None), |(host, port)| (host, Some(port)));
    (host.trim_matches(['[', ']']), port)
}
