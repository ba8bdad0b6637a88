use super::fetching::{self, Fetching};
use super::print;
use crate::log::say;
use crate::node::document::inline_records;
use crate::node::image::bake::{Pulls, bake};
use crate::operator::directory::read_spec;
use anyhow::{Result, ensure};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::{self, Artifacts, DistributionName, Mistakes, Spec, tree};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("spec").required(true).args(["cluster", "config", "distribution"])))]
pub(crate) struct Args {
    /// Bake for this cluster directory, add-ons included. Only its cluster.yaml is read
    #[arg(long, value_name = "DIR")]
    cluster: Option<PathBuf>,
    /// Or for this node document, which has no seed
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Or for this distribution
    #[arg(long, value_enum, ignore_case = true, requires = "version")]
    distribution: Option<DistributionName>,
    /// Its release, such as v1.34.3 or v1.34.3+k3s1, or a channel of k3s
    #[arg(long, requires = "distribution", conflicts_with_all = ["cluster", "config"])]
    version: Option<String>,
    /// Change a value of the spec for this run
    #[arg(long = "set", value_name = "KEY=VALUE", conflicts_with = "config")]
    sets: Vec<String>,
    /// The image's file system, if that is not this machine's own
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Take everything from what `nodeseed artifacts --out` made, at this path in the image
    #[arg(long, value_name = "PATH", conflicts_with = "mirror")]
    directory: Option<PathBuf>,
    #[command(flatten)]
    fetching: Fetching,
}

impl Args {
    fn spec(&self) -> Result<Spec> {
        if let Some(dir) = &self.cluster {
            return Ok(read_spec(dir, &self.sets)?);
        }
        if let Some(file) = &self.config {
            let bad = |cause: &str| BadInput(format!("{}: {cause}", file.display()));
            let document = crate::userdata::load(file)?.ok_or_else(|| bad("no node document there"))?;
            let from_seed = || bad("this node gets its spec from a seed: use --cluster DIR");
            return Ok(inline_records(&document)?.ok_or_else(from_seed)?.spec);
        }
        let spec = json!({
            "apiVersion": spec::schema::API_VERSION, "kind": "Cluster", "name": "image",
            "seed": {"url": "https://seed.invalid"}, "distribution": self.distribution, "version": self.version,
        });
        let name = "the command line";
        let tree = tree::parse(name, spec.to_string().as_bytes()).map_err(Mistakes::from)?;
        Ok(spec::read_cluster(name, tree, &self.sets)?)
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let spec = args.spec()?;
    ensure!(args.root.is_dir(), BadInput(format!("--root: {} is not a directory", args.root.display())));
    let host = fetching::host_at(&args.root);
    if let Some(directory) = &args.directory {
        ensure!(
            directory.is_absolute() && host.exists(directory),
            BadInput(format!(
                "--directory: the image has nothing at the absolute path {}",
                directory.display()
            ))
        );
    }
    let mirror = args.fetching.mirror.or(spec.artifacts.mirror.clone());
    let from = Artifacts { mirror, directory: args.directory };
    let mut pulls = None;
    if !args.fetching.no_pull {
        pulls = Some(Pulls { images: args.fetching.images, registries: fetching::registries(&spec).await? });
    }
    let (version, unlisted) = bake(&host, &spec, &from, pulls.as_ref()).await?;
    if let Some(note) = fetching::unlisted_note(&unlisted) {
        say(&format!("warning: {note}"));
    }
    print(format!("baked {} {version}\n", crate::distro::of(&spec).name()))
}
