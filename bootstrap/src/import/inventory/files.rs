//! Which files Ansible would read.

use super::values::{self, VAULT_HEADER};
use super::{Listing, Variable, Variables, ini, yaml};
use crate::documents::read_file;
use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::{self, Budget, Content};
use nodeseed_protocol::text;
use std::path::{Path, PathBuf};

const YAML_ENDINGS: [&str; 3] = ["yml", "yaml", "json"];
const IGNORED_ENDINGS: [&str; 9] = ["bak", "cfg", "md", "orig", "pyc", "retry", "rst", "swp", "txt"];
const NOT_SOURCES: [&str; 3] = ["group_vars", "host_vars", "vars_plugins"];
/// Also ends a loop of links.
const DEEPEST: usize = 4;

pub(crate) fn read_sources(path: &Path, listing: &mut Listing, depth: usize) -> Result<(), Mistake> {
    if path.is_dir() {
        let is_source = |path: &&PathBuf| {
            !NOT_SOURCES.iter().any(|name| path.ends_with(name)) && !IGNORED_ENDINGS.contains(&&*ending(path))
        };
        let entries = entries(path, depth)?;
        return entries.iter().filter(is_source).try_for_each(|path| read_sources(path, listing, depth + 1));
    }
    let (file, bytes, ending) = (path.display().to_string(), read_file(path)?, ending(path));

    let refuse = |cause, fix| Err(Mistake::new(&file, None, cause, fix));
    let Some(text) = text::decode(&bytes).ok().filter(|text| !text.contains('\0')) else {
        return refuse("not UTF-8 text", "save the file as UTF-8");
    };
    match tree::parse(&file, &bytes) {
        _ if text.starts_with("#!") => refuse("a script, and import runs none", yaml::DYNAMIC_FIX),
        _ if text.starts_with(VAULT_HEADER) => refuse("encrypted", "import what `ansible-vault view` prints"),
        parsed if YAML_ENDINGS.contains(&&*ending) => yaml::read(&file, &parsed?, listing),
        Ok(tree) if ending != "ini" && matches!(tree.content, Content::Map(_)) => {
            yaml::read(&file, &tree, listing)
        }
        _ => ini::read(&file, &text, listing),
    }
}

/// Reads `group_vars` and `host_vars`, which share one set of limits.
pub(crate) struct VariableFiles<'a> {
    beside: &'a Path,
    budget: Budget,
    pub encrypted: Vec<String>,
}

impl<'a> VariableFiles<'a> {
    pub(crate) fn new(beside: &'a Path) -> Self {
        Self { beside, budget: Budget::default(), encrypted: Vec::new() }
    }

    /// Like Ansible, takes only the first of NAME, NAME.yml, NAME.yaml and NAME.json.
    pub(crate) fn read(&mut self, folder: &str, name: &str) -> Result<Variables, Mistake> {
        let names =
            [name.to_owned()].into_iter().chain(YAML_ENDINGS.map(|ending| format!("{name}.{ending}")));
        let found = names.map(|name| self.beside.join(folder).join(name)).find(|path| path.exists());
        let is_file_name = !name.contains('/') && !name.trim_matches('.').is_empty();
        found.filter(|_| is_file_name).map_or_else(|| Ok(Variables::new()), |path| self.read_path(&path, 0))
    }

    fn read_path(&mut self, path: &Path, depth: usize) -> Result<Variables, Mistake> {
        let mut variables = Variables::new();
        if path.is_dir() {
            for path in entries(path, depth)? {
                if path.extension().is_none() || YAML_ENDINGS.contains(&&*ending(&path)) {
                    variables.extend(self.read_path(&path, depth + 1)?);
                }
            }
            return Ok(variables);
        }
        let (file, bytes) = (path.display().to_string(), read_file(path)?);
        if bytes.starts_with(VAULT_HEADER.as_bytes()) {
            self.encrypted.push(file);
            return Ok(variables);
        }
        yaml::variables(&file, &tree::parse_within(&file, &bytes, &mut self.budget)?)
    }
}

pub(crate) fn extra_vars(arguments: &[String]) -> Result<Variables, Mistake> {
    let mut variables = Variables::new();
    for argument in arguments {
        if let Some(file) = argument.strip_prefix('@') {
            variables.extend(yaml::variables(file, &tree::parse(file, &read_file(Path::new(file))?)?)?);
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (name, text) = (argument.split_once('=').filter(|(name, _)| is_name(name)))
            .ok_or_else(|| Mistake::new("-e", None, "not a variable", "write KEY=VALUE, or @FILE"))?;
        // As text, `false` would be true in a template.
        let flag = text.to_ascii_lowercase().parse::<bool>().ok().map(Into::into);
        let value = flag.or_else(|| values::integer(text)).unwrap_or_else(|| text.into());
        variables.insert(name.into(), Variable { value, file: "-e".into(), line: None });
    }
    Ok(variables)
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// In order, without hidden files and editors' backups.
fn entries(dir: &Path, depth: usize) -> Result<Vec<PathBuf>, Mistake> {
    let refuse = |cause, fix| Mistake::new(&dir.display().to_string(), None, cause, fix);
    if depth > DEEPEST {
        return Err(refuse(
            format!("nested past the limit of {DEEPEST} directories"),
            "name the inventory's file",
        ));
    }
    let names = dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names
        .map_err(|error| refuse(format!("cannot be read: {error}"), "check that this user may read it"))?;
    names.sort();
    names.retain(|name| {
        !name.as_encoded_bytes().starts_with(b".") && !name.as_encoded_bytes().ends_with(b"~")
    });
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}
