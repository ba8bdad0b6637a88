//! The program behind `tests/demo`, which also fills the lab's cache for `tests/run`.

use anyhow::{Result, bail};
use nodeseed_lab::{Demo, Lab, Parts};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.join(" ").as_str() {
        "build" => Parts::build().map(drop),
        "programs" => Parts::build().map(|parts| println!("{}", parts.programs.display())),
        "demo" => nodeseed_lab::run("demo", &arguments, None, |lab| demo(lab, false)),
        "demo --keep" => nodeseed_lab::run("demo", &arguments, None, |lab| demo(lab, true)),
        _ => bail!("usage: nodeseed-lab build | programs | demo [--keep]"),
    }
}

fn demo(lab: &Lab, keep: bool) -> Result<()> {
    let demo = Demo::boot(lab)?;
    demo.form()?;
    demo.check()?;
    if keep {
        lab.hold();
    }
    Ok(())
}
