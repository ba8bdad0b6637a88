use super::{DirArgs, Timeout, parse_duration, print};
use crate::log::say;
use crate::operator::holders;
use crate::operator::merge::merge_kubeconfig;
use crate::operator::remote::Remote;
use anyhow::Result;
use nodeseed_core::model::access::{AccessRole, OPERATOR};
use nodeseed_core::spec::yaml;
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a kubeconfig for one person or pipeline
    Grant {
        /// Who is to hold it, as the audit log will show
        #[arg(value_parser = holders::parse_name)]
        name: String,
        /// What it may do
        #[arg(long, ignore_case = true)]
        role: AccessRole,
        /// When it ends by itself; at most 365d
        #[arg(long, default_value = "30d", value_parser = parse_duration, value_name = "DURATION")]
        ttl: Duration,
        /// Merge it into this file instead of printing it
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Show who holds one
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a kubeconfig's rights away
    Revoke {
        /// Its holder, or `operator` for the one that `up` and `kubeconfig` have merged
        #[arg(value_parser = holders::parse_name)]
        name: String,
        #[command(flatten)]
        timeout: Timeout,
    },
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let remote = Remote::new(args.dir.load()?)?;
    match args.command {
        Command::Grant { name, role, ttl, out, timeout } => {
            let late = || format!("the keeper has signed no certificate; revoke {name}, and run this again");
            let (kubeconfig, expires) =
                timeout.limit(holders::grant(&remote, &name, role, ttl), late).await?;
            match out {
                Some(path) => drop(merge_kubeconfig(&path, &[], &kubeconfig)?),
                None => print(yaml::write(&kubeconfig))?,
            }
            say(&format!("{name} may {} until {expires:.0}", role.name()));
            Ok(())
        }
        Command::List { json } => {
            let listed = holders::list(&remote).await?;
            if json {
                return print(format!("{:#}\n", json!({"holders": listed})));
            }
            let width = listed.iter().map(|holder| holder.name.len()).max().unwrap_or(0);
            print(format!("{:width$}  ROLE   {:20}  USER\n", "NAME", "EXPIRES"))?;
            listed.iter().try_for_each(|it| {
                print(format!("{:width$}  {:5}  {:.0}  {}\n", it.name, it.role.name(), it.expires, it.user))
            })
        }
        Command::Revoke { name, timeout } => {
            let late = || "the keeper has yet to take its rights away, and will by itself".to_owned();
            timeout.limit(holders::revoke(&remote, &name), late).await?;
            let next =
                if name == OPERATOR { "next: `nodeseed kubeconfig` fetches the new one\n" } else { "" };
            print(format!("the kubeconfig of {name} is revoked\n{next}"))
        }
    }
}
