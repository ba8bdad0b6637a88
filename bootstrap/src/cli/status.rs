use super::{DirArgs, print};
use crate::operator::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let overview = Remote::new(args.dir.load()?)?.overview().await?;
    print(if args.json { format!("{:#}\n", serde_json::json!(overview)) } else { overview.to_string() })
}
