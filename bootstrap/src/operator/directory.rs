//! A cluster directory: `cluster.yaml` and the root key.

use super::gitignore;
use super::identity::Identity;
use crate::documents;
use crate::documents::directory::{SECRETS_DIR, SPEC_FILE};
use crate::host::write_atomically;
use anyhow::Context;
use nodeseed_core::model::orders::Orders;
use nodeseed_core::model::seed_move::{SeedLocation, SeedMove};
use nodeseed_core::spec::{self, Mistake, Mistakes, Spec, yaml};
use nodeseed_protocol::{Keyring, RootKey, sha256_hex, text};
use rcgen::{KeyPair, PublicKeyData};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub(crate) const SCHEMA_FILE: &str = "cluster.schema.json";
pub(crate) const SEED_FILE: &str = "seed.yaml";
pub(crate) const ROOT_KEY_FILE: &str = "root.key";
pub(crate) const ROOT_KEY_VARIABLE: &str = "NODESEED_ROOT_KEY";

/// What holds a secret in any cluster directory. Version 0.1.0 staged some files as `.tmpXXXXXX`.
const SECRET_PATTERNS: [&str; 7] =
    [ROOT_KEY_FILE, SEED_FILE, "*.user-data", "kubeconfig*", "secrets/", "seed-data/", ".tmp??????"];

/// What comes before the 32 bytes of an Ed25519 key in PKCS#8 (RFC 8410).
const ED25519_PKCS8_HEAD: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub struct ClusterDir {
    pub path: PathBuf,
    /// Valid, with its secrets not yet resolved.
    pub spec: Spec,
    pub root: RootKey,
}

impl ClusterDir {
    pub fn load(dir: &Path, sets: &[String]) -> anyhow::Result<Self> {
        let spec = read_spec(dir, sets)?;
        let root = find_root_key(dir).map_err(Mistakes::from)?.ok_or_else(|| {
            let fix = format!("put the cluster's root key there, or in {ROOT_KEY_VARIABLE}");
            Mistakes::from(Mistake::new(&dir.join(ROOT_KEY_FILE).display().to_string(), None, "missing", fix))
        })?;
        let cluster = Self { path: dir.into(), spec, root };
        cluster.check_identity(sets.is_empty())?;
        // A directory may be read-only. Whatever writes a key calls this again, and insists.
        let _ = cluster.ignore_secrets();
        Ok(cluster)
    }

    /// Refuses another cluster's key. A directory that has no note of its own key yet gets one.
    fn check_identity(&self, may_note: bool) -> Result<(), Mistakes> {
        let (found, noted) = (self.identity(), Identity::read(&self.path)?);
        let has_key_file = self.path.join(ROOT_KEY_FILE).exists();
        let rendered_for = || {
            let seed = yaml::read(&std::fs::read(self.path.join(SEED_FILE)).ok()?).ok()?;
            let [cluster] = &seed["clusters"].as_array()?[..] else { return None };
            Some(Identity::new(&self.path, &found.name, cluster["id"].as_str()?.into()))
        };
        let is_due = may_note && noted.as_ref().is_none_or(|noted| noted.name != found.name);
        let known = noted.or_else(|| rendered_for().filter(|_| !has_key_file));
        known.iter().try_for_each(|known| known.admit(&found, &self.path))?;
        // The variable alone does not show whose key it is.
        if is_due && (has_key_file || known.is_some()) {
            let _ = found.write(&self.path);
        }
        Ok(())
    }

    pub(super) fn identity(&self) -> Identity {
        Identity::new(&self.path, &self.spec.name, self.root.id())
    }

    /// Has git ignore what nodeseed writes into the directory, or has written.
    pub(crate) fn ignore_secrets(&self) -> anyhow::Result<()> {
        let mut patterns = Vec::from(SECRET_PATTERNS.map(String::from));
        for pool in self.spec.pools_or_default().keys().map(String::as_str).chain([super::render::SEED]) {
            let names = ["ign", "bu", "mime", "iso"].map(|ending| format!("{pool}.{ending}"));
            for name in names.iter().filter(|name| self.path.join(name).exists()) {
                patterns.push(gitignore::exactly(name));
                patterns.extend(name.ends_with(".bu").then(|| "/*.ign".into()));
            }
        }
        gitignore::add(&self.path, patterns)
    }

