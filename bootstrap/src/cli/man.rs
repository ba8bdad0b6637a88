use super::{Cli, examples, print};
use crate::host::write_atomically;
use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use nodeseed_core::problem::BadInput;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write them; made if it is missing
    dir: PathBuf,
}

pub(crate) async fn run(Args { dir }: Args) -> Result<()> {
    std::fs::create_dir_all(&dir)
        .map_err(|error| BadInput(format!("cannot make the directory {}: {error}", dir.display())))?;
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    write_pages(&dir, &program, "")
}

fn write_pages(dir: &Path, command: &Command, words: &str) -> Result<()> {
    let man = Man::new(command.clone()).source(concat!("nodeseed ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    closing_sections(words).to_writer(&mut page)?;
    let path = dir.join(man.get_filename());
    write_atomically(&path, 0o644, &page)?;
    print(format!("wrote {}\n", path.display()))?;
    command
        .get_subcommands()
        .try_for_each(|below| write_pages(dir, below, &format!("{words} {}", below.get_name())))
}

fn closing_sections(words: &str) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]);
    for (purpose, line) in examples::of(words) {
        roff.control("TP", []).text([roman(format!("{purpose}:"))]);
        roff.control("nf", []).text([bold(*line)]).control("fi", []);
    }
    roff.control("SH", ["EXIT STATUS"]).text([roman("0 done, 1 failed, 2 bad input or usage, 3 timed out.")]);
    let other = if words.is_empty() { "nodeseed-server" } else { "nodeseed" };
    roff.control("SH", ["SEE ALSO"]).text([bold(other), roman("(1)")]);
    roff
}
