//! Why a member leaves, and how: it asks the keeper, which drains it and takes it out.

use super::local::LocalMachine;
use super::machine::Summons;
use crate::cloud::Cloud;
use crate::distro::Node;
use crate::host::Host;
use crate::kube::reach::Reach;
use crate::kube::{nodes, status_of};
use crate::log::say;
use anyhow::{Context, Result, bail};
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::journal::Departure;
use nodeseed_core::model::marks;
use nodeseed_core::model::records::Brief;
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::departures;
use nodeseed_core::spec::{LeaveOn, Span};
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::cell::{Cell, OnceCell, RefCell};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep, timeout};

const SOCKET: &str = "/run/nodeseed/leave.sock";
const POLL: Duration = Duration::from_millis(250);
/// AWS advises this; its notice comes two minutes ahead, and the others' half a minute.
const NOTICE_EVERY: Duration = Duration::from_secs(5);
/// Leaves time to get out of etcd within AWS's notice. With a shorter one, set `drainDeadline`.
const NOTICE_DEADLINE: Span = Span::Seconds(90);
const KEEPERS_TIME: Duration = Duration::from_secs(15);

const UNIT: &str = "nodeseed-leave";
const UNIT_PATH: &str = "/etc/systemd/system/nodeseed-leave.service";
/// Reaches the scope of every container, which systemd would otherwise stop first.
const SCOPES_PATH: &str = "/etc/systemd/system/cri-containerd-.scope.d/nodeseed-leave.conf";

/// What `node leave` sends to the resident process.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub deadline: Option<Span>,
    pub returns: bool,
}

#[derive(Default)]
pub struct Door {
    listener: OnceCell<UnixListener>,
    /// Gets a line if the cluster refuses.
    asker: RefCell<Option<UnixStream>>,
    /// Of the asker's request.
    patience: Cell<Option<Span>>,
}

impl Door {
    pub fn open(&self) -> Result<()> {
        if self.listener.get().is_none() {
            let _ = std::fs::remove_file(SOCKET);
            let listener =
                UnixListener::bind(SOCKET).with_context(|| format!("cannot listen at {SOCKET}"))?;
            std::fs::set_permissions(SOCKET, PermissionsExt::from_mode(0o600))?;
            let _ = self.listener.set(listener);
        }
        Ok(())
    }

    async fn await_request(&self) -> Request {
        let Some(listener) = self.listener.get() else { return std::future::pending().await };
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                sleep(POLL).await;
                continue;
            };
            let mut line = String::new();
            let _ =
                timeout(NOTICE_EVERY, BufReader::new((&mut stream).take(1024)).read_line(&mut line)).await;
            let is_root = stream.peer_cred().is_ok_and(|peer| peer.uid() == 0);
            if let Some(request) = serde_json::from_str(&line).ok().filter(|_| is_root) {
                self.asker.replace(Some(stream));
                return request;
            }
        }
    }
}

/// Asks the resident process to leave. Returns only with the reason why it will not.
pub async fn ask(request: &Request) -> Result<std::convert::Infallible> {
    let deaf = || {
        Problem::new(
            "this node is not a running member of a cluster that has a seed",
            "run this as root, with the nodeseed service up; without a seed, use `kubectl drain` and `nodeseed node reset`",
        )
    };
    let mut stream = UnixStream::connect(SOCKET).await.with_context(deaf)?;
    stream.write_all(format!("{}\n", json!(request)).as_bytes()).await?;
    match BufReader::new(stream).lines().next_line().await {
        Ok(Some(reason)) => bail!(departures::explain("this node may not leave", &reason)),
        _ => std::future::pending().await,
    }
}

pub async fn is_powering_off(host: &Host) -> Result<bool> {
    if host.init() == Init::OpenRc {
        return Ok(false);
    }
    let jobs = host.run(&Command::new("systemctl", &["list-jobs", "--no-legend", "--full"])).await?;
    Ok(jobs.split_whitespace().any(|unit| matches!(unit, "poweroff.target" | "halt.target")))
}

