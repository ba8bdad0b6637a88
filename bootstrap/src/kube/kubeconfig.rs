//! Adds our cluster to a kubeconfig without losing anything that was there.

use anyhow::{Context, ensure};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::yaml;
use nodeseed_protocol::text;
use serde_json::{Value, json};
use std::collections::HashMap;

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const CREDENTIALS: [&str; 7] =
    ["client-certificate", "client-key", "token", "tokenFile", "exec", "auth-provider", "username"];

/// The merged text and our context's name. `ours` has one cluster, user and context, named alike.
pub fn merged(existing: Option<&[u8]>, ours: &Value) -> anyhow::Result<(String, String)> {
    merged_among(existing, &[], ours)
}

pub(crate) fn merged_among(
    existing: Option<&[u8]>,
    others: &[Value],
    ours: &Value,
) -> anyhow::Result<(String, String)> {
    let existing = existing.unwrap_or_default();
    let before = parse(existing)?;
    // In kubectl an entry hides every later one of its name, whichever file that is in.
    let mut everything = json!({});
    for list in LISTS {
        everything[list] =
            [&before].into_iter().chain(others).flat_map(|it| entries(it, list)).cloned().collect();
    }
    let name = choose_name(&everything, ours)?;
    let mut config = before.clone();
    for list in LISTS {
        let mut entry = ours[list][0].clone();
        ensure!(entry.is_object(), "the cluster's kubeconfig has no {list}");
        entry["name"] = json!(name);
        if list == "contexts" {
            yaml::merge(&mut entry, &json!({"context": {"cluster": name, "user": name}}));
        }
        // What the user has added to our earlier entry, such as a namespace, stays.
        let mut renewed = named(&everything, list, &name).next().cloned().unwrap_or_default();
        yaml::merge(&mut renewed, &entry);
        let mut all = entries(&config, list).to_vec();
        match all.iter_mut().find(|old| old["name"] == name) {
            Some(old) => *old = renewed,
            None => all.push(renewed),
        }
        config[list] = all.into();
    }
    yaml::merge(&mut config, &json!({"apiVersion": "v1", "kind": "Config", "current-context": name}));
    // Writing loses comments, so a file that needs no change keeps its text.
    let unchanged = text::decode(existing).ok().filter(|_| config == before);
    Ok((unchanged.map_or_else(|| yaml::write(&config), String::from), name))
}

pub(crate) fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
    let refuse = |error| BadInput(format!("not a kubeconfig: {error}; repair it or move it away"));
    Ok(parse_strictly(bytes).map_err(refuse)?)
}

fn parse_strictly(bytes: &[u8]) -> anyhow::Result<Value> {
    let mut config = yaml::read(bytes)?;
    ensure!(config.is_object() || config.is_null(), "it is not a map");
    ensure!(config["kind"].is_null() || config["kind"] == "Config", "its kind is not Config");
    for list in LISTS {
        ensure!(config[list].is_array() || config[list].is_null(), "`{list}` is not a list");
    }
    restore_booleans(&mut config);
    Ok(config)
}

/// kubectl reads a bare `yes` as true. We read it as text, and would write it back in quotes.
fn restore_booleans(value: &mut Value) {
    const FLAGS: [&str; 4] =
        ["insecure-skip-tls-verify", "disable-compression", "provideClusterInfo", "colors"];
    value.as_array_mut().into_iter().flatten().for_each(restore_booleans);
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match value.as_str().filter(|_| FLAGS.contains(&key.as_str())).map(str::to_lowercase).as_deref() {
            Some("y" | "yes" | "on") => *value = true.into(),
            Some("n" | "no" | "off") => *value = false.into(),
            _ => restore_booleans(value),
        }
    }
}

fn entries<'a>(config: &'a Value, list: &str) -> &'a [Value] {
    config[list].as_array().map_or(&[], Vec::as_slice)
}

fn named<'a>(config: &'a Value, list: &str, name: &str) -> impl Iterator<Item = &'a Value> {
    entries(config, list).iter().filter(move |entry| entry["name"] == name)
}

type Index<'a> = HashMap<&'a str, Vec<&'a Value>>;

fn index<'a>(config: &'a Value, list: &str, key: impl Fn(&Value) -> &Value) -> Index<'a> {
    let mut index = Index::new();
    for entry in entries(config, list) {
        index.entry(key(entry).as_str().unwrap_or_default()).or_default().push(entry);
    }
    index
}

/// The name that we used before, or else the first free one of `NAME`, `NAME-2`, and so on.
fn choose_name(config: &Value, ours: &Value) -> anyhow::Result<String> {
    let base = ours["clusters"][0]["name"].as_str().context("the cluster's kubeconfig has no name")?;
    let [clusters, users, contexts] = LISTS.map(|list| index(config, list, |entry| &entry["name"]));
    let [by_cluster, by_user] = [
        index(config, "contexts", |it| &it["context"]["cluster"]),
        index(config, "contexts", |it| &it["context"]["user"]),
    ];
    let is_ours = |name: &String| {
        let all = |index: &Index, holds: &dyn Fn(&Value) -> bool| {
            index.get(name.as_str()).into_iter().flatten().all(|it| holds(it))
        };
        let authority = |entry: &Value| entry["cluster"]["certificate-authority-data"].clone();
        let logs_in_otherwise = |user: &Value| {
            CREDENTIALS
                .iter()
                .any(|key| !user["user"][key].is_null() && ours["users"][0]["user"][key].is_null())
        };
        clusters.contains_key(name.as_str())
            && all(&clusters, &|it| authority(it) == authority(&ours["clusters"][0]))
            && all(&users, &|it| !logs_in_otherwise(it))
            && all(&contexts, &|it| ["cluster", "user"].iter().all(|key| it["context"][key] == *name))
            && all(&by_user, &|it| it["context"]["cluster"] == *name)
    };
    // A context may name a cluster or user from another file of $KUBECONFIG.
    let is_free = |name: &String| {
        [&clusters, &users, &contexts, &by_cluster, &by_user]
            .iter()
            .all(|index| !index.contains_key(name.as_str()))
    };
    let names = || (1..).map(|n| if n == 1 { base.to_owned() } else { format!("{base}-{n}") });
    let in_use = LISTS.iter().map(|list| entries(config, list).len()).sum::<usize>();
    names().take(3 * in_use + 8).find(is_ours).or_else(|| names().find(is_free)).context("no name is free")
}
