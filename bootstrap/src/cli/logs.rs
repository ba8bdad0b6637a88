use super::{DirArgs, print};
use crate::log::say;
use crate::net::Retry;
use crate::operator::remote::Remote;
use crate::operator::requests::{Addressee, find};
use anyhow::Result;
use nodeseed_core::model::requests::{Ask, MOST_LINES, Unit};
use nodeseed_core::problem::Problem;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// Between two requests that follow a log.
const PACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The node's name, or at least 8 digits of its id
    node: String,
    /// Whose log. On k3s, that of the kubelet and the control plane is k3s's
    #[arg(long, short, default_value = "nodeseed", ignore_case = true, value_name = "NAME")]
    unit: Unit,
    /// How many of the last lines, up to 5000
    #[arg(long, short = 'n', default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=MOST_LINES as i64))]
    lines: u32,
    /// Keep printing new lines until Ctrl-C
    #[arg(long, short)]
    follow: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let remote = Remote::new(args.dir.load()?)?;
    let look_up = async || Addressee::of(find(&remote.overview().await?, &args.node)?);
    let show = async |node: &Addressee, lines, after| {
        let answer = node.ask(&remote, Ask::Logs { unit: args.unit, lines, after }).await?;
        print(String::from_iter(answer.parts.into_values())).map(|()| answer.cursor)
    };
    let (mut node, mut retry) = (look_up().await?, Retry::new());
    let mut cursor = show(&node, args.lines, None).await?;
    if !args.follow {
        return Ok(());
    }
    loop {
        let next = Instant::now() + PACE;
        match show(&node, MOST_LINES, cursor.clone()).await {
            Ok(later) => cursor = later,
            // It may be rebooting.
            Err(error) => {
                say(&format!("warning: {}", Problem::of(&error).cause));
                sleep(retry.next_delay()).await;
                node = look_up().await.unwrap_or(node);
            }
        }
        sleep_until(next).await;
    }
}
