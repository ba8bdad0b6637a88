//! A backup's file: a tar archive of a signed manifest, and of a compressed archive in the age format.

use age::x25519::Identity;
use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use nodeseed_core::model::backup::{About, DatastoreKind, FORMAT, Keys, Manifest};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::conceal;
use nodeseed_protocol::{RoleKey, Signed, text};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use tar::Header;

const MANIFEST: &str = "manifest.json";
const DATA: &str = "data.tar.gz.age";
pub const ABOUT: &str = "about.json";
pub const KEYS: &str = "keys/";
const SUBJECT: &str = "backup";

const BLOCK: usize = 512;
/// The manifest is padded, so that it can be written last and read first.
const MANIFEST_BYTES: usize = 4096;
const HEAD_BYTES: usize = BLOCK + MANIFEST_BYTES + BLOCK;
/// `about.json` comes first, and even with the largest spec ends within these.
const ABOUT_BYTES: usize = 6 << 20;

/// The lowest level that leaves encrypted Secrets as they are. Level 1 makes them larger, and slow to unpack.
const COMPRESSION: Compression = Compression::new(2);

pub struct Contents {
    pub about: About,
    pub keys: Keys,
    pub datastore: Option<File>,
}

pub fn datastore_name(kind: DatastoreKind) -> &'static str {
    if kind == DatastoreKind::Sqlite { "state.db" } else { "snapshot.db" }
}

/// As `age --identity` reads it.
pub fn age_key(key: &RoleKey) -> String {
    let prefix = bech32::Hrp::parse_unchecked("age-secret-key-");
    let text = bech32::encode_upper::<bech32::Bech32>(prefix, &*key.backup_secret()).expect("32 bytes fit");
    conceal(&text);
    text
}

fn identity(key: &RoleKey) -> Identity {
    age_key(key).parse().expect("any 32 bytes are an X25519 key")
}

fn header(name: &str, bytes: u64) -> io::Result<Header> {
    let mut header = Header::new_gnu();
    header.set_path(name)?;
    header.set_size(bytes);
    header.set_mode(0o600);
    header.set_cksum();
    Ok(header)
}

fn whole_length(manifest: &Manifest) -> u64 {
    (HEAD_BYTES + 2 * BLOCK) as u64 + manifest.bytes.next_multiple_of(BLOCK as u64)
}

struct Hashing<W>(W, Sha256);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Copies a database, and adds its SHA-256 as etcd's own snapshots have it.
pub(super) fn copy_with_digest(mut from: &File, to: &File) -> io::Result<()> {
    let mut out = Hashing(BufWriter::new(to), Sha256::new());
    io::copy(&mut from, &mut out)?;
    out.0.write_all(&out.1.finalize())?;
    out.0.flush()
}

/// Writes the backup into the empty file `out`, and returns the manifest with its digest and length.
pub fn pack(key: &RoleKey, mut manifest: Manifest, contents: Contents, mut out: &File) -> Result<Manifest> {
    out.seek(SeekFrom::Start(HEAD_BYTES as u64))?;
    let recipient = identity(key).to_public();
    let encryptor = age::Encryptor::with_recipients([&recipient as &dyn age::Recipient].into_iter())?;
    let encrypted = encryptor.wrap_output(Hashing(out, Sha256::new()))?;
    let mut archive = tar::Builder::new(GzEncoder::new(encrypted, COMPRESSION));
    let keys = contents.keys.into_iter().map(|(name, text)| (format!("{KEYS}{name}"), text));
    for (name, text) in [(ABOUT.to_owned(), json!(contents.about).to_string())].into_iter().chain(keys) {
        archive.append(&header(&name, text.len() as u64)?, text.as_bytes())?;
    }
    if let Some(mut data) = contents.datastore {
        data.rewind()?;
        let header = header(datastore_name(manifest.datastore), data.metadata()?.len())?;
        archive.append(&header, BufReader::with_capacity(1 << 16, data))?;
    }
    manifest.sha256 = hex::encode(archive.into_inner()?.finish()?.finish()?.1.finalize());
    manifest.bytes = out.stream_position()? - HEAD_BYTES as u64;

    let signed = json!(Signed::new(SUBJECT, json!(manifest).to_string(), None, key));
    let padded = format!("{:MANIFEST_BYTES$}", signed.to_string());
    ensure!(padded.len() == MANIFEST_BYTES, "the manifest is too long");
    let headers = [header(MANIFEST, MANIFEST_BYTES as u64)?, header(DATA, manifest.bytes)?];
    out.write_all_at(&[headers[0].as_bytes(), padded.as_bytes(), headers[1].as_bytes()].concat(), 0)?;
    out.set_len(whole_length(&manifest))?;
    Ok(manifest)
}

