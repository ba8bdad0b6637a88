use clap::CommandFactory;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that is to read it
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "nodeseed", &mut script);
    super::print(script)
}
