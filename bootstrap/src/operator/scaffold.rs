//! Makes a new cluster directory, for `init` and `import`.

use super::directory::{self, ClusterDir, ROOT_KEY_FILE, ROOT_KEY_VARIABLE, SCHEMA_FILE};
use super::identity::{IDENTITY_FILE, Identity};
use super::{gitignore, render};
use crate::documents::directory::{SPEC_FILE, as_name};
use crate::host::write_atomically;
use anyhow::{Context, bail, ensure};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::{Mistakes, Spec};
use nodeseed_protocol::RootKey;
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// `text` is `cluster.yaml` without its schema line, and `spec` what it says. `secrets` are by path in `dir`.
/// An exported root key is most likely another cluster's, so it counts only if `takes_exported_key`.
pub(crate) fn make(
    dir: &Path,
    text: &str,
    spec: Spec,
    secrets: &BTreeMap<String, String>,
    takes_exported_key: bool,
) -> anyhow::Result<()> {
    ensure!(
        !takes_exported_key || directory::exported_root_key().map_err(Mistakes::from)?.is_some(),
        BadInput(format!(
            "--key-from-env: {ROOT_KEY_VARIABLE} is not set\nfix: export it, or leave the option out"
        ))
    );
    // A key that is there already may be all that is left of a cluster.
    let known_root =
        if takes_exported_key { directory::find_root_key(dir) } else { directory::stored_root_key(dir) };
    let known_root = known_root.map_err(Mistakes::from)?;
    let is_new_root = known_root.is_none();
    let cluster = ClusterDir { path: dir.into(), spec, root: known_root.unwrap_or_else(RootKey::generate) };

    let rendered = render::files(&cluster)?;
    let names = rendered.iter().map(|(name, _)| name).chain(secrets.keys()).map(String::as_str);
    let names: Vec<_> = names.collect();
    // A run that was cut short may have left the same secrets.
    let is_in_the_way = |name: &&str| {
        let is_same = |secret: &String| {
            fs::read(dir.join(name)).is_ok_and(|kept| kept == format!("{secret}\n").as_bytes())
        };
        dir.join(name).symlink_metadata().is_ok() && !secrets.get(*name).is_some_and(is_same)
    };
    if let Some(name) = [SPEC_FILE, SCHEMA_FILE].into_iter().chain(names.iter().copied()).find(is_in_the_way)
    {
        let cause =
            format!("{} exists, and nodeseed never overwrites a cluster directory", dir.join(name).display());
        let way = if name == SPEC_FILE { "run `nodeseed render` on this one" } else { "move that file away" };
        bail!(BadInput(format!("{cause}\nfix: choose another directory, or {way}")));
    }
    if let Some(noted) = Identity::read(dir).map_err(Mistakes::from)? {
        let cause = format!("{} belongs to another root key", dir.join(IDENTITY_FILE).display());
        let fix = format!("choose another directory, or put that {ROOT_KEY_FILE} there");
        ensure!(noted.key_id == cluster.root.id(), BadInput(format!("{cause}\nfix: {fix}")));
    }
    gitignore::refuse_tracked(dir, names.into_iter().chain([ROOT_KEY_FILE]))?;
    fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {}", dir.display()))?;
    cluster.ignore_secrets()?;
    if is_new_root {
        create(&dir.join(ROOT_KEY_FILE), 0o600, &format!("{}\n", cluster.root.expose()))?;
    }
    secrets.iter().try_for_each(|(name, secret)| cluster.save_secret(name, &format!("{secret}\n")))?;
    create(&dir.join(SPEC_FILE), 0o644, &format!("# yaml-language-server: $schema={SCHEMA_FILE}\n{text}"))?;
    cluster.identity().write(dir)?;
    rendered.iter().try_for_each(|(name, bytes)| write_atomically(&dir.join(name), 0o600, bytes))?;
    render::write_schema(dir).map(drop)
}

/// The default name of the cluster in `dir`.
pub(crate) fn name_after(dir: &Path) -> anyhow::Result<String> {
    let dir = dir.canonicalize().or_else(|_| std::path::absolute(dir))?;
    Ok(as_name(&dir.file_name().unwrap_or_default().to_string_lossy()))
}

/// Like `write_atomically`, but of two runs at once only one makes the file.
fn create(path: &Path, mode: u32, text: &str) -> anyhow::Result<()> {
    let write = || {
        let dir = std::path::absolute(path)?.with_file_name("");
        let mut staged = tempfile::NamedTempFile::with_prefix_in(gitignore::TEMPORARY_PREFIX, &dir)?;
        staged.as_file().set_permissions(Permissions::from_mode(mode))?;
        staged.write_all(text.as_bytes())?;
        staged.as_file().sync_all()?;
        staged.persist_noclobber(path)?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot make {}", path.display()))
}
