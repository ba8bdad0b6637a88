use crate::import::{self, PLACEHOLDER_SEED, Request};
use crate::operator::scaffold;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A YAML or INI inventory, or a directory of them; group_vars and host_vars beside it are read too
    inventory: PathBuf,
    /// The directory to make
    dir: PathBuf,
    /// Where nodes reach the seed, such as https://10.0.0.5:9443 [default: a placeholder]
    #[arg(long, value_name = "URL")]
    seed: Option<String>,
    /// The cluster's name [default: made from cluster_context, or else from the directory's]
    #[arg(long)]
    name: Option<String>,
    /// Set a variable over the inventory's, or read several from @FILE. May be repeated
    #[arg(short = 'e', long = "extra-vars", value_name = "KEY=VALUE")]
    extra_vars: Vec<String>,
    #[command(flatten)]
    key: super::init::KeySource,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let imported = import::read(&Request {
        inventory: &args.inventory,
        extra_vars: &args.extra_vars,
        seed: args.seed.as_deref().unwrap_or(PLACEHOLDER_SEED),
        name: args.name.as_deref(),
        fallback_name: &scaffold::name_after(&args.dir)?,
    })?;
    scaffold::make(&args.dir, &imported.text, imported.spec, &imported.secrets, args.key.key_from_env)?;
    if args.json {
        let mut report = json!(imported.report);
        report["seedIsPlaceholder"] = args.seed.is_none().into();
        return super::print(format!("{report:#}\n"));
    }
    let edit = |dir: &str| match args.seed {
        Some(_) => format!("Check {dir}/cluster.yaml."),
        None => {
            format!("Change the placeholder seed.url in {dir}/cluster.yaml, and run `nodeseed render {dir}`.")
        }
    };
    let boot = |dir: &str| match imported.report.needs_adoption {
        false => vec![format!("Boot each machine with its user-data from {dir}, as listed above.")],
        true => vec![
            format!(
                "Run `nodeseed open {dir}`. This spec continues the cluster that runs; see the notes above."
            ),
            "Copy its user-data, as listed above, to each of that cluster's servers, and run \
             `sudo nodeseed node adopt --config FILE` there."
                .into(),
            format!("Only then boot new machines with the user-data in {dir}."),
        ],
    };
    let steps = super::init::next_steps(&args.dir, edit, boot)?;
    super::print(format!("{}\n{steps}", imported.report))
}
