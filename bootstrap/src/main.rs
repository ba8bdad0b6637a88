use clap::FromArgMatches;
use nodeseed::cli::{self, Cli};
use nodeseed_core::problem::Problem;
use std::io::Write;
use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&Cli::with_examples().get_matches()).unwrap_or_else(|error| error.exit());
    let Err(error) = cli.run().await else { return ExitCode::SUCCESS };
    let Problem { cause, fix } = Problem::of(&error);
    let fix = fix.map(|fix| format!("fix: {fix}\n")).unwrap_or_default();
    let _ = write!(std::io::stderr(), "error: {cause}\n{fix}");
    cli::exit_status(&error).into()
}