/// Services stop in the reverse of their order, so this one's stop has all the others still running.
pub fn power_off_steps(node: &Node) -> Result<Vec<Step>> {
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

pub fn power_off_removal() -> Vec<Step> {
    [UNIT_PATH, SCOPES_PATH].map(Step::remove).into()
}

impl LocalMachine {
    pub(super) async fn await_reason_to_leave(&self, brief: &Brief) -> Summons {
        let Some((_, node, _)) = self.ready().ok().filter(|_| !brief.records.is_empty()) else {
            return std::future::pending().await;
        };
        let usual = node.pool.drain_deadline();
        let notice = async {
            let Some(cloud) =
                node.pool.leaves_on(LeaveOn::Notice).then(|| Cloud::detect(&self.host)).flatten()
            else {
                return std::future::pending().await;
            };
            loop {
                sleep(NOTICE_EVERY).await;
                if let Ok(Some(notice)) = cloud.termination_notice().await {
                    say(&format!("leaving: {notice}"));
                    return;
                }
            }
        };
        Summons::Leave(tokio::select! {
            request = self.door.await_request() => {
                let (deadline, patience) = departures::terms(request.deadline, request.returns, usual);
                self.door.patience.set(patience);
                Departure { deadline, returns: request.returns }
            }
            () = notice => Departure { deadline: NOTICE_DEADLINE.min(usual), returns: true },
        })
    }

    pub(super) async fn depart(&self, brief: &Brief, departure: Departure) -> Result<bool> {
        self.duty.send_replace(None);
        self.vigil.unsettle();
        self.board.update(|status| status.ready = Some(false));
        let (_, node, _) = self.ready()?;
        let reach = self.reach(brief)?;
        let own = async || match reach.entry(&node.name).await {
            // k3s stops honouring a certificate when its Node goes.
            Err(error) if status_of(&error) == Some(StatusCode::UNAUTHORIZED) => Ok(None),
            found => {
                Ok::<_, anyhow::Error>(found?.filter(|own| own.id.as_ref().is_none_or(|id| *id == node.id)))
            }
        };
        if own().await?.is_some() {
            let labels = json!({marks::LEAVING: departure.deadline, marks::AGREES: "true"});
            let mut terms = json!({marks::REFUSAL: null});
            if self.door.asker.borrow().is_some() {
                terms[marks::PATIENCE] = json!(self.door.patience.get());
            }
            reach.mark(&node.name, labels, terms).await?;
        }
        while let Some(own) = own().await? {
            if own.leaving.is_none() {
                let reason = own.refusal.unwrap_or_else(|| "its Node was told to stay".into());
                say(&format!("staying: {reason}"));
                if let Some(mut asker) = self.door.asker.take() {
                    let _ = asker.write_all(format!("{reason}\n").as_bytes()).await;
                }
                return Ok(false);
            }
            if node.is_server() {
                refuse_if_last(&reach, &node).await?;
            }
            sleep(POLL).await;
        }
        self.leave_etcd(brief, &node, &reach).await.map(|()| true)
    }

    /// Its vote may be needed for its own removal, so it runs on until then.
    async fn leave_etcd(&self, brief: &Brief, node: &Node, reach: &Reach) -> Result<()> {
        let (host, _, distro) = self.ready()?;
        let since = Instant::now();
        while node.is_server() && node.spec.has_embedded_etcd() {
            let members = distro.etcd_members(&host, node, brief.ticket.as_ref()).await?;
            let Some(own) = members.iter().find(|member| member.address == Some(node.address())) else {
                break;
            };
            // The keeper died between the Node and the member.
            if since.elapsed() > KEEPERS_TIME {
                reach.call(async |api| distro.remove_member(&host, node, api, own).await).await?;
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

/// With every server leaving there is no keeper to say no.
async fn refuse_if_last(reach: &Reach, node: &Node) -> Result<()> {
    reach
        .call(async |api| {
            let servers = nodes::list(api, marks::SERVER_LABEL).await?;
            if !departures::would_a_server_stay(&servers) {
                nodes::refuse_leave(api, &node.name, "no other server would stay").await?;
            }
            Ok(())
        })
        .await
}
