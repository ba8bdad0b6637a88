use crate::documents::{self, directory::SPEC_FILE};
use crate::operator::{directory, vetting};
use crate::userdata::{self, Found};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::schema::Kind;
use nodeseed_core::spec::tree::Item;
use nodeseed_core::spec::{self, Mistake, Mistakes, NODE_DOCUMENT_PATH, Spec};
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// cluster.yaml, a node document, user-data in any form, or a cluster directory
    file: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Change a value before it is checked, such as pools.agent.count=3
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut warnings = Vec::new();
    let verdict = if args.file.is_dir() {
        check_directory(&args.file, &args.sets, &mut warnings)
    } else {
        check_file(&args.file, &args.sets, &mut warnings)
    };
    let file = args.file.display();
    if args.json {
        let mistakes = verdict.as_ref().err().map_or(&[][..], |mistakes| &mistakes.0);
        let kind = verdict.as_ref().ok().map(|kind| kind.name());
        let report =
            json!({"valid": verdict.is_ok(), "kind": kind, "mistakes": mistakes, "warnings": warnings});
        super::print(format!("{report:#}\n"))?;
        return verdict.map(drop).map_err(|_| BadInput(format!("{file} is not valid")).into());
    }
    warnings.iter().try_for_each(|warning| super::print(format!("warning: {warning}\n")))?;
    super::print(format!("{file}: a valid {} document\n", verdict?.name()))
}

/// A checkout without its root key is valid; a damaged key is not.
fn check_directory(dir: &Path, sets: &[String], warnings: &mut Vec<Mistake>) -> Result<Kind, Mistakes> {
    let vetted = directory::read_spec(dir, sets).and_then(|spec| vet(&dir.join(SPEC_FILE), spec, warnings));
    let mut mistakes = vetted.err().map_or_else(Vec::new, |mistakes| mistakes.0);
    mistakes.extend(directory::find_root_key(dir).err());
    if mistakes.is_empty() { Ok(Kind::Cluster) } else { Err(Mistakes(mistakes)) }
}

fn check_file(path: &Path, sets: &[String], warnings: &mut Vec<Mistake>) -> Result<Kind, Mistakes> {
    let file = path.display().to_string();
    // It may be larger than any user-data.
    if file.ends_with(SPEC_FILE)
        && let Some(tree) =
            Some(documents::parse_spec_file(path)?).filter(|tree| spec::is_kind(tree, Kind::Cluster))
    {
        return check_cluster(path, tree, sets, warnings);
    }
    let mut unwrapped = userdata::open(path)?;
    *warnings = std::mem::take(&mut unwrapped.warnings);
    let Some(found) = Found::of(unwrapped) else {
        let fix = format!(
            "start it with `apiVersion: nodeseed/v1` and a `kind`, or give user-data that writes {NODE_DOCUMENT_PATH}"
        );
        return Err(Mistake::new(&file, None, "holds no nodeseed document", fix).into());
    };
    let kind = found.tree.get("kind");
    if kind.and_then(|kind| kind.text()) == Some("Seed") {
        let fix = "nodeseed-server checks it when it starts; validate cluster.yaml instead";
        return Err(Mistake::new(&file, None, "this is the seed's configuration", fix).into());
    }
    let looks_like_a_node = found.tree.get("role").is_some() && !spec::is_kind(&found.tree, Kind::Cluster);
    if found.carried || looks_like_a_node || spec::is_kind(&found.tree, Kind::Node) {
        found.read_node(sets, false)?.cluster.map_or(Ok(()), |spec| vet(path, spec, warnings))?;
        Ok(Kind::Node)
    } else {
        check_cluster(path, found.tree, sets, warnings)
    }
}

fn check_cluster(
    path: &Path,
    tree: Item,
    sets: &[String],
    warnings: &mut Vec<Mistake>,
) -> Result<Kind, Mistakes> {
    let mut spec = spec::read_cluster(&path.display().to_string(), tree, sets)?;
    spec.anchor_references(&path.with_file_name(""));
    vet(path, spec, warnings).map(|()| Kind::Cluster)
}

fn vet(path: &Path, spec: Spec, warnings: &mut Vec<Mistake>) -> Result<(), Mistakes> {
    warnings.extend(vetting::check(&path.display().to_string(), &spec)?);
    Ok(())
}
