use crate::operator::directory;
use crate::userdata::{self, Found};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::schema::Kind;
use nodeseed_core::spec::{self, Mistake, Mistakes, NODE_DOCUMENT_PATH};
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
        check_directory(&args.file, &args.sets)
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
fn check_directory(dir: &Path, sets: &[String]) -> Result<Kind, Mistakes> {
    let mut mistakes = directory::read_spec(dir, sets).err().map_or_else(Vec::new, |mistakes| mistakes.0);
    mistakes.extend(directory::find_root_key(dir).err());
    if mistakes.is_empty() { Ok(Kind::Cluster) } else { Err(Mistakes(mistakes)) }
}

fn check_file(path: &Path, sets: &[String], warnings: &mut Vec<Mistake>) -> Result<Kind, Mistakes> {
    let file = path.display().to_string();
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
        found.read_node(sets).map(|_| Kind::Node)
    } else {
        spec::read_cluster(found.file(), found.tree.clone(), sets).map(|_| Kind::Cluster)
    }
}
