use super::{DirArgs, print};
use crate::host::write_atomically;
use crate::log::say;
use crate::operator::overview::{Overview, ReportedNode};
use crate::operator::remote::Remote;
use crate::operator::requests::{Addressee, find};
use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use nodeseed_core::model::node::is_name;
use nodeseed_core::model::requests::Ask;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::scrub;
use nodeseed_core::spec::Role;
use serde_json::json;
use std::path::PathBuf;

const AT_ONCE: usize = 16;
/// Of the nodes that are asked when none is named.
const MOST_NODES: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// The nodes to ask [default: up to 50: the servers, then those that are not well, then others]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// The .tar.gz to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let remote = Remote::new(args.dir.load()?)?;
    let overview = remote.full_overview().await?;
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let mut add = |path: &str, text: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("support/{path}"), text.as_bytes())
    };
    add("status.txt", &scrub(&console::strip_ansi_codes(&overview.to_string())))?;
    add("status.json", &format!("{:#}\n", json!(overview)))?;
    add("version.txt", concat!("nodeseed ", env!("CARGO_PKG_VERSION"), "\n"))?;
    let chosen = chosen(&overview, &args.nodes)?;
    let ask = async |node| (node, async { Addressee::of(node)?.ask(&remote, Ask::Support).await }.await);
    let (mut answers, mut answered) =
        (stream::iter(chosen.iter().copied()).map(ask).buffer_unordered(AT_ONCE), 0);
    while let Some((node, answer)) = answers.next().await {
        // A node chooses both names, and neither may lead out of the folder.
        let name = Some(node.status.name.as_str()).filter(|name| is_name(name)).unwrap_or("node");
        let folder = format!("{name}-{}", &node.status.id[..8]);
        add(&format!("{folder}/status.txt"), &console::strip_ansi_codes(&node.to_string()))?;
        match answer {
            Ok(answer) => {
                let mut parts =
                    answer.parts.iter().filter(|(file, _)| is_name(file) && *file != "status.txt");
                parts.try_for_each(|(file, text)| add(&format!("{folder}/{file}"), text))?;
                answered += 1;
            }
            Err(error) => {
                let cause = Problem::of(&error).cause;
                say(&format!("warning: {cause}"));
                add(&format!("{folder}/no-answer.txt"), &(cause + "\n"))?;
            }
        }
    }
    write_atomically(&args.out, 0o600, &archive.into_inner()?.finish()?)?;
    print(format!("wrote {}, with the logs of {answered} of {} nodes\n", args.out.display(), chosen.len()))
}

fn chosen<'a>(overview: &'a Overview, names: &[String]) -> Result<Vec<&'a ReportedNode>> {
    if !names.is_empty() {
        return names.iter().map(|name| find(overview, name)).collect();
    }
    let mut nodes = Vec::from_iter(&overview.nodes);
    nodes.sort_by_key(|node| (node.is_silent(), node.status.role != Some(Role::Server), node.status.healthy));
    nodes.truncate(MOST_NODES);
    Ok(nodes)
}
