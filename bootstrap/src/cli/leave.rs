use super::node::status;
use super::{Timeout, print};
use crate::cloud::Cloud;
use crate::host::Host;
use crate::node::control_socket::{self, Request};
use anyhow::{Result, ensure};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::spec::Span;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Break disruption budgets after this long, such as 2m, or wait for them with never [default: stop if one still holds after the pool's drainDeadline]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// Do nothing unless the machine is powering off, and join afresh at the next boot
    #[arg(long)]
    if_powering_off: bool,
    /// And only if the cloud has given notice that it takes the machine away
    #[arg(long, requires = "if_powering_off")]
    if_notified: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(host: &Host, args: Args) -> Result<()> {
    let step = || status(host).map(|status| status.progress.step);
    let is_member = || anyhow::Ok(status(host)?.progress.joined || step()? == Activity::Leaving);
    if args.if_powering_off && !(host.is_powering_off().await? && is_member()?) {
        return Ok(());
    }
    if args.if_notified
        && let Some(cloud) = Cloud::detect(host)
        && cloud.termination_notice().await?.is_none()
    {
        return Ok(());
    }
    ensure!(
        matches!(step()?, Activity::Joined | Activity::Updating | Activity::Leaving | Activity::Left),
        "this node has not joined, so it has nothing to leave; `nodeseed node reset` erases it"
    );
    let gone = async {
        while step().ok() != Some(Activity::Left) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let request = Request { deadline: args.deadline, returns: args.if_powering_off };
    let left = async {
        tokio::select! {
            biased;
            () = gone => print("this node has left the cluster\n"),
            refused = control_socket::ask(&request) => match refused? {},
        }
    };
    args.timeout.limit(left, || "it has not left yet, and goes on trying".into()).await
}
