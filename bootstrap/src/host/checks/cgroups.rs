//! The cgroup controllers that the kubelet needs. A Raspberry Pi boots without the one for memory.

use super::{State, listed};
use crate::host::{Host, Needs};
use anyhow::{Context, Result, bail};
use nodeseed_core::model::facts::Init;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_protocol::text;

const UNIFIED: &str = "/sys/fs/cgroup/cgroup.controllers";
const PI_COMMAND_LINES: [&str; 3] =
    ["/boot/firmware/current/cmdline.txt", "/boot/firmware/cmdline.txt", "/boot/cmdline.txt"];
const ENABLING: [&str; 2] = ["cgroup_memory=1", "cgroup_enable=memory"];
const DISABLING: &str = "cgroup_disable=memory";
/// The id of the boot in which we changed the command line. Only that boot may be ended.
const CHANGED_IN: &str = "/var/lib/nodeseed/cmdline-changed-in-boot";

enum Remedy {
    /// OpenRC mounts cgroups only if this service of its own runs.
    Mount,
    CommandLine(&'static str),
}

pub(super) fn state(host: &Host, needs: &Needs) -> State {
    let Some(problem) = problem(host, needs) else {
        return State::Ok(format!("v{}, with memory", if host.exists(UNIFIED) { 2 } else { 1 }));
    };
    match remedy(host, needs) {
        Some(Remedy::Mount) => State::Mendable("no cgroups are mounted".into()),
        Some(Remedy::CommandLine(file)) if has_rebooted(host, file) => State::Broken(Problem::new(
            format!("{problem}, although {file} turns it on"),
            format!("reboot; if that does not help, see that the kernel really gets {}", ENABLING.join(" ")),
        )),
        Some(Remedy::CommandLine(file)) if may_reboot(needs) => {
            State::Mendable(format!("{problem}; will turn it on in {file} and reboot"))
        }
        Some(Remedy::CommandLine(file)) => State::Broken(Problem::new(
            format!("{problem} until the machine boots with {} in {file}", ENABLING.join(" ")),
            "once nodeseed has added them, run `nodeseed reboot DIR NODE`; or set host.allowReboot",
        )),
        None => State::Broken(problem),
    }
}

pub(super) async fn mend(host: &Host, needs: &Needs) -> Result<()> {
    if let Some(Remedy::Mount) = remedy(host, needs) {
        host.apply(&[ServiceState::Enabled, ServiceState::Running].map(|it| Step::service("cgroups", it)))
            .await?;
    }
    let file = match remedy(host, needs) {
        Some(Remedy::CommandLine(file)) => file,
        Some(Remedy::Mount) => bail!("OpenRC's cgroups service mounted nothing"),
        None => return Ok(()),
    };
    let note = || host.put_file(CHANGED_IN.as_ref(), 0o644, None, &boot_id(host), &|| Ok(())).map(drop);
    if has_rebooted(host, file) {
        return Ok(());
    }
    if host.edit(file.as_ref(), None, &note, with_memory_cgroup).context(file)? {
        host.report(format!("turn on the memory cgroup in {file}"));
    }
    if !may_reboot(needs) {
        return Ok(());
    }
    host.reboot().await?;
    bail!(Problem::new(
        "rebooting to turn on the memory cgroup",
        "wait; nodeseed carries on after the reboot"
    ))
}

/// Once the cgroups are right, a later fault may have its own reboot.
pub(super) async fn forget_reboot(host: &Host, needs: &Needs) -> Result<()> {
    if problem(host, needs).is_none() {
        host.apply(&[Step::remove(CHANGED_IN)]).await?;
    }
    Ok(())
}

fn missing_controllers(host: &Host) -> Vec<&'static str> {
    if host.exists(UNIFIED) {
        let present = host.text(UNIFIED);
        let wanted = ["cpu", "cpuset", "memory"].into_iter();
        return wanted.filter(|name| !present.split_whitespace().any(|it| it == *name)).collect();
    }
    let is_memory_on =
        |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["memory", .., "1"]);
    if host.text("/proc/cgroups").lines().any(is_memory_on) { vec![] } else { vec!["memory"] }
}

fn problem(host: &Host, needs: &Needs) -> Option<Problem> {
    let missing = missing_controllers(host);
    if !missing.is_empty() {
        let fix = match (host.is_container(), &missing[..]) {
            (true, _) => "have the container's host delegate it".into(),
            (false, ["memory"]) => {
                format!("add {} to the kernel's command line and reboot", ENABLING.join(" "))
            }
            (false, _) => "boot a kernel that has it, with no cgroup_disable on its command line".into(),
        };
        return Some(Problem::new(format!("the {} cgroup is off", listed(missing)), fix));
    }
    (needs.needs_cgroup_v2 && !host.exists(UNIFIED)).then(|| {
        Problem::new(
            "this machine has cgroup v1, and this version of Kubernetes needs v2",
            match host.init() {
                Init::Systemd => {
                    "add systemd.unified_cgroup_hierarchy=1 to the kernel's command line and reboot"
                }
                Init::OpenRc => "set rc_cgroup_mode=\"unified\" in /etc/rc.conf and reboot",
            },
        )
    })
}

fn remedy(host: &Host, needs: &Needs) -> Option<Remedy> {
    if host.is_container() || needs.waives("cgroups") {
        return None;
    }
    if host.init() == Init::OpenRc && host.has_service("cgroups") && host.list("/sys/fs/cgroup").is_empty() {
        return Some(Remedy::Mount);
    }
    // Where the file has moved, the old one holds a note that says so.
    let is_command_line = |file: &&str| {
        host.text(file).lines().next().is_some_and(|line| line.split(' ').any(|word| word.contains('=')))
    };
    let file = PI_COMMAND_LINES.into_iter().find(is_command_line)?;
    let lasts = !host.is_in_memory(file.as_ref()).unwrap_or(true);
    (lasts && missing_controllers(host).contains(&"memory")).then_some(Remedy::CommandLine(file))
}

/// The firmware reads only the first line.
fn with_memory_cgroup(old: &[u8]) -> Vec<u8> {
    let old = text::lossy(old);
    let old = old.trim_start();
    let (line, rest) = old.split_at(old.find(['\r', '\n']).unwrap_or(old.len()));
    let mut words: Vec<_> = line.split(' ').filter(|word| *word != DISABLING).collect();
    words.extend(ENABLING.iter().filter(|word| !line.split(' ').any(|it| it == **word)));
    (words.join(" ") + rest).into()
}

fn may_reboot(needs: &Needs) -> bool {
    needs.settings.allow_reboot == Some(true)
}

fn boot_id(host: &Host) -> String {
    host.text("/proc/sys/kernel/random/boot_id")
}

/// A file that was right before we touched it counts too: /var/lib may not survive a reboot.
fn has_rebooted(host: &Host, file: &str) -> bool {
    if host.exists(CHANGED_IN) {
        return host.text(CHANGED_IN) != boot_id(host);
    }
    let line = host.text(file).into_bytes();
    with_memory_cgroup(&line) == line
}
