//! `render.yaml`: how a cluster directory is rendered. Fit for git.

use super::Format;
use crate::documents;
use crate::host::write_atomically;
use nodeseed_core::spec::{Mistake, Mistakes, yaml};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub(crate) const RECORD_FILE: &str = "render.yaml";
/// The cluster directory itself, as `out`.
pub(crate) const HERE: &str = ".";
const VERSION: u32 = 1;
const HEADING: &str = "# What `nodeseed render`, `apply` and `rotate` write. Holds no secret; commit it.\n\
                       # Paths start at this directory. `nodeseed render --help` says how to change it.\n";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record(pub Vec<Rendering>);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    renderings: Vec<Rendering>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rendering {
    pub out: PathBuf,
    #[serde(default, deserialize_with = "in_any_case", skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// With none: every pool that has no rendering of its own in this folder and format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<Program>,
    /// Where the folder is served from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Program {
    pub url: Address,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Address {
    Open(String),
    /// For one with a login or a query.
    Secret {
        file: PathBuf,
    },
}

/// What a command asks for. An option that it does not give stays as it is remembered.
#[derive(Default)]
pub(crate) struct Change {
    pub out: PathBuf,
    pub format: Option<Format>,
    pub pools: Vec<String>,
    pub merge: Option<Option<PathBuf>>,
    pub download: Option<Option<Program>>,
    pub url: Option<String>,
    pub boot: Option<PathBuf>,
}

impl Rendering {
    /// What every cluster directory has unless it says otherwise.
    pub(crate) fn plain() -> Self {
        Self { out: HERE.into(), ..Self::default() }
    }

    /// Whether it writes the same kind of file into the same folder.
    pub(crate) fn is_at(&self, out: &Path, format: Option<Format>) -> bool {
        self.out == out && self.format.unwrap_or_default() == format.unwrap_or_default()
    }

    pub(crate) fn is_served(&self) -> bool {
        self.url.is_some()
    }
}

impl Record {
    pub(crate) fn read(dir: &Path) -> Result<Self, Mistakes> {
        let path = dir.join(RECORD_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let refuse = |cause: String, fix| Mistake::new(&path.display().to_string(), None, cause, fix);
        let damaged = |cause: String| refuse(cause, "correct it, or restore it from version control");
        let value = yaml::read(&documents::read_file(&path)?).map_err(|error| damaged(error.to_string()))?;
        if value["version"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err(refuse("of a newer format".into(), "use the nodeseed that wrote it").into());
        }
        let stored: Stored = serde_json::from_value(value).map_err(|error| damaged(error.to_string()))?;
        let mut record = Self::default();
        for (index, mut rendering) in stored.renderings.into_iter().enumerate() {
            let wrong =
                |cause: &str| Mistake { key: format!("renderings[{index}]"), ..damaged(cause.into()) };
            rendering.url = rendering.url.as_deref().map(base_url).transpose().map_err(wrong)?;
            if let Some(program) = &mut rendering.download {
                program.sha256 = sha256(&program.sha256).map_err(wrong)?;
            }
            if record.find(&rendering.out, rendering.format, rendering.pool.as_deref()).is_some() {
                return Err(wrong("an earlier one has the same out, format and pool").into());
            }
            record.0.push(rendering);
        }
        Ok(record)
    }

    pub(crate) fn write(&self, dir: &Path) -> anyhow::Result<()> {
        let stored = serde_json::to_value(Stored { version: VERSION, renderings: self.0.clone() })?;
        write_atomically(
            &dir.join(RECORD_FILE),
            0o644,
            (HEADING.to_owned() + &yaml::write(&stored)).as_bytes(),
        )
    }

    fn find(&self, out: &Path, format: Option<Format>, pool: Option<&str>) -> Option<&Rendering> {
        self.0.iter().find(|known| known.is_at(out, format) && known.pool.as_deref() == pool)
    }

    /// The pool's own rendering, or else the one for all pools, of which the seed is none.
    pub(crate) fn in_force(
        &self,
        out: &Path,
        format: Option<Format>,
        pool: Option<&str>,
    ) -> Option<&Rendering> {
        let general = self.find(out, format, None).filter(|_| pool != Some(super::SEED));
        self.find(out, format, pool).or(general)
    }

    pub(crate) fn with(&self, change: &Change) -> Self {
        let Change { out, format, .. } = change;
        let mut pools: Vec<_> = change.pools.iter().cloned().map(Some).collect();
        if pools.is_empty() {
            let own = self.0.iter().filter(|known| known.is_at(out, *format));
            let own = own.filter_map(|known| known.pool.clone()).filter(|pool| pool != super::SEED);
            pools = [None].into_iter().chain(own.map(Some)).collect();
        }
        let mut record = self.clone();
        for pool in pools {
            let before = self.in_force(out, *format, pool.as_deref()).cloned().unwrap_or_default();
            let after = Rendering {
                out: out.clone(),
                format: *format,
                merge: change.merge.clone().unwrap_or(before.merge),
                download: change.download.clone().unwrap_or(before.download),
                url: change.url.clone().or(before.url),
                boot: change.boot.clone().or(before.boot),
                pool,
            };
            let same = |known: &&mut Rendering| known.is_at(out, *format) && known.pool == after.pool;
            match record.0.iter_mut().find(same) {
                Some(known) => *known = after,
                None => record.0.push(after),
            }
        }
        // A pool that is rendered like all the others needs no entry.
        let general = record.find(out, *format, None).cloned();
        record.0.retain(|known| {
            known.pool.as_deref().is_none_or(|pool| pool == super::SEED)
                || general != Some(Rendering { pool: None, ..known.clone() })
        });
        record
    }

    /// With no format, in every format; with no pools, for all.
    pub(crate) fn without(&self, Change { out, format, pools, .. }: &Change) -> Self {
        let is_named = |known: &&Rendering| {
            known.is_at(out, format.or(known.format))
                && (pools.is_empty() || known.pool.as_ref().is_some_and(|pool| pools.contains(pool)))
        };
        Self(self.0.iter().filter(|known| !is_named(known)).cloned().collect())
    }
}

fn in_any_case<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Format>, D::Error> {
    let name = Option::<String>::deserialize(from)?;
    name.map(|name| Format::deserialize(name.to_lowercase().into_deserializer())).transpose()
}

pub(crate) fn web_url(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(String::from).ok_or("write an http or https URL")
}

/// It goes into a script and a command line, neither of which can quote.
pub(crate) fn base_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: &String| !url.contains(['?', '#', '$', '"', '\'', '\\', '@']);
    let url = Some(web_url(text)?).filter(is_plain).ok_or("write a URL with no user, query, quote or $")?;
    Ok(url.trim_end_matches('/').into())
}

pub(crate) fn sha256(text: &str) -> Result<String, &'static str> {
    let digits = text.trim().to_lowercase().trim_start_matches("sha256:").to_owned();
    let is_right = digits.len() == 64 && hex::decode(&digits).is_ok();
    is_right.then_some(digits).ok_or("write as the checksum the 64 digits that sha256sum prints")
}
