//! An Ansible inventory: its hosts and groups, and which value of a variable each host gets.

mod files;
mod ini;
mod pattern;
mod yaml;

use super::values;
use nodeseed_core::spec::Mistake;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MOST_HOSTS: usize = 1000;
const MOST_GROUPS: usize = 1000;
const MOST_LEVELS: usize = 32;
const ALL: &str = "all";

/// Not yet evaluated.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub value: Value,
    pub file: String,
    pub line: Option<usize>,
}

pub(crate) type Variables = BTreeMap<String, Variable>;

#[derive(Debug)]
pub(crate) struct Host {
    pub groups: Vec<String>,
    /// The later wins.
    layers: Vec<Arc<Variables>>,
}

impl Host {
    pub(crate) fn variable(&self, name: &str) -> Option<&Variable> {
        self.layers.iter().rev().find_map(|layer| layer.get(name))
    }
}

#[derive(Debug)]
pub(crate) struct Inventory {
    /// As the user named it.
    pub source: String,
    /// Absolute; holds `group_vars`.
    pub dir: PathBuf,
    pub hosts: BTreeMap<String, Host>,
    /// Each group's hosts, its children's included, in the order of the files.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Every variable, with the first place that sets it.
    pub variables: Variables,
    /// Files of variables that ansible-vault has encrypted whole.
    pub encrypted: Vec<String>,
}

impl Inventory {
    pub(crate) fn read(path: &Path, extra_vars: &[String]) -> Result<Self, Mistake> {
        let source = path.display().to_string();
        let mut listing = Listing::default();
        listing.group(ALL);
        files::read_sources(path, &mut listing, 0)?;
        let depths = listing.depths().map_err(|(cause, fix)| Mistake::new(&source, None, cause, fix))?;

        let beside = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let mut reader = files::VariableFiles::new(beside);
        let mut variables = Variables::new();
        let mut layer = |layer: Variables| {
            for (name, variable) in &layer {
                variables.entry(name.clone()).or_insert_with(|| variable.clone());
            }
            Arc::new(layer)
        };
        let extra = layer(files::extra_vars(extra_vars)?);
        let mut ranked = Vec::new();
        let mut groups = BTreeMap::new();
        for (name, group) in &listing.groups {
            let priority = group.variables.get("ansible_group_priority");
            let priority = priority.and_then(|it| values::text(&it.value).parse().ok()).unwrap_or(1_i64);
            let layers = [layer(group.variables.clone()), layer(reader.read("group_vars", name)?)];
            let members = listing.members(name);
            ranked.push(((depths[name], priority, name), layers, BTreeSet::from_iter(members.clone())));
            groups.insert(name.clone(), members);
        }
        ranked.sort_by_key(|(rank, ..)| *rank);

        let mut hosts = BTreeMap::new();
        for (name, own) in &listing.hosts {
            let of_host: Vec<_> = ranked.iter().filter(|(.., members)| members.contains(name)).collect();
            // Any file in group_vars wins over any group's variables in the inventory itself.
            let of_groups = [0, 1].map(|kind| of_host.iter().map(move |(_, layers, _)| layers[kind].clone()));
            let own = [layer(own.clone()), layer(reader.read("host_vars", name)?), extra.clone()];
            let names = of_host.iter().map(|((.., group), ..)| (*group).clone());
            let groups = Vec::from_iter(names.filter(|group| group != ALL).collect::<BTreeSet<_>>());
            let layers = of_groups.into_iter().flatten().chain(own).collect();
            hosts.insert(name.clone(), Host { groups, layers });
        }
        let dir = Path::new(".").join(beside).canonicalize().unwrap_or_else(|_| beside.into());
        Ok(Self { source, dir, hosts, groups, variables, encrypted: reader.encrypted })
    }

    /// The directory of the playbook, if the inventory lies in a checkout of one.
    pub(crate) fn playbook_dir(&self) -> PathBuf {
        let mut near = self.dir.ancestors().take(3).flat_map(|dir| [dir.to_owned(), dir.join("playbooks")]);
        near.find(|dir| dir.join("site.yml").exists()).unwrap_or_else(|| self.dir.clone())
    }

    /// A file on the operator's machine, which Ansible would look for from the playbook.
    pub(crate) fn locate(&self, path: &str) -> PathBuf {
        if path.starts_with('~') {
            return path.into();
        }
        let playbook = self.playbook_dir();
        let mut places = [playbook.join("files"), playbook.clone(), self.dir.clone()].into_iter();
        places.find_map(|dir| dir.join(path).canonicalize().ok()).unwrap_or_else(|| playbook.join(path))
    }
}

/// A cause and its fix.
type Fault = (String, &'static str);

#[derive(Default)]
struct Group {
    hosts: Vec<String>,
    children: Vec<String>,
    variables: Variables,
}

/// What the inventory's own files say.
#[derive(Default)]
struct Listing {
    groups: BTreeMap<String, Group>,
    hosts: BTreeMap<String, Variables>,
    order: Vec<String>,
}

impl Listing {
    fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    fn add_child(&mut self, parent: &str, child: &str) {
        self.group(child);
        let children = &mut self.group(parent).children;
        if !children.iter().any(|known| known == child) {
            children.push(child.into());
        }
    }

    fn add_hosts(&mut self, group: &str, pattern: &str, variables: &Variables) -> Result<(), Fault> {
        for host in pattern::expand(pattern)? {
            if !self.hosts.contains_key(&host) {
                self.order.push(host.clone());
            }
            self.hosts.entry(host.clone()).or_default().extend(variables.clone());
            self.group(group).hosts.push(host);
        }
        if self.hosts.len() > MOST_HOSTS { Err(too_many_hosts()) } else { Ok(()) }
    }

    fn members(&self, group: &str) -> Vec<String> {
        if group == ALL {
            return self.order.clone();
        }
        let (mut family, mut seen) = (vec![group], BTreeSet::from([group]));
        let mut next = 0;
        while let Some(group) = family.get(next) {
            family
                .extend(self.groups[*group].children.iter().map(String::as_str).filter(|it| seen.insert(it)));
            next += 1;
        }
        let mut seen = BTreeSet::new();
        let hosts = family.into_iter().flat_map(|group| &self.groups[group].hosts);
        hosts.filter(|host| seen.insert(*host)).cloned().collect()
    }

    /// The longest way from `all` to each group.
    fn depths(&self) -> Result<BTreeMap<&String, usize>, Fault> {
        if self.groups.len() > MOST_GROUPS {
            return Err((format!("more than the limit of {MOST_GROUPS} groups"), "list only the cluster's"));
        }
        let mut depths: BTreeMap<_, _> =
            self.groups.keys().map(|name| (name, usize::from(name != ALL))).collect();
        for _ in 0..MOST_LEVELS {
            let before = depths.clone();
            for (name, group) in &self.groups {
                for child in &group.children {
                    depths.insert(child, depths[child].max(before[name] + 1));
                }
            }
            if depths == before {
                return Ok(depths);
            }
        }
        let cause =
            format!("a group is its own child, or groups nest past the limit of {MOST_LEVELS} levels");
        Err((cause, "check each `children`"))
    }
}

fn too_many_hosts() -> Fault {
    (
        format!("more than the limit of {MOST_HOSTS} hosts"),
        "list one host of each kind, and raise `count` afterwards",
    )
}
