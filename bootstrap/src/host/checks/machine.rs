//! Checks of what only a person, or time, can put right.

use super::{State, listed};
use crate::config::Role;
use crate::host::{Host, Init, Needs};
use crate::problem::Problem;
use anyhow::Result;
use jiff::Timestamp;

/// 2026-12-01, before this program was written.
const EARLIEST_TIME: Timestamp = Timestamp::constant(1_796_083_200, 0);
const NO_NAMES: [&str; 3] = ["localhost", "(none)", ""];
const TEMPLATE_NAMES: [&str; 12] = [
    "almalinux",
    "alpine",
    "archlinux",
    "armbian",
    "centos",
    "debian",
    "dietpi",
    "fedora",
    "raspberrypi",
    "rocky",
    "template",
    "ubuntu",
];

pub(super) fn clock(now: Timestamp) -> State {
    let says = format!("the clock says {}", now.strftime("%Y-%m-%d"));
    if now >= EARLIEST_TIME {
        return State::Ok(says);
    }
    State::Broken(Problem::new(
        format!("{says}, which is far behind"),
        "let NTP set the clock, or set it by hand; nodeseed then carries on by itself",
    ))
}

pub(super) fn name(host: &Host, needs: &Needs) -> State {
    let name = if needs.node_name.is_empty() { host.hostname() } else { needs.node_name.to_lowercase() };
    let problem = Problem::new(
        format!("the node would be called \"{name}\", like every machine booted from this image"),
        "give the machine its own host name, or set the pool's `name` to one like \"node-{id}\"",
    );
    match name.split('.').next().unwrap_or_default() {
        first if NO_NAMES.contains(&first) => State::Broken(problem),
        first if TEMPLATE_NAMES.contains(&first) => State::Warning(problem),
        _ => State::Ok(format!("the node is called {name}")),
    }
}

pub(super) fn programs(host: &Host, needs: &Needs) -> State {
    let manager = match host.init() {
        Init::Systemd => "systemctl",
        Init::OpenRc => "rc-service",
    };
    let wanted = || needs.programs.iter().map(String::as_str).chain([manager]);
    let missing = listed(wanted().filter(|program| host.which(program).is_none()));
    if missing.is_empty() {
        return State::Ok(format!("found {}", listed(wanted())));
    }
    State::Broken(Problem::new(format!("missing {missing}"), format!("add {missing} to the image")))
}

pub(super) fn selinux(host: &Host, needs: &Needs) -> State {
    match &needs.selinux_policy {
        _ if !host.selinux_enforcing() => State::Ok("not enforcing".into()),
        Some(policy) if !host.exists(policy) => State::Broken(Problem::new(
            format!("SELinux is enforcing, and the policy {} is missing", policy.display()),
            "add the policy's package to the image, or make SELinux permissive",
        )),
        _ => State::Ok("enforcing, and no policy is missing".into()),
    }
}

pub(super) fn storage(host: &Host, needs: &Needs) -> Result<State> {
    if needs.role != Role::Server {
        return Ok(State::Ok("an agent keeps nothing of value".into()));
    }
    let mut lost = Vec::new();
    for directory in &needs.state_dirs {
        if host.is_in_memory(directory)? {
            lost.push(directory.display());
        }
    }
    Ok(match listed(lost) {
        lost if lost.is_empty() => State::Ok("the cluster's state is not in RAM".into()),
        lost => State::Broken(Problem::new(
            format!("{lost} would live in RAM, and a reboot would lose the cluster's state"),
            "mount a disk there, or make this machine an agent",
        )),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_before_the_floor_is_broken() {
        let at = |time: &str| clock(time.parse().unwrap());
        assert!(matches!(at("1970-01-01T00:00:09Z"), State::Broken(it) if it.cause.contains("1970-01-01")));
        assert!(matches!(at("2026-11-30T23:59:59Z"), State::Broken(_)));
        assert!(matches!(at("2026-12-01T00:00:00Z"), State::Ok(_)));
    }
}
