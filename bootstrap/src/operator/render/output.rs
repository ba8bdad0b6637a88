//! Works out every file of a run, and only then writes any.

use super::record::{Address, Change, HERE, RECORD_FILE, Record, Rendering, web_url};
use super::{Download, File, Format, Options, Own, SEED, files_of, paths, seed_file, unrecorded};
use crate::documents;
use crate::documents::read_text;
use crate::host::write_atomically;
use crate::operator::directory::{ClusterDir, ROOT_KEY_FILE};
use crate::operator::gitignore;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::MACHINES;
use nodeseed_core::spec::{Mistake, Mistakes, NodeDocument, Role};
use nodeseed_protocol::text;
use nodeseed_protocol::{PublicKey, RoleKey};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

/// Web servers show it in place of a list of the folder's files.
const INDEX: &str = "index.html";

/// Which of the remembered renderings to write.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    All,
    Pools(&'a [String]),
    Changed(&'a Change),
}

impl Scope<'_> {
    fn has(self, rendering: &Rendering, pool: &str) -> bool {
        let is_named = |pools: &[String]| pools.iter().any(|named| named == pool);
        match self {
            Self::All => true,
            Self::Pools(pools) => is_named(pools),
            Self::Changed(Change { out, format, pools, .. }) => {
                rendering.is_at(out, *format) && (is_named(pools) || (pools.is_empty() && pool != SEED))
            }
        }
    }

    fn decides(self, option: &str) -> bool {
        let Self::Changed(change) = self else { return false };
        if option == "--merge" { change.merge.is_some() } else { change.download.is_some() }
    }
}

#[derive(Default)]
struct Folder {
    files: Vec<File>,
    patterns: BTreeSet<String>,
    /// Files that would serve a server's key, and the files of dropped pools.
    outdated: BTreeSet<PathBuf>,
    is_served: bool,
}

#[derive(Default)]
pub(crate) struct Output {
    folders: BTreeMap<PathBuf, Folder>,
    /// What was left as it is, and why.
    pub notes: Vec<String>,
}

/// The files that renderings read.
#[derive(Default)]
pub(crate) struct Inputs {
    /// What is yet to be saved in the cluster directory, by its path there.
    pub unsaved: BTreeMap<String, String>,
}

impl Output {
    /// `earlier` is the record as it was before this command.
    pub(crate) fn of(
        cluster: &ClusterDir,
        earlier: &Record,
        record: &Record,
        scope: Scope,
        inputs: &Inputs,
    ) -> Result<Self> {
        let mut output = Self::default();
        if matches!(scope, Scope::All) {
            output.folders.entry(cluster.path.clone()).or_default().files.push(seed_file(cluster)?);
        }
        let (plain, pools) = (Rendering::plain(), cluster.spec.pools_or_default());
        let rack = super::rack(cluster);
        let pools = Vec::from_iter([SEED].into_iter().chain(pools.keys().map(String::as_str)).chain(rack));
        for rendering in [&plain].into_iter().chain(&record.0) {
            let is_in_force = |pool: &&str| {
                let chosen = record.in_force(&rendering.out, rendering.format, Some(pool)).unwrap_or(&plain);
                std::ptr::eq(chosen, rendering)
                    && (rendering.is_served() || Some(*pool) != rack)
                    && scope.has(rendering, pool)
            };
            let pools: Vec<_> = pools.iter().copied().filter(is_in_force).collect();
            let out = paths::reached(&cluster.path, &rendering.out)?;
            if pools.is_empty() {
                continue;
            }
            if rendering.out.is_absolute() && !out.exists() && !matches!(scope, Scope::Changed(_)) {
                output
                    .notes
                    .push(format!("{} is not on this machine, so nothing is written there", out.display()));
                continue;
            }
            check(cluster, record, rendering, &out)?;
            let options = inputs.options(cluster, rendering)?;
            for pool in pools {
                let is_unrecorded = rendering.is_at(Path::new(HERE), None)
                    && earlier.in_force(&rendering.out, None, Some(pool)).is_none();
                if !is_unrecorded || output.may_replace(cluster, pool, scope)? {
                    output.folders.entry(out.clone()).or_default().add(cluster, pool, &options, &out)?;
                }
            }
        }
        for (out, folder) in output.folders.iter_mut().filter(|_| matches!(scope, Scope::All)) {
            for path in dropped_in(cluster, out) {
                output.notes.push(format!("removing {}, as its pool is gone", path.display()));
                folder.outdated.insert(path);
            }
        }
        output.check_places(cluster, record)?;
        Ok(output)
    }

