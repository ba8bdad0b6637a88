//! The log: one JSON object a line, on standard error.

use serde_json::Value;
use std::io::Write;

/// `event` is stable, for machines. `fields` is an object.
pub fn info(event: &str, fields: Value) {
    write("info", event, fields);
}

pub fn warn(event: &str, fields: Value) {
    write("warning", event, fields);
}

fn write(level: &str, event: &str, fields: Value) {
    let mut line = format!(r#"{{"time":"{:.3}","level":"{level}","event":"{event}""#, jiff::Timestamp::now());
    for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        line += &format!(r#","{name}":{value}"#);
    }
    plain(line + "}");
}

/// A log that cannot be written must not stop the seed.
pub fn plain(line: String) {
    let _ = std::io::stderr().write_all((line + "\n").as_bytes());
}
