//! One place that keeps backups. None is trusted: what it gives is checked.

use super::file::{Checker, Unfit};
use super::s3::{self, Bucket};
use super::{OWN_FOLDER, folder};
use crate::cloud::body_up_to;
use crate::host::Host;
use crate::net;
use crate::seed::{SeedClient, SeedError, time_for};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use nodeseed_core::model::backup::{About, BackupId, Manifest};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::backups;
use nodeseed_core::spec::{Keep, Place, Spec};
use nodeseed_protocol::{Backups, Refusal, RefusalKind, RoleKey, text};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, RequestBuilder, Response};
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_LIST: usize = 8 << 20;
const MOST_PAGES: usize = 100;
const CHUNK: usize = 256 << 10;

pub struct Store {
    pub place: Place,
    /// Each replica of the seed is a store of its own.
    pub name: String,
    way: Way,
}

enum Way {
    Folder(PathBuf),
    Seed(SeedClient, String),
    S3(Box<Bucket>),
}

enum Download {
    File(tokio::fs::File),
    Web(Response),
}

/// Hears how many bytes have been read, of how many.
pub type Progress<'a> = &'a dyn Fn(u64, Option<u64>);

impl Store {
    pub fn all(places: &[Place], spec: &Spec, host: &Host, seed: Option<&SeedClient>) -> Result<Vec<Self>> {
        let mut stores = Vec::new();
        for place in places {
            let mut add = |name: String, way| stores.push(Self { place: place.clone(), name, way });
            match (place, seed) {
                (Place::Servers, _) => add(place.to_string(), Way::Folder(host.locate(OWN_FOLDER)?)),
                (Place::Directory(path), _) => add(place.to_string(), Way::Folder(host.locate(path)?)),
                (Place::S3 { bucket, prefix }, _) => {
                    let (name, prefix, settings) =
                        (bucket.clone(), prefix.clone(), spec.backup_settings().s3);
                    add(
                        place.to_string(),
                        Way::S3(Bucket { name, prefix, settings, host: host.clone() }.into()),
                    );
                }
                (Place::Seed, None) => {}
                (Place::Seed, Some(seed)) => {
                    for url in seed.urls() {
                        let name =
                            if seed.urls().len() == 1 { place.to_string() } else { format!("seed at {url}") };
                        add(name, Way::Seed(seed.clone(), url.clone()));
                    }
                }
            }
        }
        Ok(stores)
    }

    pub async fn list(&self) -> Result<Vec<BackupId>> {
        let names =
            self.names().await.with_context(|| format!("cannot list the backups in {}", self.name))?;
        Ok(names.iter().filter_map(|name| BackupId::of_file(name)).collect())
    }

    async fn names(&self) -> Result<Vec<String>> {
        match &self.way {
            Way::Folder(path) => folder::names(path),
            Way::Seed(seed, url) => {
                let body =
                    self.text(self.send(seed.backup_request(url, Method::GET, None), 0).await?).await?;
                Ok(serde_json::from_str::<Backups>(&body).ok().context("it does not talk like a seed")?.names)
            }
            Way::S3(bucket) => {
                let (mut names, mut next) = (Vec::new(), None);
                for _ in 0..MOST_PAGES {
                    let response = self.send(bucket.page_request(next).await?, 0).await?;
                    let page = s3::read_page(&self.text(response).await?)?;
                    names.extend(page.0);
                    let Some(token) = page.1 else { return Ok(names) };
                    next = Some(token);
                }
                bail!(Problem::new(
                    "it holds too many other objects",
                    "give the backups a prefix of their own"
                ))
            }
        }
    }

    /// Returns once the backup has been read back whole.
    pub async fn keep(&self, id: &BackupId, file: &File, key: &RoleKey) -> Result<()> {
        self.put(id, file).await.with_context(|| format!("cannot store a backup in {}", self.name))?;
        self.read(id, key, None, &|_, _| {}).await.map(drop)
    }

    async fn put(&self, id: &BackupId, file: &File) -> Result<()> {
        if let Way::Folder(path) = &self.way {
            return folder::put(path, &id.file_name(), file).await;
        }
        let (mut file, length) = (file.try_clone()?, file.metadata()?.len());
        file.rewind()?;
        let request = self.request(Method::PUT, id).await?.header(CONTENT_LENGTH, length);
        self.send(request.body(tokio::fs::File::from_std(file)), length).await.map(drop)
    }

    /// Deletes what `keep` leaves out, and returns the rest. `good` must have been read back.
    pub async fn prune(&self, good: &BackupId, keep: Keep) -> Result<Vec<BackupId>> {
        let stored = self.list().await?;
        let expired = backups::expired(&stored, good, keep);
        for id in &expired {
            let deleted = match &self.way {
                Way::Folder(path) => std::fs::remove_file(path.join(id.file_name())).map_err(Into::into),
                _ => self.send(self.request(Method::DELETE, id).await?, 0).await.map(drop),
            };
            deleted.with_context(|| format!("cannot delete the backup {id} from {}", self.name))?;
        }
        Ok(stored.iter().filter(|id| !expired.contains(id)).cloned().collect())
    }

    /// Checks all of a backup, and writes it to `copy`.
    pub async fn read(
        &self,
        id: &BackupId,
        key: &RoleKey,
        copy: Option<&File>,
        progress: Progress<'_>,
    ) -> Result<(Manifest, About)> {
        let read = async {
            let (manifest, about) = check(self.open(id).await?, key, copy, progress).await?;
            ensure!(manifest.id() == *id, Unfit::RENAMED);
            Ok((manifest, about))
        };
        read.await.with_context(|| format!("the backup {id} in {}", self.name))
    }

