use super::DirArgs;
use crate::operator::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let written = render::write(&args.dir.load()?)?;
    written.iter().try_for_each(|path| super::print(format!("wrote {}\n", path.display())))
}
