use super::fetching::{self, Fetching};
use super::{DirArgs, print};
use crate::addons::{self, Checksum};
use crate::distro::{self, Installed, LocalNode, supplies};
use crate::host::Host;
use crate::operator::directory::read_spec;
use crate::registry::{self, ImageName};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::facts::{Arch, Facts};
use nodeseed_core::model::step::{Artifact, Placement};
use nodeseed_core::problem::BadInput;
use nodeseed_core::secret::without_credentials;
use nodeseed_core::spec::{Artifacts, Spec};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Download it all into this directory, which then serves as `artifacts.directory` or as a mirror
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The nodes' architectures: amd64, arm64 or arm
    #[arg(long, value_delimiter = ',', default_value = "amd64", value_parser = parse_arch)]
    arch: Vec<Arch>,
    #[command(flatten)]
    fetching: Fetching,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_arch(text: &str) -> Result<Arch, &'static str> {
    Arch::named(&text.trim().to_lowercase()).ok_or("write amd64, arm64 or arm")
}

/// A file of the site: where it comes from, and where it and its checksum go.
struct File {
    from: Artifact,
    to: Artifact,
    /// Its checksum, if there is no file for that.
    pinned: Option<String>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let spec = read_spec(&args.dir.dir, &args.dir.sets)?;
    // The spec's own mirror or directory is what is to be filled.
    let from = Artifacts { mirror: args.fetching.mirror.clone(), directory: None };
    let setup = supplies::setup(&spec, &from)?;
    let here = fetching::host_at("/".as_ref());
    let version = distro::of(&spec).choose_version(&here, &setup, &Installed::default()).await?;
    let site = args.out.as_deref().map(open_site).transpose()?;

    let (mut urls, mut images, mut notes) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for &arch in &args.arch {
        let node = supplies::node(setup.clone(), version, Facts { arch, ..Facts::example() })?;
        for file in files(&spec, &node)? {
            if let Some(site) = &site {
                stock(site, &file).await.with_context(|| format!("cannot fetch {}", &file.to.source[1..]))?;
            }
            urls.extend(file.pinned.is_none().then_some((file.to.checksums, file.from.checksums)));
            urls.insert(file.to.source, file.from.source);
        }
        let own = match &site {
            Some(site) => supplies::stocked_images(site, &node).await?,
            None => supplies::foreseen_images(&node),
        };
        let addons = addons::supplies(&spec, arch);
        let named = own.to_pull.iter().chain(&addons.images).map(|name| name.parse());
        let to_pull = named.chain(args.fetching.images.iter().cloned().map(Ok));
        let to_pull: BTreeSet<ImageName> = to_pull.collect::<Result<_>>()?;
        if let Some(site) = site.as_ref().filter(|_| !args.fetching.no_pull && !to_pull.is_empty()) {
            let registries = fetching::registries(&spec).await?;
            for image in &to_pull {
                registry::pull(
                    site,
                    image,
                    arch,
                    &registries,
                    &supplies::images_directory("/".as_ref(), arch),
                )
                .await?;
            }
        }
        images.extend(to_pull.iter().map(ToString::to_string).chain(own.included));
        notes.extend(own.note.into_iter().chain(fetching::unlisted_note(&addons.unlisted)));
    }

    let files = urls.iter().map(|(path, url)| (&path[1..], without_credentials(url)));
    if args.json {
        let files: Vec<_> = files.map(|(path, url)| json!({"path": path, "url": url})).collect();
        let report =
            json!({"version": version.to_string(), "files": files, "images": images, "notes": notes});
        return print(format!("{report:#}\n"));
    }
    let width = urls.keys().map(String::len).max().unwrap_or(0);
    let mut lines = vec!["Files".to_owned()];
    lines.extend(files.map(|(path, url)| format!("  {path:width$} {url}")));
    lines.extend((!images.is_empty()).then(|| "Container images".into()));
    lines.extend(images.iter().map(|image| format!("  {image}")));
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    print(lines.join("\n") + "\n")
}

fn open_site(out: &Path) -> Result<Host> {
    let made = std::fs::create_dir_all(out).and_then(|()| out.canonicalize());
    let out = made.map_err(|error| BadInput(format!("--out: cannot make {}: {error}", out.display())))?;
    ensure!(out.parent().is_some(), BadInput("--out needs a directory of its own, and not /".into()));
    Ok(fetching::host_at(&out))
}

fn files(spec: &Spec, node: &LocalNode) -> Result<Vec<File>> {
    let own = supplies::files(node)?.into_iter().map(|(from, to)| File { from, to, pinned: None });
    let of_addon = |supply: addons::Supply| {
        let (pinned, suffix) = match &supply.checksum {
            Checksum::Pinned(digest) => (Some(digest.clone()), ""),
            Checksum::Beside(suffix) => (None, suffix.as_str()),
        };
        let artifact = |source: String| Artifact {
            checksums: format!("{source}{suffix}"),
            placement: Placement::File { path: PathBuf::new(), mode: 0o644 },
            source,
        };
        let (artifacts, path) = (&node.spec.artifacts, format!("/{}", supply.path()));
        let url = match artifacts.mirror {
            Some(_) => {
                supplies::artifact_source(artifacts, &supply.project, &supply.version, &supply.file, "")
            }
            None => supply.url.clone(),
        };
        File { from: artifact(url), to: artifact(path), pinned }
    };
    Ok(own.chain(addons::supplies(spec, node.facts.arch).files.into_iter().map(of_addon)).collect())
}

async fn stock(site: &Host, File { from, to, pinned }: &File) -> Result<()> {
    let checksum = match pinned {
        Some(checksum) => checksum.clone(),
        None => {
            site.stock_list(&from.checksums, to.checksums.as_ref()).await?;
            site.published_checksum(to).await?
        }
    };
    let mode = if let Placement::File { mode, .. } = to.placement { mode } else { 0o644 };
    site.stock(&from.source, &checksum, to.source.as_ref(), mode).await
}
