//! Turns swap off, and everything that would turn it on again at boot.

use super::{State, listed};
use crate::host::paths::LastLink;
use crate::host::{Host, Needs};
use anyhow::{Context, Result, ensure};
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Swap;
use nodeseed_protocol::text;
use std::path::Path;

const FSTAB: &str = "/etc/fstab";
const SERVICES: [&str; 5] = ["dphys-swapfile", "zramswap", "zram-config", "zram-init", "armbian-zram-config"];
const UNITS: &str = "/etc/systemd/system";
/// Where zram-generator and the search for swap partitions leave their units.
const GENERATED_UNITS: [&str; 2] = ["/run/systemd/generator", "/run/systemd/generator.late"];

pub(super) async fn state(host: &Host, needs: &Needs) -> State {
    let active = active(host);
    if needs.settings.swap == Some(Swap::Keep) {
        return State::Ok("left as it is".into());
    }
    if host.is_container() {
        return match &active[..] {
            [] => State::Ok("off".into()),
            _ => State::Warning(Problem::new(
                "swap is on, and belongs to this container's host",
                "turn it off there, or set host.swap to keep",
            )),
        };
    }
    let mut sources = active;
    sources.extend(host.text(FSTAB).lines().any(|line| mounts_swap(line.as_bytes())).then(|| FSTAB.into()));
    sources.extend(enabled_units(host).await.into_iter().chain(generated_units(host)));
    if sources.is_empty() {
        State::Ok("off".into())
    } else {
        State::Mendable(format!("on, now or at boot: {}", listed(sources)))
    }
}

pub(super) async fn turn_off(host: &Host) -> Result<()> {
    ensure!(!host.is_container(), "swap belongs to this container's host");
    let comment_out = |old: &[u8]| {
        let prefix = |line| if mounts_swap(line) { "# turned off by nodeseed: " } else { "" }.as_bytes();
        old.split_inclusive(|byte| *byte == b'\n').flat_map(|line| [prefix(line), line].concat()).collect()
    };
    if host.edit(FSTAB.as_ref(), None, &|| host.note_reload_due(), comment_out).context(FSTAB)? {
        host.report(format!("comment out swap in {FSTAB}"));
    }
    let mut steps: Vec<_> =
        enabled_units(host).await.iter().map(|name| Step::service(name, ServiceState::Disabled)).collect();
    steps.extend(
        generated_units(host).iter().map(|unit| Step::Run(Command::new("systemctl", &["mask", unit]))),
    );
    if !active(host).is_empty() {
        steps.push(Step::Run(Command::new("swapoff", &["-a"])));
    }
    host.apply(&steps).await?;
    host.flush(&[UNITS])?;
    let left = listed(active(host));
    let fix = "turn it off by hand, or set host.swap to keep";
    ensure!(left.is_empty(), Problem::new(format!("{left} is still in use"), fix));
    Ok(())
}

fn active(host: &Host) -> Vec<String> {
    let table = host.text("/proc/swaps");
    table.lines().skip(1).filter_map(|line| line.split_whitespace().next()).map(String::from).collect()
}

fn mounts_swap(line: &[u8]) -> bool {
    match &text::lossy(line).split_whitespace().collect::<Vec<_>>()[..] {
        [device, _, "swap", rest @ ..] if !device.starts_with('#') => {
            !rest.first().is_some_and(|options| options.split(',').any(|option| option == "noauto"))
        }
        _ => false,
    }
}

async fn enabled_units(host: &Host) -> Vec<String> {
    let mut enabled = wanted_swap_units(host, UNITS);
    for name in SERVICES {
        if host.has_service(name) && host.is_enabled(name).await {
            enabled.push(name.into());
        }
    }
    enabled
}

/// These cannot be disabled, only masked. Those made from fstab go with their line.
fn generated_units(host: &Host) -> Vec<String> {
    let in_directory = |directory: &'static str| {
        wanted_swap_units(host, directory).into_iter().filter(move |unit| {
            !host.text(format!("{directory}/{unit}")).contains(&format!("SourcePath={FSTAB}"))
        })
    };
    GENERATED_UNITS.into_iter().flat_map(in_directory).collect()
}

fn wanted_swap_units(host: &Host, directory: &str) -> Vec<String> {
    let is_masked = |unit: &str| {
        let target = host.resolve(format!("{UNITS}/{unit}"), LastLink::Follow);
        target.is_ok_and(|real| host.seen_as(&real) == Path::new("/dev/null"))
    };
    let lists =
        host.list(directory).into_iter().filter(|it| it.ends_with(".wants") || it.ends_with(".requires"));
    let units = lists.flat_map(|list| host.list(format!("{directory}/{list}")));
    units.filter(|unit| unit.ends_with(".swap") && !is_masked(unit)).collect()
}
