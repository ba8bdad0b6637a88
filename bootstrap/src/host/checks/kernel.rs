//! Kernel modules and sysctls, now and at every boot.

use super::{State, listed};
use crate::host::addresses::is_container_interface;
use crate::host::needs::{ACCEPT_RA_FILE, is_plain_name, single_spaced, swap_separators, sysctls_file};
use crate::host::paths::LastLink;
use crate::host::{Host, Needs};
use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::problem::Problem;
use nodeseed_protocol::text;
use std::collections::BTreeMap;
use std::io::Read;

/// A built-in module shows in /sys/module only if it has parameters. These show by their effect.
const EFFECTS: [(&str, &str); 4] = [
    ("br_netfilter", "/proc/sys/net/bridge/bridge-nf-call-iptables"),
    ("nf_conntrack", "/proc/sys/net/netfilter/nf_conntrack_max"),
    ("ip_tables", "/proc/net/ip_tables_names"),
    ("ip_vs", "/proc/net/ip_vs"),
];
const MODULES_FIX: &str = "add the kernel's extra modules to the image, or boot a kernel that has them";
const SYSCTLS_FIX: &str = "correct host.sysctls; in a container, set them on its host";

pub(super) fn modules(host: &Host, needs: &Needs) -> State {
    let missing = missing_modules(host, needs);
    let absent = listed(missing.iter().filter(|name| !is_loadable(host, name)));
    if !absent.is_empty() {
        State::Broken(Problem::new(format!("this kernel lacks {absent}"), MODULES_FIX))
    } else if !missing.is_empty() {
        State::Mendable(format!("not loaded: {}", listed(missing)))
    } else if !is_in_place(host, &needs.modules_file()) {
        State::Mendable("not yet set to load at boot".into())
    } else {
        State::Ok("all are present".into())
    }
}

pub(super) async fn load_modules(host: &Host, needs: &Needs) -> Result<()> {
    host.apply(&[needs.modules_file()]).await?;
    let mut failures = Vec::new();
    for name in missing_modules(host, needs) {
        if !is_loadable(host, name) {
            failures.push(format!("this kernel lacks {name}"));
        } else if let Err(error) = host.call("modprobe", &[name]).await {
            failures.push(format!("cannot load {name}: {error:#}"));
        } else {
            host.report(format!("load the module {name}"));
        }
    }
    ensure!(failures.is_empty(), Problem::new(listed(failures), MODULES_FIX));
    Ok(())
}

fn missing_modules<'a>(host: &Host, needs: &'a Needs) -> Vec<&'a str> {
    let is_present = |name: &str| {
        let name = name.replace('-', "_");
        host.exists(format!("/sys/module/{name}"))
            || EFFECTS.iter().any(|(module, effect)| *module == name && host.exists(effect))
            || host.text("/proc/filesystems").split_whitespace().any(|filesystem| filesystem == name)
            || module_index(host, "modules.builtin").contains(&format!("/{name}.ko"))
            || kernel_config(host).contains(&format!("\nCONFIG_{}=y", name.to_uppercase()))
    };
    needs.all_modules().into_iter().filter(|name| !is_plain_name(name) || !is_present(name)).collect()
}

/// The last resort in a container, which may see neither /sys/module nor /lib/modules.
fn kernel_config(host: &Host) -> String {
    let packed = host.bytes("/proc/config.gz".as_ref()).ok().flatten().unwrap_or_default();
    let mut plain = Vec::new();
    let unpacked = flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut plain);
    unpacked.map(|_| text::lossy(&plain).into()).unwrap_or_default()
}

fn is_loadable(host: &Host, name: &str) -> bool {
    let indexed = name.replace('-', "_");
    is_plain_name(name)
        && (module_index(host, "modules.dep").contains(&format!("/{indexed}.ko"))
            || module_index(host, "modules.alias").contains(&format!("alias {indexed} ")))
}

fn module_index(host: &Host, file: &str) -> String {
    host.text(format!("/lib/modules/{}/{file}", host.text("/proc/sys/kernel/osrelease"))).replace('-', "_")
}

