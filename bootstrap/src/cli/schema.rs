use nodeseed_core::spec::schema::Kind;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(default_value = "cluster", ignore_case = true)]
    kind: Kind,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    super::print(format!("{:#}\n", args.kind.schema()))
}
