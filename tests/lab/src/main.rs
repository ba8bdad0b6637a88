//! The program behind `tests/demo` and `tests/chaos`, which also fills the lab's cache for `tests/run`.

use anyhow::Result;
use clap::Parser;
use nodeseed_lab::{Demo, Lab, Parts, chaos};

#[derive(Parser)]
enum Command {
    Build,
    Programs,
    Demo {
        #[arg(long)]
        keep: bool,
        #[arg(long)]
        picture: bool,
    },
    Chaos(chaos::Plan),
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Command::parse() {
        Command::Build => Parts::build().map(drop),
        Command::Programs => Parts::build().map(|parts| println!("{}", parts.programs.display())),
        Command::Demo { keep, picture } => {
            nodeseed_lab::run("demo", &arguments, None, |lab| demo(lab, keep, picture))
        }
        Command::Chaos(plan) => nodeseed_lab::run("chaos", &arguments, None, |lab| chaos::run(lab, &plan)),
    }
}

fn demo(lab: &Lab, keep: bool, picture: bool) -> Result<()> {
    let demo = Demo::boot(lab)?;
    if picture {
        demo.cluster.start_seed()?;
        let svg = nodeseed_lab::picture::record(lab, "nodeseed up demo")?;
        std::fs::write(nodeseed_lab::repository().join("docs/up.svg"), svg)?;
    } else {
        demo.form()?;
    }
    demo.check()?;
    if keep {
        lab.hold();
    }
    Ok(())
}
