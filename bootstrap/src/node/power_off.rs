//! What happens as the machine goes down: a node may leave its cluster, and a server ends its API server first.

use crate::cloud::{Cloud, Platform};
use crate::distro::{self, LocalNode};
use crate::host::Host;
use crate::log::say;
use anyhow::Result;
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::spec::{LeaveOn, Span};
use std::time::Duration;

const UNIT: &str = "nodeseed-leave";
const UNIT_PATH: &str = "/etc/systemd/system/nodeseed-leave.service";
/// Reaches the scope of every container, which systemd would otherwise stop first.
const SCOPES_PATH: &str = "/etc/systemd/system/cri-containerd-.scope.d/nodeseed-leave.conf";

const API_UNIT: &str = "nodeseed-api-server";
const API_UNIT_PATH: &str = "/etc/systemd/system/nodeseed-api-server.service";
const API_SCOPES_PATH: &str = "/etc/systemd/system/cri-containerd-.scope.d/nodeseed-api-server.conf";
/// Enough to take its address out of the `kubernetes` Service. After that it only waits for its clients' watches.
const API_GRACE: Duration = Duration::from_secs(5);

/// For a unit's `ExecStop`.
fn own_command(arguments: &str) -> Result<String> {
    let program = std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
    Ok(format!("{} {arguments}", shlex::try_quote(&program)?).replace('%', "%%"))
}

/// An API server that is stopped together with its etcd never ends, and systemd waits minutes for it.
pub(crate) fn api_server_steps(node: &LocalNode) -> Result<Vec<Step>> {
    if !node.is_server() || !distro::of(&node.spec).has_static_control_plane() {
        return Ok(Vec::new());
    }
    let unit = format!(
        "[Unit]\nDescription=End the API server before etcd at shutdown\n\
         Before=kubelet.service nodeseed-leave.service\nAfter=network-online.target containerd.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop={}\n",
        own_command("node stop-api-server")?
    );
    Ok(vec![
        Step::file(API_UNIT_PATH, 0o644, unit),
        Step::file(API_SCOPES_PATH, 0o644, "[Unit]\nBefore=nodeseed-api-server.service\n"),
        Step::service(API_UNIT, ServiceState::Running),
    ])
}

pub(crate) async fn stop_api_server(host: &Host) -> Result<()> {
    host.stop_pod_program("kube-apiserver", API_GRACE).await
}

/// Services stop in the reverse of their order, so this one's stop has all the others still running.
pub(crate) fn power_off_steps(host: &Host, node: &LocalNode) -> Result<Vec<Step>> {
    let always = node.pool.leaves_on(LeaveOn::PowerOff);
    // GCP powers a machine off in the moment of its notice, so the drain must hold that up.
    let is_preemptible = node.pool.leaves_on(LeaveOn::Notice)
        && node.facts.init == Init::Systemd
        && Cloud::detect(host).is_some_and(|cloud| cloud.platform == Platform::Gcp);
    if !always && !is_preemptible {
        return Ok([UNIT_PATH, SCOPES_PATH].map(Step::remove).into());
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
    let condition = if always { "" } else { " --if-notified" };
    let unit = format!(
        "[Unit]\nDescription=Leave the cluster at power-off\n\
         After=network-online.target nodeseed.service containerd.service kubelet.service k3s.service k3s-agent.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop={}\nTimeoutStopSec=infinity\n",
        own_command(&format!("node leave --if-powering-off{condition} {limit}"))?
    );
    Ok(vec![
        Step::file(UNIT_PATH, 0o644, unit),
        Step::file(SCOPES_PATH, 0o644, "[Unit]\nBefore=nodeseed-leave.service\n"),
        Step::service(UNIT, ServiceState::Running),
    ])
}

pub(crate) fn power_off_removal() -> Vec<Step> {
    [UNIT_PATH, SCOPES_PATH, API_UNIT_PATH, API_SCOPES_PATH].map(Step::remove).into()
}
