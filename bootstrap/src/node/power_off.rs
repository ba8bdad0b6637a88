//! Has a node leave its cluster when the machine powers off, and not when it reboots.

use crate::distro::LocalNode;
use crate::host::Host;
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::spec::{LeaveOn, Span};

const UNIT: &str = "nodeseed-leave";
const UNIT_PATH: &str = "/etc/systemd/system/nodeseed-leave.service";
/// Reaches the scope of every container, which systemd would otherwise stop first.
const SCOPES_PATH: &str = "/etc/systemd/system/cri-containerd-.scope.d/nodeseed-leave.conf";

pub(crate) async fn is_powering_off(host: &Host) -> Result<bool> {
    if host.init() == Init::OpenRc {
        return Ok(false);
    }
    let jobs = host.run(&Command::new("systemctl", &["list-jobs", "--no-legend", "--full"])).await?;
    Ok(jobs.split_whitespace().any(|unit| matches!(unit, "poweroff.target" | "halt.target")))
}

/// Services stop in the reverse of their order, so this one's stop has all the others still running.
pub(crate) fn power_off_steps(node: &LocalNode) -> Result<Vec<Step>> {
    if !node.pool.leaves_on(LeaveOn::PowerOff) {
        return Ok(power_off_removal());
    }
    // BusyBox's init, which Alpine uses, runs the same `openrc shutdown` for both.
    if node.facts.init == Init::OpenRc {
        say("warning: `leaveOn: [powerOff]` is ignored, as OpenRC may not tell a power-off from a reboot; \
             run `nodeseed node leave` first, or set `removeAfter`");
        return Ok(Vec::new());
    }
    let limit = match node.pool.drain_deadline() {
        Span::Seconds(seconds) => format!("--timeout={}", u64::from(seconds) + 90),
        Span::Never => String::new(),
    };
    let program = std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
    let command = format!("{} node leave --if-powering-off {limit}", shlex::try_quote(&program)?);
    let unit = format!(
        "[Unit]\nDescription=Leave the cluster at power-off\n\
         After=network-online.target nodeseed.service containerd.service kubelet.service k3s.service k3s-agent.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop={}\nTimeoutStopSec=infinity\n",
        command.replace('%', "%%")
    );
    Ok(vec![
        Step::file(UNIT_PATH, 0o644, unit),
        Step::file(SCOPES_PATH, 0o644, "[Unit]\nBefore=nodeseed-leave.service\n"),
        Step::service(UNIT, ServiceState::Running),
    ])
}

pub(crate) fn power_off_removal() -> Vec<Step> {
    [UNIT_PATH, SCOPES_PATH].map(Step::remove).into()
}