pub(super) fn sysctls(host: &Host, needs: &Needs) -> State {
    let differing = differing_sysctls(host, needs);
    // A module brings its keys with it.
    let may_appear = missing_modules(host, needs).iter().any(|name| is_loadable(host, name));
    let stuck = listed(differing.iter().filter_map(|(key, value)| {
        let obstacle = obstacle(host, key).filter(|obstacle| !(may_appear && *obstacle == NO_SUCH_KEY))?;
        Some(format!("cannot set {key} to {value}: {obstacle}"))
    }));
    if !stuck.is_empty() {
        State::Broken(Problem::new(stuck, SYSCTLS_FIX))
    } else if !differing.is_empty() {
        State::Mendable(format!("not set: {}", listed(differing.iter().map(|(key, _)| key))))
    } else if !is_in_place(host, &needs.sysctls_file()) {
        State::Mendable("not yet set to last over a reboot".into())
    } else {
        State::Ok("all are set".into())
    }
}

pub(super) async fn set_sysctls(host: &Host, needs: &Needs) -> Result<()> {
    host.apply(&[sysctls_file(ACCEPT_RA_FILE, &router_advertisements(host, needs)), needs.sysctls_file()])
        .await?;
    let mut failures = Vec::new();
    for (key, value) in differing_sysctls(host, needs) {
        let written = match obstacle(host, &key) {
            Some(obstacle) => Err(obstacle.to_owned()),
            None => std::fs::write(host.resolve(path_of(&key), LastLink::Follow)?, format!("{value}\n"))
                .map_err(|error| error.to_string()),
        };
        match written {
            Ok(()) => host.report(format!("set {key} to {value}")),
            Err(why) => failures.push(format!("cannot set {key} to {value}: {why}")),
        }
    }
    ensure!(failures.is_empty(), Problem::new(listed(failures), SYSCTLS_FIX));
    Ok(())
}

/// In the order in which they must be set.
fn differing_sysctls(host: &Host, needs: &Needs) -> Vec<(String, String)> {
    let all = router_advertisements(host, needs).into_iter().chain(needs.all_sysctls());
    all.filter(|(key, value)| !is_plain_name(key) || single_spaced(&host.text(path_of(key))) != *value)
        .collect()
}

/// Forwarding makes the kernel ignore router advertisements and drop their routes, unless `accept_ra` is 2.
fn router_advertisements(host: &Host, needs: &Needs) -> BTreeMap<String, String> {
    let wanted = needs.all_sysctls();
    if wanted.get("net.ipv6.conf.all.forwarding").is_none_or(|value| value == "0") {
        return BTreeMap::new();
    }
    let listens = |interface: &String| {
        let setting = |name| host.text(format!("/proc/sys/net/ipv6/conf/{interface}/{name}"));
        !["all", "default", "lo"].contains(&interface.as_str())
            && !is_container_interface(interface)
            && (setting("accept_ra") == "2" || (setting("accept_ra") == "1" && setting("forwarding") == "0"))
    };
    let interfaces = host.list("/proc/sys/net/ipv6/conf").into_iter().filter(listens);
    let keys = interfaces.map(|interface| swap_separators(&format!("net/ipv6/conf/{interface}/accept_ra")));
    keys.filter(|key| is_plain_name(key) && !wanted.contains_key(key)).map(|key| (key, "2".into())).collect()
}

const NO_SUCH_KEY: &str = "this kernel has no such setting";

fn obstacle(host: &Host, key: &str) -> Option<&'static str> {
    match host.resolve(path_of(key), LastLink::Follow) {
        Ok(real) if is_plain_name(key) && real.is_file() => {
            // Whoever only looks, without being root, is not the one who will write.
            (access(&real, AccessFlags::W_OK) == Err(nix::errno::Errno::EROFS))
                .then_some("it is read-only here")
        }
        _ => Some(NO_SUCH_KEY),
    }
}

fn path_of(key: &str) -> String {
    format!("/proc/sys/{}", swap_separators(key))
}

fn is_in_place(host: &Host, file: &Step) -> bool {
    match file {
        Step::File { path, body: Content::Public(text), .. } => host.text(path) == text.trim(),
        removal => removal.path().is_none_or(|path| !host.exists(path)),
    }
}
