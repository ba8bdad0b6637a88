//! The user's own kubeconfigs, as a way into the cluster that needs no seed.

use crate::documents::read_text;
use crate::kube::{Credentials, kubeconfig};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The files that `KUBECONFIG` lists.
pub(crate) fn listed() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// Those that kubectl would read, unless one is named.
pub(crate) fn files(named: Option<&Path>) -> Vec<PathBuf> {
    let default =
        || Vec::from_iter(std::env::var_os("HOME").map(|home| Path::new(&home).join(".kube/config")));
    named
        .map(|path| vec![path.into()])
        .or(Some(listed()).filter(|all| !all.is_empty()))
        .unwrap_or_else(default)
}

/// The contexts that `up`, `kubeconfig` or `access` may have written for a cluster of this name. No other is tried.
pub(crate) fn of(cluster: &str, named: Option<&Path>) -> Vec<Credentials> {
    let mut found = Vec::new();
    for file in files(named) {
        let Some(config) = read_text(&file).ok().and_then(|text| kubeconfig::parse(text.as_bytes()).ok())
        else {
            continue;
        };
        let entries = |list: &str| config[list].as_array().into_iter().flatten();
        let only =
            |list: &str, name: &Value| Vec::from_iter(entries(list).find(|entry| entry["name"] == *name));
        let is_ours = |name: &str| {
            named.is_some()
                || name.strip_prefix(cluster).is_some_and(|it| it.is_empty() || it.starts_with('-'))
        };
        for context in entries("contexts").filter(|context| context["name"].as_str().is_some_and(is_ours)) {
            let context = &context["context"];
            let alone = json!({"clusters": only("clusters", &context["cluster"]), "users": only("users", &context["user"])});
            found.extend(Credentials::of(&alone, |path| {
                Ok(read_text(file.with_file_name("").join(path)).ok())
            }));
        }
    }
    found
}