    /// Reads only its beginning.
    pub async fn manifest(&self, id: &BackupId, key: &RoleKey) -> Result<Manifest> {
        let (mut download, mut checker) = (self.open(id).await?, Checker::new(key));
        while let Some(bytes) = download.next().await? {
            checker.feed(&bytes)?;
            if let Some(manifest) = checker.manifest() {
                ensure!(manifest.id() == *id, Unfit::RENAMED);
                return Ok(manifest.clone());
            }
        }
        Ok(checker.finish()?.0)
    }

    async fn open(&self, id: &BackupId) -> Result<Download> {
        Ok(match &self.way {
            Way::Folder(path) => Download::File(tokio::fs::File::open(path.join(id.file_name())).await?),
            _ => Download::Web(self.send(self.request(Method::GET, id).await?, 0).await?),
        })
    }

    async fn request(&self, method: Method, id: &BackupId) -> Result<RequestBuilder> {
        match &self.way {
            Way::Seed(seed, url) => Ok(seed.backup_request(url, method, Some(&id.file_name()))),
            Way::S3(bucket) => bucket.request(method, &id.file_name()).await,
            Way::Folder(_) => bail!("a directory takes no request"),
        }
    }

    /// Its URL is never shown: S3's has a signature.
    async fn send(&self, request: RequestBuilder, bytes: u64) -> Result<Response> {
        let (http, request) = request.build_split();
        let request = request.map_err(reqwest::Error::without_url)?;
        let origin = request.url().origin().ascii_serialization();
        let response = timeout(PATIENCE + time_for(bytes as usize), http.execute(request)).await;
        let response = response.map_err(|_| net::timed_out("the store", &origin))?;
        let response = response.map_err(|error| net::explain("the store", &origin, &error.without_url()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.text(response).await.unwrap_or_default();
        bail!(match (&self.way, serde_json::from_str::<Refusal>(&body)) {
            (Way::Seed(..), Ok(refusal)) if refusal.kind == RefusalKind::NotFound => Problem::new(
                "the seed does not have it, or is too old to keep backups",
                "upgrade nodeseed-server; replicas behind one address must share their `backupDir`",
            ),
            (Way::Seed(..), Ok(refusal)) => {
                let Problem { cause, fix } = SeedError::Refused(refusal).problem();
                Problem::new(
                    cause,
                    fix.unwrap_or(
                        "check the seed's `backupDir` and `backupQuotaMib`, or lower `backup.keep`".into(),
                    ),
                )
            }
            (Way::Seed(..), Err(_)) => Problem::new(
                format!("it answered {status}"),
                "let any proxy in front of the seed pass large bodies"
            ),
            _ => s3::refusal(status, &body),
        })
    }

    async fn text(&self, response: Response) -> Result<String> {
        let body =
            timeout(PATIENCE, body_up_to(response, LARGEST_LIST)).await.context("its answer stalls")?;
        Ok(text::lossy(&body.map_err(reqwest::Error::without_url)?).into())
    }
}

impl Download {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        match self {
            Self::File(file) => {
                let mut bytes = Vec::with_capacity(CHUNK);
                Ok((file.read_buf(&mut bytes).await? > 0).then(|| bytes.into()))
            }
            Self::Web(response) => {
                let chunk = timeout(PATIENCE, response.chunk()).await.context("its download stalls")?;
                Ok(chunk.map_err(reqwest::Error::without_url)?)
            }
        }
    }
}

async fn check(
    mut download: Download,
    key: &RoleKey,
    mut copy: Option<&File>,
    progress: Progress<'_>,
) -> Result<(Manifest, About)> {
    let mut checker = Checker::new(key);
    while let Some(bytes) = download.next().await? {
        checker.feed(&bytes)?;
        copy.as_mut().map_or(Ok(()), |copy| copy.write_all(&bytes))?;
        let (done, total) = checker.progress();
        progress(done, total);
    }
    checker.finish()
}

/// Checks all of a backup that is in no store, under whatever name.
pub async fn read_file(path: &Path, key: &RoleKey, progress: Progress<'_>) -> Result<(Manifest, About)> {
    let read = async { check(Download::File(tokio::fs::File::open(path).await?), key, None, progress).await };
    read.await.with_context(|| path.display().to_string())
}

/// Each of these backups with a store that has it, those with the newest data first.
pub fn ranked(listed: Vec<(&Store, Vec<BackupId>)>) -> Vec<(BackupId, &Store)> {
    let pairs = listed.into_iter().flat_map(|(store, ids)| ids.into_iter().map(move |id| (id, store)));
    let mut all = Vec::from_iter(pairs);
    all.sort_by_key(|(id, _)| std::cmp::Reverse((id.rank(), id.time)));
    all
}

/// The first of these that is good. `pass_over` hears of each that is not.
pub async fn first_good<'a>(
    candidates: impl IntoIterator<Item = (BackupId, &'a Store)>,
    key: &RoleKey,
    progress: Progress<'_>,
    pass_over: impl Fn(&anyhow::Error),
) -> Result<Option<(Manifest, About, &'a Store)>> {
    for (id, store) in candidates {
        match store.read(&id, key, None, progress).await {
            Ok((manifest, about)) => return Ok(Some((manifest, about, store))),
            Err(error) if error.is::<Unfit>() => pass_over(&error),
            // It may be the newest data there is.
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// Fails unless every store answers.
pub async fn list_all(stores: &[Store]) -> Result<Vec<(BackupId, &Store)>> {
    let mut listed = Vec::new();
    for store in stores {
        listed.push((store, store.list().await?));
    }
    Ok(ranked(listed))
}
