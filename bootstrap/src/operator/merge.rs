//! Adds our cluster to a kubeconfig without losing anything that was there.

use crate::config::yaml;
use crate::host::write_atomically;
use crate::problem::{BadInput, Problem};
use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const CREDENTIALS: [&str; 7] =
    ["client-certificate", "client-key", "token", "tokenFile", "exec", "auth-provider", "username"];
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Merges `ours` into the file and returns our context's name. What the file held before a change
/// is kept beside it, as `NAME.nodeseed-backup`.
pub fn merge_kubeconfig(path: &Path, ours: &Value) -> anyhow::Result<String> {
    let about = || format!("cannot merge into {}", path.display());
    let target = follow_links(path).with_context(about)?;
    let parent = target.parent().unwrap_or(Path::new(""));
    DirBuilder::new().recursive(true).mode(0o700).create(parent).with_context(about)?;
    let _lock = Lock::take(path).with_context(about)?;
    merge_into(&target, ours).with_context(about)
}

fn merge_into(target: &Path, ours: &Value) -> anyhow::Result<String> {
    let metadata = match fs::metadata(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (text, context) = merged(None, ours)?;
            return write_atomically(target, 0o600, text.as_bytes()).map(|()| context);
        }
        found => found?,
    };
    ensure!(metadata.is_file(), BadInput("it is not a regular file".into()));
    let before = fs::read(target)?;
    let (text, context) = merged(Some(&before), ours)?;
    if text.as_bytes() != before {
        write_as_owner(&beside(target, ".nodeseed-backup"), &metadata, 0o600, &before)?;
        // It now holds an administrator's key.
        write_as_owner(target, &metadata, metadata.mode() & 0o700, text.as_bytes())?;
    }
    Ok(context)
}

/// The merged text and our context's name. `ours` has one cluster, user and context, named alike.
pub fn merged(existing: Option<&[u8]>, ours: &Value) -> anyhow::Result<(String, String)> {
    let existing = existing.unwrap_or_default();
    let before = parse(existing)
        .map_err(|error| BadInput(format!("not a kubeconfig: {error}; repair it or move it away")))?;
    let name = choose_name(&before, ours)?;
    let mut config = before.clone();
    for list in LISTS {
        let mut entry = ours[list][0].clone();
        ensure!(entry.is_object(), "the cluster's kubeconfig has no {list}");
        entry["name"] = json!(name);
        if list == "contexts" {
            yaml::merge(&mut entry, &json!({"context": {"cluster": name, "user": name}}));
        }
        let mut all = entries(&config, list).to_vec();
        match all.iter_mut().find(|old| old["name"] == name) {
            Some(old) => yaml::merge(old, &entry),
            None => all.push(entry),
        }
        config[list] = all.into();
    }
    yaml::merge(&mut config, &json!({"apiVersion": "v1", "kind": "Config", "current-context": name}));
    // Writing loses comments, so a file that needs no change keeps its text.
    let unchanged = str::from_utf8(existing).ok().filter(|_| config == before);
    Ok((unchanged.map_or_else(|| yaml::write(&config), str::to_owned), name))
}

fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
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

/// The name that we used before, or else the first free one of `NAME`, `NAME-2`, and so on.
fn choose_name(config: &Value, ours: &Value) -> anyhow::Result<String> {
    let base = ours["clusters"][0]["name"].as_str().context("the cluster's kubeconfig has no name")?;
    let named = |list, name: &str| entries(config, list).iter().find(|entry| entry["name"] == name);
    let contexts = || entries(config, "contexts").iter().map(|entry| &entry["context"]);
    let is_ours = |name: &String| {
        let authority = |entry: &Value| entry["cluster"]["certificate-authority-data"].clone();
        let logs_in_otherwise = |user: &Value| {
            CREDENTIALS
                .iter()
                .any(|key| !user["user"][key].is_null() && ours["users"][0]["user"][key].is_null())
        };
        let points_at_us =
            |entry: &Value| ["cluster", "user"].iter().all(|key| entry["context"][key] == *name);
        named("clusters", name).is_some_and(|cluster| authority(cluster) == authority(&ours["clusters"][0]))
            && !named("users", name).is_some_and(logs_in_otherwise)
            && named("contexts", name).is_none_or(points_at_us)
            && !contexts().any(|context| context["user"] == *name && context["cluster"] != *name)
    };
    // A context may name a cluster or user from another file of $KUBECONFIG.
    let is_free = |name: &String| {
        LISTS.iter().all(|list| named(list, name).is_none())
            && !contexts().any(|context| context["user"] == *name || context["cluster"] == *name)
    };
    let names = || (1..).map(|n| if n == 1 { base.to_owned() } else { format!("{base}-{n}") });
    let in_use = LISTS.iter().map(|list| entries(config, list).len()).sum::<usize>();
    names().take(3 * in_use + 8).find(is_ours).or_else(|| names().find(is_free)).context("no name is free")
}

/// Unlike `canonicalize`, this also follows a link to a file that is yet to be made.
fn follow_links(path: &Path) -> anyhow::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(target) => path = path.with_file_name("").join(target),
            Err(_) => return Ok(path),
        }
    }
    bail!("its symbolic links form a loop")
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The file has its owner before it has its name, so a run under sudo never locks its user out.
fn write_as_owner(path: &Path, like: &Metadata, mode: u32, bytes: &[u8]) -> anyhow::Result<()> {
    let staged = tempfile::TempPath::try_from_path(beside(path, ".nodeseed-new"))?;
    write_atomically(&staged, mode, bytes)?;
    std::os::unix::fs::lchown(&staged, Some(like.uid()), Some(like.gid()))
        .context("cannot keep its owner")?;
    staged.persist(path)?;
    Ok(File::open(path.with_file_name(""))?.sync_all()?)
}

/// The file that kubectl makes while it changes a kubeconfig.
struct Lock(PathBuf);

impl Lock {
    fn take(kubeconfig: &Path) -> anyhow::Result<Self> {
        let path = beside(kubeconfig, ".lock");
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                taken => return Ok(taken.map(|_| Self(path))?),
            }
            let fix = format!("if no kubectl is running, remove {}", path.display());
            ensure!(Instant::now() < deadline, Problem::new("another program has locked it", fix));
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