    /// `name` is a path in [`SECRETS_DIR`], from the directory.
    pub(crate) fn save_secret(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let folder = self.path.join(SECRETS_DIR);
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.with_context(|| format!("cannot make the directory {}", folder.display()))?;
        write_atomically(&self.path.join(name), 0o600, text.as_bytes())
    }

    pub fn keyring(&self) -> Keyring {
        self.root.keyring(self.spec.generations.server, self.spec.generations.agent)
    }

    /// Without a final slash.
    pub fn seed_url(&self) -> &str {
        self.spec.seed.as_ref().map_or("", |seed| seed.url.trim_end_matches('/'))
    }

    pub(crate) fn seed_location(&self) -> SeedLocation {
        let fallback_urls = self.spec.seed.iter().flat_map(|seed| seed.fallback_urls.clone()).collect();
        SeedLocation { url: self.seed_url().into(), fallback_urls, pins: self.seed_pins() }
    }

    /// Has `orders` send the nodes to this directory's seed, if the spec `from` has another.
    pub(crate) fn note_move(&self, from: &Spec, orders: &mut Orders) {
        if let Some(earlier) = from.seed.as_ref().filter(|_| from.seed != self.spec.seed) {
            orders.seed = Some(SeedMove::new(orders.seed.as_ref(), &earlier.url, self.seed_location()));
        }
    }

    /// Empty when the seed's certificate is to be checked the usual way.
    pub fn seed_pins(&self) -> Vec<String> {
        match self.spec.seed.as_ref().and_then(|seed| seed.pins.as_ref()) {
            Some(pins) => pins.iter().map(|pin| pin.to_ascii_lowercase()).collect(),
            None => vec![format!("sha256:{}", sha256_hex(self.seed_tls_key().subject_public_key_info()))],
        }
    }

    pub(super) fn seed_tls_key(&self) -> KeyPair {
        let pkcs8 = [&ED25519_PKCS8_HEAD[..], &self.root.tls_seed()[..]].concat();
        KeyPair::try_from(pkcs8).expect("any 32 bytes are an Ed25519 key")
    }
}

pub fn read_spec(dir: &Path, sets: &[String]) -> Result<Spec, Mistakes> {
    let path = dir.join(SPEC_FILE);
    let file = path.display().to_string();
    if !path.try_exists().unwrap_or(dir.is_dir()) {
        let fix = "name the directory that holds cluster.yaml, or make one with `nodeseed init`";
        return Err(Mistake::new(&file, None, "missing", fix).into());
    }
    let mut spec = spec::read_cluster(&file, documents::parse_spec_file(&path)?, sets)?;
    spec.anchor_references(dir);
    Ok(spec)
}

/// The key in the directory or the environment. Two that differ belong to two clusters.
pub(crate) fn find_root_key(dir: &Path) -> Result<Option<RootKey>, Mistake> {
    match (stored_root_key(dir)?, exported_root_key()?) {
        (Some(stored), Some(given)) if stored.id() != given.id() => {
            let cause = format!("{ROOT_KEY_VARIABLE} holds another cluster's key");
            Err(Mistake::new(
                &dir.join(ROOT_KEY_FILE).display().to_string(),
                None,
                cause,
                "unset the variable",
            ))
        }
        (stored, given) => Ok(stored.or(given)),
    }
}

pub(crate) fn stored_root_key(dir: &Path) -> Result<Option<RootKey>, Mistake> {
    let path = dir.join(ROOT_KEY_FILE);
    path.exists()
        .then(|| parse_root_key(&path.display().to_string(), &documents::read_file(&path)?))
        .transpose()
}

pub(crate) fn exported_root_key() -> Result<Option<RootKey>, Mistake> {
    let variable = std::env::var_os(ROOT_KEY_VARIABLE).filter(|text| !text.is_empty());
    variable.map(|text| parse_root_key(ROOT_KEY_VARIABLE, text.as_encoded_bytes())).transpose()
}

fn parse_root_key(source: &str, bytes: &[u8]) -> Result<RootKey, Mistake> {
    let key = text::lossy(bytes).parse::<RootKey>();
    let key = key.map_err(|error| Mistake::new(source, None, error.to_string(), "restore the root key"))?;
    nodeseed_core::secret::conceal(&key.expose());
    Ok(key)
}
