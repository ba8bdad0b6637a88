use super::admitting::admit_by_rules;
use super::commentary::Commentary;
use super::{DirArgs, Timeout, print};
use crate::operator::approvals::Approvals;
use crate::operator::remote::Remote;
use anyhow::Result;
use nodeseed_core::model::admission::{Code, Decision};
use nodeseed_core::rules::admission::Approval;
use serde_json::json;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("deed").args(["codes", "deny", "forget", "watch", "json"])))]
#[command(mut_arg("timeout", |timeout| timeout.requires("watch")))]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// Admit the machines whose consoles show these codes [default: list who waits]
    #[arg(value_name = "CODE")]
    codes: Vec<Code>,
    /// The pool of machines that are not listed. A server's must be named
    #[arg(long, value_name = "NAME", requires = "codes")]
    pool: Option<String>,
    /// Turn these machines away. Each asks again after an hour, or a reboot
    #[arg(long, value_name = "CODE", num_args = 1..)]
    deny: Vec<Code>,
    /// Have a machine that was approved need that again, once it is re-imaged; by its name, code or TPM's hash
    #[arg(long, value_name = "MACHINE", num_args = 1..)]
    forget: Vec<String>,
    /// Stay until Ctrl-C, show who comes, and admit by TPM and AWS role while no server does
    #[arg(long)]
    watch: bool,
    /// List who waits as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let remote = Remote::new(args.dir.load()?)?;
    let (mut approvals, approval) =
        (Approvals::new(&remote), Approval { pool: args.pool.map(|pool| pool.to_lowercase()) });
    for code in &args.codes {
        print(approvals.approve(code, &approval).await? + "\n")?;
    }
    for code in &args.deny {
        approvals.tell(code, &Decision::Denied).await?;
        print(format!("the operator denied {code}\n"))?;
    }
    for machine in &args.forget {
        approvals.forget(machine).await?;
        print(format!("the approval of {machine} is forgotten\n"))?;
    }
    if args.watch {
        let commentary = Commentary::new();
        let watch = admit_by_rules(&remote, |overview, lines| {
            overview
                .waiting
                .iter()
                .try_for_each(|machine| commentary.say(&machine.code.to_string(), machine.to_string()))?;
            lines.iter().try_for_each(|line| commentary.print(line))
        });
        match args.timeout.limit(watch, || "the watch has ended".into()).await? {}
    } else if args.codes.is_empty() && args.deny.is_empty() && args.forget.is_empty() {
        list(&remote, args.json).await?;
    }
    Ok(())
}

async fn list(remote: &Remote, json: bool) -> Result<()> {
    let waiting = remote.full_overview().await?.waiting;
    if json {
        return print(format!("{:#}\n", json!({"waiting": waiting})));
    } else if waiting.is_empty() {
        return print("no machine waits\n");
    }
    waiting.iter().try_for_each(|machine| {
        print(format!(
            "{machine}\n{}",
            machine.entry().map(|entry| format!("  {entry}\n")).unwrap_or_default()
        ))
    })
}
