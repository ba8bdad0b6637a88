//! Merges variables, config files and the command line into the flags of one run.

pub mod flags;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::{files, log};
use flags::Kind;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/rancher/k3s";
const DEFAULT_FILE: &str = "/etc/rancher/k3s/config.yaml";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Server,
    Agent,
}

#[derive(Debug)]
pub struct Config {
    pub role: Role,
    /// Flags from the files and then the command line.
    pub given: Vec<(String, String)>,
    /// Keys in the files that a server does not know.
    pub skipped: Vec<String>,
    from_variables: BTreeMap<&'static str, String>,
}

impl Config {
    pub fn load(role: Role, args: &[String], variables: &BTreeMap<String, String>) -> Result<Self> {
        let command_line = parse_command_line(role, args)?;
        let named = command_line.iter().rfind(|(key, _)| key == "config").map(|(_, path)| path);
        let file = variables.get("K3S_CONFIG_FILE").or(named).map_or(DEFAULT_FILE, String::as_str);

        let (mut given, mut skipped) = (Vec::new(), Vec::new());
        for (key, values) in merge_files(file)? {
            let name = flags::long_name(&key);
            if role == Role::Server && flags::kind(role, name).is_none() {
                skipped.push(key);
            } else {
                given.extend(values.into_iter().map(|value| (name.to_owned(), value)));
            }
        }
        given.extend(command_line);
        for (name, value) in &given {
            check(role, name, value)?;
        }
        let from_variables = flags::VARIABLES
            .iter()
            .filter_map(|(variable, flag)| Some((*flag, variables.get(&format!("K3S_{variable}"))?.clone())))
            .collect();
        Ok(Self { role, given, skipped, from_variables })
    }

    /// The last value given, unless it is empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        let last = self.given.iter().rfind(|(key, _)| key == name).map(|(_, value)| value);
        last.or(self.from_variables.get(name)).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name).and_then(flags::parse_bool).unwrap_or(false)
    }

    pub fn port(&self, name: &str, default: u16) -> Result<u16> {
        self.text(name).map_or(Ok(default), str::parse).with_context(|| format!("invalid {name}"))
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        let values = self.given.iter().filter(|(key, value)| key == name && !value.is_empty());
        values.map(|(_, value)| value.as_str()).collect()
    }

    /// A list whose items may hold several values with commas between them.
    pub fn split_list(&self, name: &str) -> Vec<&str> {
        self.list(name).into_iter().flat_map(|item| item.split(',')).map(str::trim).collect()
    }

    /// The items of a flag such as `etcd-arg`, as arguments.
    pub fn passed_through(&self, name: &str) -> Vec<String> {
        self.list(name).iter().map(|item| format!("--{}", item.trim_start_matches('-'))).collect()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.text("data-dir").unwrap_or(DEFAULT_DATA_DIR).into()
    }

    /// `token` or `agent-token`. Its file outranks it, and is waited for.
    pub async fn secret(&self, name: &str) -> Result<Option<String>> {
        let Some(path) = self.text(&format!("{name}-file")) else {
            return Ok(self.text(name).map(str::to_owned));
        };
        let read = log::retry("Waiting for file", || async { files::read(path) });
        let content = tokio::time::timeout(Duration::from_secs(240), read).await;
        let content = content.with_context(|| format!("Timeout while trying to read the file {path}"))?;
        Ok(Some(content.trim().to_owned()).filter(|token| !token.is_empty()))
    }
}

fn merge_files(file: &str) -> Result<Vec<(String, Vec<String>)>> {
    let main = Some(PathBuf::from(file)).filter(|path| path.exists());
    let drop_ins = files::list(Path::new(&format!("{file}.d")), &["yaml", "yml"]);
    let mut merged: Vec<(String, Vec<String>)> = Vec::new();
    for path in main.into_iter().chain(drop_ins) {
        for (key, values) in
            yaml::entries(&files::read(&path)?).with_context(|| path.display().to_string())?
        {
            let name = key.trim_end_matches('+');
            match merged.iter_mut().find(|(earlier, _)| earlier == name) {
                Some((_, earlier)) if key.ends_with('+') => earlier.extend(values),
                Some((_, earlier)) => *earlier = values,
                None => merged.push((name.to_owned(), values)),
            }
        }
    }
    Ok(merged)
}

fn parse_command_line(role: Role, args: &[String]) -> Result<Vec<(String, String)>> {
    let mut parsed = Vec::new();
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        ensure!(arg.starts_with('-'), "unexpected argument {arg}");
        let flag = arg.trim_start_matches('-');
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let name = flags::long_name(name);
        let value = match (value, flags::kind(role, name)) {
            (Some(value), _) => value,
            (None, Some(Kind::Bool) | None) => "true",
            (None, _) => args.next().with_context(|| format!("flag needs an argument: -{name}"))?,
        };
        check(role, name, value)?;
        parsed.push((name.to_owned(), value.to_owned()));
    }
    Ok(parsed)
}

fn check(role: Role, name: &str, value: &str) -> Result<()> {
    let valid = match flags::kind(role, name) {
        None => bail!("flag provided but not defined: -{name}"),
        Some(Kind::Bool) => flags::parse_bool(value).is_some(),
        Some(Kind::Int) => value.parse::<i64>().is_ok(),
        Some(Kind::Duration) => flags::parse_duration(value).is_some(),
        Some(Kind::Text | Kind::List) => true,
    };
    ensure!(valid, "invalid value {value:?} for flag -{name}: parse error");
    Ok(())
}

#[cfg(test)]
impl Config {
    /// A server's config from a command line alone.
    pub fn of(command_line: &str) -> Self {
        tests::load(Role::Server, &[], command_line).unwrap()
    }
}
