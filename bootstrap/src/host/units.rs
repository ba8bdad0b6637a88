//! Environment files for services. A name that no variable can have is left out: neither format can quote it.

use std::collections::BTreeMap;

/// For systemd's `EnvironmentFile=`.
pub fn systemd_env_file(env: &BTreeMap<String, String>) -> String {
    variables(env).map(|(name, value)| format!("{name}={}\n", quoted(value))).collect()
}

/// For a shell to source, as OpenRC does.
pub fn shell_env_file(env: &BTreeMap<String, String>) -> String {
    variables(env).map(|(name, value)| format!("export {name}={}\n", quoted(value))).collect()
}

fn variables(env: &BTreeMap<String, String>) -> impl Iterator<Item = (&String, &String)> {
    env.iter().filter(|(name, _)| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

/// systemd reads double quotes as a shell does.
fn quoted(value: &str) -> String {
    let escaped =
        ['\\', '"', '$', '`'].iter().fold(value.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")));
    format!("\"{escaped}\"")
}