    /// False for user-data that has more in it than we would write, and is still right.
    fn may_replace(&mut self, cluster: &ClusterDir, pool: &str, scope: Scope) -> Result<bool> {
        let (name, plain) = files_of(cluster, pool, &Options::default())?.remove(0);
        let (path, plain) = (cluster.path.join(name), text::decode(&plain)?.into_owned());
        let existing = read_text(&path).unwrap_or_default();
        let options = unrecorded::options_in(&existing, &plain);
        if options.iter().all(|option| scope.decides(option)) {
            return Ok(true);
        }
        let explanation = unrecorded::explanation(&path.display().to_string(), pool, &options);
        let can_stay = !matches!(scope, Scope::Changed(_)) && unrecorded::is_current(&existing, &plain);
        ensure!(can_stay, BadInput(explanation));
        self.notes.push(format!("kept as it is: {explanation}"));
        Ok(false)
    }

    fn check_places(&self, cluster: &ClusterDir, record: &Record) -> Result<()> {
        let own = record.0.iter().flat_map(|rendering| rendering.merge.iter().chain(&rendering.boot));
        let own: BTreeSet<_> = own.filter_map(|own| cluster.path.join(own).canonicalize().ok()).collect();
        for (out, folder) in &self.folders {
            let mut names = BTreeSet::new();
            for (name, _) in &folder.files {
                let path = out.join(name);
                let overwritten = format!("{} would be overwritten", path.display());
                ensure!(
                    !path.canonicalize().is_ok_and(|path| own.contains(&path)),
                    BadInput(format!("{overwritten}\nfix: give it another name, or use --out"))
                );
                ensure!(
                    names.insert(name.as_str()),
                    BadInput(format!("{overwritten} by a second rendering\nfix: use --out, or --forget one"))
                );
            }
            gitignore::refuse_tracked(out, names)?;
        }
        Ok(())
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &File> {
        self.folders.values().flat_map(|folder| &folder.files)
    }

    /// New files are for the owner alone.
    pub(crate) fn write(&self) -> Result<Vec<PathBuf>> {
        let mut written = Vec::new();
        for (out, folder) in &self.folders {
            fs::create_dir_all(out)
                .with_context(|| format!("cannot make the directory {}", out.display()))?;
            gitignore::add(out, folder.patterns.iter().cloned())?;
            if folder.is_served && !out.join(INDEX).exists() {
                write_atomically(&out.join(INDEX), 0o644, b"")?;
            }
            for (name, bytes) in &folder.files {
                let path = out.join(name);
                // The web server keeps the access that it was given.
                let before = path.metadata().ok().filter(|_| folder.is_served);
                write_atomically(&path, before.as_ref().map_or(0o600, |it| it.mode() & 0o777), bytes)?;
                if let Some(before) = before {
                    let kept = lchown(&path, Some(before.uid()), Some(before.gid()));
                    // Only root can give a file away.
                    let _ = kept.or_else(|_| lchown(&path, None, Some(before.gid())));
                }
                written.push(path);
            }
            for path in folder.outdated.iter().filter(|path| !written.contains(path)) {
                fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(written)
    }
}

impl Folder {
    fn add(&mut self, cluster: &ClusterDir, pool: &str, options: &Options, out: &Path) -> Result<()> {
        let files = files_of(cluster, pool, options)?;
        // The cluster directory ignores all user-data already.
        let names = files.iter().filter(|(name, _)| out != cluster.path || !name.ends_with(".user-data"));
        self.patterns.extend(names.map(|(name, _)| gitignore::exactly(name)));
        if options.format == Some(Format::Butane) {
            // What Butane makes of it holds the key too.
            self.patterns.insert("/*.ign".into());
        }
        self.files.extend(files);
        if options.url.is_some() && !std::mem::replace(&mut self.is_served, true) {
            self.outdated.extend(exposed_in(cluster, out));
        }
        Ok(())
    }
}

/// The files in `out` that hold the servers' key, and the scripts that point at them.
fn exposed_in(cluster: &ClusterDir, out: &Path) -> Vec<PathBuf> {
    let holds_servers_key =
        |document: &NodeDocument| document.role == Role::Server && document.public_key().is_none();
    rendered_in(cluster, out, |_, document| holds_servers_key(document))
}

fn script_for(out: &Path, stem: &str) -> Option<PathBuf> {
    let script = out.join(format!("{stem}.ipxe"));
    let points_at_it = |text: String| {
        [".user-data nodeseed.sha256=", ".ign"].iter().any(|end| text.contains(&format!("/{stem}{end}")))
    };
    read_text(&script).is_ok_and(points_at_it).then_some(script)
}

/// The node document in the file, if it holds a key of this cluster, be it only the public one.
fn own_document(cluster: &ClusterDir, path: &Path) -> Option<NodeDocument> {
    let document = crate::userdata::load_for(path, true).ok()??;
    let of_role = document.seed.as_ref()?.key.expose().parse::<RoleKey>().ok().map(|key| PublicKey::of(&key));
    (of_role.or(document.public_key())?.root_id() == cluster.root.id()).then_some(document)
}

/// What was rendered into `out` for pools that the spec no longer has, or for its `machines` if it has none.
fn dropped_in(cluster: &ClusterDir, out: &Path) -> Vec<PathBuf> {
    let spec = &cluster.spec;
    rendered_in(cluster, out, |pool, document| match &document.pool {
        Some(own) => own == pool && spec.role_of(pool).is_none(),
        None => pool == MACHINES && spec.machines.is_empty(),
    })
}

/// This cluster's documents of which `is_meant` says so, given the start of their names; and their scripts.
fn rendered_in(
    cluster: &ClusterDir,
    out: &Path,
    is_meant: impl Fn(&str, &NodeDocument) -> bool,
) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(out).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Some((stem, ending)) = path.file_name().and_then(|name| name.to_str()?.rsplit_once('.')) else {
            continue;
        };
        let pool = stem.split('.').next().unwrap_or_default();
        if ["user-data", "ign", "mime", "bu", "iso"].contains(&ending)
            && pool != SEED
            && own_document(cluster, &path).is_some_and(|document| is_meant(pool, &document))
        {
            found.extend(script_for(out, stem).into_iter().chain([path.clone()]));
        }
    }
    found
}

/// Options that do not go together, whether they were typed now or are remembered.
pub(super) fn check_options(rendering: &Rendering) -> Result<()> {
    let (is_ipxe, is_served) = (rendering.format == Some(Format::Ipxe), rendering.is_served());
    let is_booted = rendering.boot.is_some();
    let cause = if is_booted && rendering.format != Some(Format::Ignition) {
        "--boot goes with --format ignition".into()
    } else if is_served != (is_ipxe || is_booted) {
        "--format ipxe and --boot need --url, which goes with nothing else".into()
    } else if is_ipxe && rendering.download.is_some() {
        "nodeseed itself reads nodeseed.url, so the image needs it: leave out --download".into()
    } else if rendering.pool.as_deref() == Some(SEED) && (is_served || rendering.download.is_some()) {
        "--download and --url are for nodes: leave out --pool seed".into()
    } else {
        return Ok(());
    };
    bail!(BadInput(cause))
}

fn check(cluster: &ClusterDir, record: &Record, rendering: &Rendering, out: &Path) -> Result<()> {
    check_options(rendering)?;
    let (is_served, mut neighbours) =
        (rendering.is_served(), record.0.iter().filter(|other| other.out == rendering.out));
    let holds_root =
        paths::real(&cluster.path)?.starts_with(paths::real(out)?) || out.join(ROOT_KEY_FILE).exists();
    let cause = if is_served && holds_root {
        format!("serving {} would give away a root key\nfix: give --out a folder of its own", out.display())
    } else if neighbours.any(|other| other.is_served() != is_served) {
        format!(
            "{} would hold both what is served and what is not\nfix: give --out another folder, or --forget this one",
            out.display()
        )
    } else {
        return Ok(());
    };
    bail!(BadInput(cause))
}

impl Inputs {
    pub(super) fn options(&self, cluster: &ClusterDir, rendering: &Rendering) -> Result<Options> {
        let unsaved = |stored: &Path| self.unsaved.get(stored.to_str()?);
        let find = |stored: &Path, option: &str| -> Result<PathBuf> {
            let path = paths::reached(&cluster.path, stored)?;
            let cause = format!("missing, and {RECORD_FILE} needs it for {option}");
            let fix = format!("put it back, or run `nodeseed render` with another {option}");
            let missing = Mistake::new(&path.display().to_string(), None, cause, fix);
            if path.exists() { Ok(path) } else { Err(Mistakes::from(missing).into()) }
        };
        let own = |stored: &Option<PathBuf>, option| -> Result<Option<Own>> {
            let Some(stored) = stored else { return Ok(None) };
            Ok(Some(match unsaved(stored) {
                Some(text) => Own::of(option, text),
                None => Own::read(&find(stored, option)?).map_err(Mistakes::from)?,
            }))
        };
        let url = |address: &Address| -> Result<String> {
            let (file, text) = match address {
                Address::Open(url) => (cluster.path.join(RECORD_FILE), url.clone()),
                Address::Secret { file } => match unsaved(file) {
                    Some(url) => (file.clone(), url.clone()),
                    None => {
                        let path = find(file, "--download")?;
                        let bytes = documents::read_file(&path).map_err(Mistakes::from)?;
                        (path, text::lossy(&bytes).into())
                    }
                },
            };
            let refuse = |fix| Mistake::new(&file.display().to_string(), None, "not a URL to download", fix);
            Ok(web_url(text.trim()).map_err(refuse).map_err(Mistakes::from)?)
        };
        let download = rendering.download.as_ref();
        Ok(Options {
            format: rendering.format,
            own: own(&rendering.merge, "--merge")?,
            download: download
                .map(|program| url(&program.url).map(|url| Download { url, sha256: program.sha256.clone() }))
                .transpose()?,
            url: rendering.url.clone(),
            boot: own(&rendering.boot, "--boot")?,
        })
    }
}