/// The file is not a good backup of this cluster. Any other error says nothing of it.
#[derive(Debug, thiserror::Error)]
#[error("it {0}")]
pub struct Unfit(&'static str);

impl Unfit {
    pub(super) const RENAMED: Self = Self("is another backup under this name");
}

const ALTERED: Unfit = Unfit("is damaged, or has been altered");

fn is_header(block: &[u8], name: &str, bytes: u64) -> bool {
    let (found, mut summed) = (Header::from_byte_slice(block), Header::from_byte_slice(block).clone());
    summed.set_cksum();
    summed.as_bytes() == found.as_bytes()
        && *found.path_bytes() == *name.as_bytes()
        && found.size().ok() == Some(bytes)
}

fn read_head(head: &[u8], key: &RoleKey) -> Result<Manifest> {
    let (first, rest) = head.split_at(BLOCK);
    let (padded, second) = rest.split_at(MANIFEST_BYTES);
    ensure!(
        is_header(first, MANIFEST, MANIFEST_BYTES as u64),
        Unfit("is damaged, or is no backup of nodeseed's")
    );
    let stored: Value = serde_json::from_slice(padded).or(Err(ALTERED))?;
    let signed = Signed::deserialize(&stored).ok().filter(|signed| json!(signed) == stored).ok_or(ALTERED)?;
    ensure!(
        signed.is_by_server(SUBJECT, key.verifier()),
        Unfit("was not signed with this cluster's key: it is of another cluster, or has been altered")
    );
    let said: Value = serde_json::from_str(&signed.text)?;
    if said["format"] != FORMAT {
        let cause = format!("it has format {}, and this nodeseed reads format {FORMAT}", said["format"]);
        bail!(Problem::new(cause, "use the newer nodeseed that wrote it"));
    }
    let manifest: Manifest = serde_json::from_value(said)?;
    ensure!(is_header(second, DATA, manifest.bytes), ALTERED);
    Ok(manifest)
}

/// Checks a backup as its bytes pass, and keeps only its beginning.
pub struct Checker<'a> {
    key: &'a RoleKey,
    beginning: Vec<u8>,
    manifest: Option<Manifest>,
    position: u64,
    digest: Sha256,
}

impl<'a> Checker<'a> {
    pub fn new(key: &'a RoleKey) -> Self {
        Self { key, beginning: Vec::new(), manifest: None, position: 0, digest: Sha256::new() }
    }

    /// Once its signature has been checked.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    /// How many bytes have passed, and how many there are.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.position, self.manifest().map(whole_length))
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.position;
        self.position += bytes.len() as u64;
        self.beginning.extend_from_slice(&bytes[..bytes.len().min(ABOUT_BYTES - self.beginning.len())]);
        if self.manifest.is_none() && self.beginning.len() >= HEAD_BYTES {
            self.manifest = Some(read_head(&self.beginning[..HEAD_BYTES], self.key)?);
        }
        let Some(manifest) = &self.manifest else { return Ok(()) };
        let index = |offset: u64| (offset.clamp(start, self.position) - start) as usize;
        let (from, to) = (index(HEAD_BYTES as u64), index(HEAD_BYTES as u64 + manifest.bytes));
        self.digest.update(&bytes[from..to]);
        ensure!(
            self.position <= whole_length(manifest) && bytes[to..].iter().all(|byte| *byte == 0),
            ALTERED
        );
        Ok(())
    }

    pub fn finish(self) -> Result<(Manifest, About)> {
        let manifest =
            self.manifest.filter(|it| whole_length(it) == self.position).ok_or(Unfit("is cut short"))?;
        ensure!(hex::encode(self.digest.finalize()) == manifest.sha256, ALTERED);
        let mut archive = decrypted(&self.beginning[HEAD_BYTES..], &manifest, self.key)?;
        let about = archive.entries()?.next().context("it is empty")??;
        // serde's own message may quote a secret.
        let about = serde_json::from_reader(BufReader::new(about)).ok().context("its spec is unreadable")?;
        Ok((manifest, about))
    }
}

fn decrypted<R: Read>(
    data: R,
    manifest: &Manifest,
    key: &RoleKey,
) -> Result<tar::Archive<impl Read + use<R>>> {
    let decryptor = age::Decryptor::new_buffered(BufReader::new(data.take(manifest.bytes)))?;
    Ok(tar::Archive::new(GzDecoder::new(
        decryptor.decrypt([&identity(key) as &dyn age::Identity].into_iter())?,
    )))
}

/// Of a file that has been checked. Its datastore is written into `folder`.
pub fn unpack(mut file: &File, manifest: &Manifest, key: &RoleKey, folder: &Path) -> Result<Keys> {
    file.seek(SeekFrom::Start(HEAD_BYTES as u64))?;
    let mut keys = Keys::new();
    for entry in decrypted(file, manifest, key)?.entries()? {
        let mut entry = entry?;
        let name = text::lossy(&entry.path_bytes()).into_owned();
        if name == datastore_name(manifest.datastore) {
            let staged = crate::host::stage(folder, ".nodeseed-", 0o600, None, entry)?;
            crate::host::commit(staged, &folder.join(name))?;
        } else if let Some(name) = name.strip_prefix(KEYS) {
            ensure!(name.split('/').all(|part| !matches!(part, "" | "..")), ALTERED);
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            keys.insert(name.into(), text::lossy(&bytes).into());
        }
    }
    Ok(keys)
}
