mod screen;
mod watching;

pub(super) use screen::Screen;
pub(super) use watching::{await_seed, watch};

use super::{DirArgs, Timeout, print};
use crate::host::write_atomically;
use crate::operator::overview::{ReportedNode, page};
use crate::operator::remote::Remote;
use crate::operator::viewer::{self, Viewer};
use anyhow::Result;
use nodeseed_protocol::State;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| timeout.requires("watch")))]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Keep showing it until Ctrl-C: a live table, or without a terminal a line for each change
    #[arg(long)]
    watch: bool,
    /// Show this node's steps and recent log; by its name, or at least 8 digits of its id
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Write a self-contained page with a timeline of every node's steps
    #[arg(long, value_name = "FILE", conflicts_with_all = ["watch", "node", "json"])]
    html: Option<PathBuf>,
    /// Print JSON; with --watch, one line of it for each change
    #[arg(long)]
    json: bool,
    /// Ask the cluster with this kubeconfig, and not the seed, as happens by itself where there is no root key
    #[arg(long, value_name = "FILE", conflicts_with_all = ["watch", "node", "html"])]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let needs_seed = args.watch || args.node.is_some() || args.html.is_some();
    if args.kubeconfig.is_some() || (!needs_seed && !viewer::has_root_key(&args.dir.dir)?) {
        let overview =
            Viewer::open(&args.dir.dir, &args.dir.sets, args.kubeconfig.as_deref()).await?.overview();
        return print(if args.json { format!("{:#}\n", json!(overview)) } else { overview.to_string() });
    }
    let remote = Remote::new(args.dir.load()?)?;
    if args.watch {
        return args.timeout.limit(follow(&args, &remote), || "the watch has ended".into()).await;
    }
    let mut overview = remote.full_overview().await?;
    if let Some(name) = &args.node {
        let nodes = overview.named(name)?;
        return print(match args.json {
            true => format!("{:#}\n", json!({"nodes": nodes.into_iter().map(with_log).collect::<Vec<_>>()})),
            false => nodes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
        });
    }
    if overview.state == State::Established {
        overview.warnings.extend(remote.endpoint_warning().await);
    }
    match &args.html {
        Some(path) => {
            // It holds the nodes' logs.
            write_atomically(path, 0o600, page::render(&overview)?.as_bytes())?;
            print(format!("wrote {}\n", path.display()))
        }
        None if args.json => print(format!("{:#}\n", json!(overview))),
        None => print(overview.to_string()),
    }
}

fn with_log(node: &ReportedNode) -> Value {
    let mut shown = json!(node);
    shown["log"] = json!(node.log);
    shown
}

async fn follow(args: &Args, remote: &Remote) -> Result<()> {
    let screen = Screen::new(args.json);
    let Some(name) = &args.node else {
        return watch(remote, &screen, |overview| screen.show(overview).map(|()| false)).await.map(drop);
    };
    let mut shown = HashSet::new();
    let follow_log = |overview: &crate::operator::overview::Overview| {
        let earlier = std::mem::take(&mut shown);
        for node in overview.named(name).unwrap_or_default() {
            for line in &node.log {
                let key = (node.status.id.clone(), line.at_ms, line.text.clone());
                if !earlier.contains(&key) {
                    screen.add(&if args.json { json!(line).to_string() } else { line.text.clone() })?;
                }
                shown.insert(key);
            }
        }
        Ok(false)
    };
    watch(remote, &screen, follow_log).await.map(drop)
}
