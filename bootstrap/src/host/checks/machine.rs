//! Checks of what only a person, or time, can put right.

use super::{State, listed};
use crate::host::{Host, Needs};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeseed_core::model::facts::Init;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Role;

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

/// kubeadm dates its certificates this far back, so with more a peer finds them not yet valid.
const LARGEST_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub(super) fn clock(now: Timestamp, seeds: Option<Timestamp>) -> State {
    let show = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M UTC").to_string();
    let says = format!("the clock says {}", show(now));
    let other =
        seeds.filter(|&other| other >= EARLIEST_TIME && now.duration_since(other).abs() > LARGEST_SKEW);
    let cause = match other {
        _ if now < EARLIEST_TIME => format!("{says}, which is far behind"),
        Some(other) => format!("{says}, but the seed's says {}", show(other)),
        None => return State::Ok(says),
    };
    State::Broken(Problem::new(
        cause,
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
        let at = |time: &str| clock(time.parse().unwrap(), None);
        assert!(matches!(at("1970-01-01T00:00:09Z"), State::Broken(it) if it.cause.contains("1970-01-01")));
        assert!(matches!(at("2026-11-30T23:59:59Z"), State::Broken(_)));
        assert!(matches!(at("2026-12-01T00:00:00Z"), State::Ok(_)));
    }

    #[test]
    fn a_clock_far_from_a_plausible_seeds_is_broken() {
        let beside = |seeds: &str| clock("2027-06-01T12:00:00Z".parse().unwrap(), seeds.parse().ok());
        assert!(matches!(beside("2027-06-01T12:04:00Z"), State::Ok(_)));
        assert!(matches!(beside("2027-06-01T12:06:00Z"), State::Broken(it) if it.cause.contains("12:06")));
        assert!(matches!(beside("2027-01-01T00:00:00Z"), State::Broken(_)));
        assert!(matches!(beside("1970-01-01T00:00:00Z"), State::Ok(_)));
    }
}
