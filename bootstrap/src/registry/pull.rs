//! Saves a container image as an OCI archive, with no runtime and for any architecture.

use super::ImageName;
use super::image_name::digits_of;
use super::repository::Repository;
use crate::host::{Host, LastLink, commit, stage};
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::facts::Arch;
use nodeseed_core::secret::without_credentials;
use nodeseed_core::spec::Registries;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// Leaves the archive in `directory`, unless it is there already. Each part is checked against its digest.
pub async fn pull(
    host: &Host,
    image: &ImageName,
    arch: Arch,
    registries: &Registries,
    directory: &Path,
) -> Result<()> {
    let archive = directory.join(image.file_name());
    if host.exists(&archive) {
        return Ok(());
    }
    host.report(format!("pull {image}"));
    let (mut repositories, mut failures) = (Repository::all(host, image, registries), String::new());
    let mut own = repositories.pop().context("there is no registry")?;
    for mirror in &mut repositories {
        let Err(error) = pull_from(host, mirror, image, arch, &archive).await else { return Ok(()) };
        failures += &format!(" from {} ({error:#}) or", without_credentials(&mirror.url));
    }
    let pulled = pull_from(host, &mut own, image, arch, &archive).await;
    pulled.with_context(|| format!("cannot pull {image}{failures} from its registry"))
}

async fn pull_from(
    host: &Host,
    repository: &mut Repository<'_>,
    image: &ImageName,
    arch: Arch,
    archive: &Path,
) -> Result<()> {
    let (bytes, manifest) = platform_manifest(repository, image, arch).await?;
    let layers = manifest["layers"].as_array().context("its manifest lists no layers")?;
    // What a broken pull left here is taken up again.
    let parts = archive.with_added_extension("partial");
    host.put_directory(&parts, 0o700, None)?;
    let real = host.resolve(&parts, LastLink::Follow)?;
    let mut blobs = BTreeSet::new();
    for blob in [&manifest["config"]].into_iter().chain(layers) {
        let digits = digits_of(blob["digest"].as_str().unwrap_or_default())?;
        let url = repository.url_of(&format!("blobs/sha256:{digits}"));
        if blobs.insert(digits) {
            host.download_verified(&repository.authorized().await?, &url, digits, &real.join(digits)).await?;
        }
        if *blob == manifest["config"] {
            let config: Value = serde_json::from_reader(io::BufReader::new(File::open(real.join(digits))?))?;
            let built_for = &config["architecture"];
            ensure!(built_for == arch.name(), "it is for {built_for}, and not for {}", arch.name());
        }
    }

    let staged = stage(&real, "archive", 0o644, None, io::empty())?;
    let mut tar = tar::Builder::new(File::options().write(true).open(&staged)?);
    let kind = manifest["mediaType"].as_str().unwrap_or("application/vnd.oci.image.manifest.v1+json");
    let entry = |name: String| {
        json!({
            "mediaType": kind, "digest": format!("sha256:{}", sha256_hex(&bytes)), "size": bytes.len(),
            "annotations": {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name},
        })
    };
    let index = json!({"schemaVersion": 2, "manifests": Vec::from_iter(image.stored_names().map(entry))});
    for (path, text) in [
        ("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.as_slice()),
        ("index.json".into(), index.to_string().as_bytes()),
        (format!("blobs/sha256/{}", sha256_hex(&bytes)), &bytes),
    ] {
        append(&mut tar, &path, text.len() as u64, text)?;
    }
    for digits in blobs {
        let file = File::open(real.join(digits))?;
        append(&mut tar, &format!("blobs/sha256/{digits}"), file.metadata()?.len(), file)?;
    }
    tar.into_inner()?.sync_all()?;
    commit(staged, &host.resolve(archive, LastLink::Keep)?)?;
    Ok(fs::remove_dir_all(real)?)
}

/// The manifest for `arch`, as sent and as read.
async fn platform_manifest(
    repository: &mut Repository<'_>,
    image: &ImageName,
    arch: Arch,
) -> Result<(Vec<u8>, Value)> {
    let mut digest = image.digest.clone();
    // An index, and then the manifest that it names.
    for _ in 0..2 {
        let reference = digest.as_ref().map(|digits| format!("sha256:{digits}")).or(image.tag.clone());
        let bytes = repository.manifest(&reference.unwrap_or_default()).await?;
        ensure!(digest.is_none_or(|digits| digits == sha256_hex(&bytes)), "its manifest has another digest");
        let manifest: Value = serde_json::from_slice(&bytes).context("its manifest is not JSON")?;
        let Some(choices) = manifest["manifests"].as_array() else { return Ok((bytes, manifest)) };
        let fits = |choice: &&Value| {
            let platform = &choice["platform"];
            let variant = platform["variant"].as_str().unwrap_or_default();
            platform["os"] == "linux"
                && platform["architecture"] == arch.name()
                && ["", "v1", "v7", "v8"].contains(&variant)
        };
        let chosen =
            choices.iter().find(fits).with_context(|| format!("it is not built for {}", arch.name()))?;
        digest = Some(digits_of(chosen["digest"].as_str().unwrap_or_default())?.into());
    }
    bail!("its index names another index")
}

fn append(tar: &mut tar::Builder<File>, path: &str, size: u64, body: impl Read) -> io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_mtime(0);
    tar.append_data(&mut header, path, body)
}
