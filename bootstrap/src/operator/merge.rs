//! Adds our cluster to a kubeconfig without losing anything that was there.

use super::gitignore;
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

/// Merges `ours` into the file and returns our context's name. `listed` are the files that kubectl reads as one.
/// What the file held before each change is kept beside it, as `NAME.nodeseed-backup`, `-2` and so on.
pub fn merge_kubeconfig(path: &Path, listed: &[PathBuf], ours: &Value) -> anyhow::Result<String> {
    let about = || format!("cannot merge into {}", path.display());
    let target = follow_links(path).with_context(about)?;
    let others = read_others(&target, listed)?;
    let parent = target.parent().unwrap_or(Path::new(""));
    DirBuilder::new().recursive(true).mode(0o700).create(parent).with_context(about)?;
    let _lock = Lock::take(path).with_context(about)?;
    merge_into(&target, &others, ours).with_context(about)
}

/// The other listed files, if `target` is one of them.
fn read_others(target: &Path, listed: &[PathBuf]) -> anyhow::Result<Vec<Value>> {
    let real = |path: &Path| follow_links(path).ok().and_then(|path| super::render::paths::real(&path).ok());
    let (same, others): (Vec<_>, Vec<_>) = listed.iter().partition(|path| real(path) == real(target));
    let read = |path: &&PathBuf| {
        let config = fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes));
        config.with_context(|| format!("cannot read {}, which KUBECONFIG lists", path.display()))
    };
    others.iter().filter(|path| !same.is_empty() && path.is_file()).map(read).collect()
}

fn merge_into(target: &Path, others: &[Value], ours: &Value) -> anyhow::Result<String> {
    let metadata = match fs::metadata(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (text, context) = merged_among(None, others, ours)?;
            keep_out_of_git(target)?;
            return write_atomically(target, 0o600, text.as_bytes()).map(|()| context);
        }
        found => found?,
    };
    ensure!(metadata.is_file(), BadInput("it is not a regular file".into()));
    let before = fs::read(target)?;
    let (text, context) = merged_among(Some(&before), others, ours)?;
    keep_out_of_git(target)?;
    if text.as_bytes() != before {
        back_up(target, &metadata, &before)?;
        // It now holds an administrator's key.
        write_as_owner(target, &metadata, metadata.mode() & 0o700, text.as_bytes())?;
    }
    Ok(context)
}

fn keep_out_of_git(target: &Path) -> anyhow::Result<()> {
    const STICKY: u32 = 0o1000;
    let (dir, name) = (target.with_file_name(""), target.file_name().unwrap_or_default().to_string_lossy());
    // A directory that all users share, such as /tmp, gets no `.gitignore` that only one of them could add to.
    if dir.metadata()?.mode() & STICKY != 0 && !dir.ancestors().any(|above| above.join(".git").exists()) {
        return Ok(());
    }
    gitignore::refuse_tracked(&dir, [&*name])?;
    let pattern = gitignore::exactly(&name);
    gitignore::add(&dir, [pattern.clone(), format!("{pattern}.nodeseed-*")])
}

/// No backup is ever replaced: the first is the only one that has the user's comments.
fn back_up(target: &Path, like: &Metadata, bytes: &[u8]) -> anyhow::Result<()> {
    let mut path = beside(target, ".nodeseed-backup");
    for number in 2.. {
        if path.symlink_metadata().is_err() || fs::read(&path).is_ok_and(|kept| kept == bytes) {
            break;
        }
        path = beside(target, &format!(".nodeseed-backup-{number}"));
    }
    write_as_owner(&path, like, 0o600, bytes)
}

/// The merged text and our context's name. `ours` has one cluster, user and context, named alike.
pub fn merged(existing: Option<&[u8]>, ours: &Value) -> anyhow::Result<(String, String)> {
    merged_among(existing, &[], ours)
}

fn merged_among(existing: Option<&[u8]>, others: &[Value], ours: &Value) -> anyhow::Result<(String, String)> {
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
    let unchanged = str::from_utf8(existing).ok().filter(|_| config == before);
    Ok((unchanged.map_or_else(|| yaml::write(&config), str::to_owned), name))
}

fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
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

/// The name that we used before, or else the first free one of `NAME`, `NAME-2`, and so on.
fn choose_name(config: &Value, ours: &Value) -> anyhow::Result<String> {
    let base = ours["clusters"][0]["name"].as_str().context("the cluster's kubeconfig has no name")?;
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
        named(config, "clusters", name).next().is_some()
            && named(config, "clusters", name).all(|it| authority(it) == authority(&ours["clusters"][0]))
            && !named(config, "users", name).any(logs_in_otherwise)
            && named(config, "contexts", name).all(points_at_us)
            && !contexts().any(|context| context["user"] == *name && context["cluster"] != *name)
    };
    // A context may name a cluster or user from another file of $KUBECONFIG.
    let is_free = |name: &String| {
        LISTS.iter().all(|list| named(config, list, name).next().is_none())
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
