use super::print;
use crate::host::write_under;
use crate::node::document::inline_records;
use crate::operator::directory::read_spec;
use crate::operator::gitignore;
use crate::operator::plan::{Part, plan};
use crate::userdata;
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::spec::Role;
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A node document, or user-data that holds one
    file: PathBuf,
    /// The cluster directory, for a document that names a seed
    #[arg(long, value_name = "DIR")]
    cluster: Option<PathBuf>,
    /// Change a value of cluster.yaml for this run
    #[arg(long = "set", value_name = "KEY=VALUE", requires = "cluster")]
    sets: Vec<String>,
    /// Which way a server's election goes [default: founder]
    #[arg(long = "as", value_enum)]
    part: Option<Part>,
    /// Write the node's files under this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print instead what a server would do to the cluster for its add-ons, as YAML
    #[arg(long, conflicts_with_all = ["out", "json", "part"])]
    addons: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let bad = |cause: &str| BadInput(format!("{}: {cause}", args.file.display()));
    ensure!(args.file.exists(), bad("there is no such file"));
    let document = userdata::load(&args.file)?.ok_or_else(|| bad("it holds no node document"))?;
    let spec = match (inline_records(&document)?, &args.cluster) {
        (Some(opened), None) => opened.spec,
        (None, Some(dir)) => read_spec(dir, &args.sets)?,
        (None, None) => {
            return Err(
                bad("this node gets its spec from a seed: name the directory with --cluster DIR").into()
            );
        }
        (Some(_), Some(_)) => return Err(bad("this document has no seed: leave out --cluster").into()),
    };
    if args.addons {
        let keeps = document.role == Role::Server && document.join.is_none();
        ensure!(keeps, bad("only a cluster's own servers install add-ons: name a server's user-data"));
        return print(crate::operator::plan::addons(&document, &spec, Facts::example())?);
    }
    let usual =
        if document.role == Role::Server && document.join.is_none() { Part::Founder } else { Part::Joiner };
    let part = args.part.unwrap_or(usual);
    ensure!(
        part == usual || (document.role == Role::Server && document.seed.is_some()),
        bad("only a server with a seed has a choice: leave out --as")
    );
    let phases = plan(&document, &spec, part, Facts::example()).map_err(|error| {
        let Problem { cause, fix } = Problem::of(&error);
        bad(&fix.map_or(cause.clone(), |fix| format!("{cause}: {fix}")))
    })?;
    if let Some(out) = &args.out {
        ensure!(
            out.canonicalize().map_or(true, |out| out.parent().is_some()),
            BadInput("--out / would put placeholders in place of this machine's files".into())
        );
        ignore_private_files(out, phases.iter().flat_map(|phase| &phase.steps))?;
        phases.iter().try_for_each(|phase| write_under(out, &phase.steps))?;
    }
    let lines = |steps: &[Step]| steps.iter().map(ToString::to_string).collect::<Vec<_>>();
    if args.json {
        let phases: Vec<_> =
            phases.iter().map(|phase| json!({"name": phase.name, "steps": lines(&phase.steps)})).collect();
        return print(format!("{:#}\n", json!({"phases": phases})));
    }
    print("On an example machine with systemd and nothing installed:\n")?;
    phases
        .iter()
        .try_for_each(|phase| print(format!("{}\n  {}\n", phase.name, lines(&phase.steps).join("\n  "))))
}

/// Keys are placeholders there, but a value that the document spells out, such as a proxy's login, is not.
fn ignore_private_files<'a>(out: &Path, steps: impl Iterator<Item = &'a Step>) -> Result<()> {
    let private = steps.filter(|step| matches!(step, Step::File { body: Content::Private(_), .. }));
    std::fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    gitignore::add(
        out,
        private.filter_map(Step::path).map(|path| gitignore::exactly(&path.to_string_lossy())),
    )
}
