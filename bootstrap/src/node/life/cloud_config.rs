//! Whether cloud-init's later stages will install or run anything on this machine.

use crate::host::Host;
use nodeseed_core::spec::yaml;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Its first stage writes this, even if the user-data has no cloud-config.
const OF_USER: &str = "/var/lib/cloud/instance/cloud-config.txt";
const OTHERS: [&str; 4] = [
    "/var/lib/cloud/instance/vendor-cloud-config.txt",
    "/var/lib/cloud/instance/vendor2-cloud-config.txt",
    "/etc/cloud/cloud.cfg",
    "/run/cloud-init/cloud.cfg",
];
const DROP_INS: &str = "/etc/cloud/cloud.cfg.d";
const SCRIPTS: [&str; 5] = [
    "/var/lib/cloud/instance/scripts",
    "/var/lib/cloud/scripts/per-boot",
    "/var/lib/cloud/scripts/per-instance",
    "/var/lib/cloud/scripts/per-once",
    "/var/lib/cloud/scripts/vendor",
];
/// The keys of the modules that install, run or restart something, or that set the clock.
const LATE_KEYS: &str = "ansible apt_reboot_if_required apt_update apt_upgrade chef drivers fan landscape lxd \
    mcollective ntp package_reboot_if_required package_update package_upgrade packages power_state puppet \
    repo_upgrade rh_subscription runcmd salt_minion snap spacewalk ubuntu_advantage ubuntu_pro wireguard";

/// True also when that cannot be told.
pub(super) fn has_late_work(host: &Host) -> bool {
    let drop_ins = host.list(DROP_INS).into_iter().filter(|name| name.ends_with(".cfg"));
    let others = OTHERS.iter().map(PathBuf::from).chain(drop_ins.map(|name| Path::new(DROP_INS).join(name)));
    let mut files = others.filter(|path| host.exists(path)).chain([OF_USER.into()]);
    let is_idle = |path: PathBuf| host.read(path).ok().flatten().is_some_and(|text| asks_nothing_late(&text));
    SCRIPTS.iter().any(|folder| !host.list(folder).is_empty())
        || host.read("/proc/cmdline").ok().flatten().is_some_and(|line| line.contains("cc:"))
        || !files.all(is_idle)
}

fn asks_nothing_late(text: &str) -> bool {
    let Ok(config) = yaml::read(text.as_bytes()) else { return false };
    let is_deferred = |file: &Value| file.get("defer").is_some_and(|defer| *defer != false);
    let is_set = |key: &str| !matches!(config[key], Value::Null | Value::Bool(false));
    !text.starts_with("## template")
        && !LATE_KEYS.split_whitespace().any(is_set)
        && !config["write_files"].as_array().into_iter().flatten().any(is_deferred)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_waits_only_if_something_is_asked_of_the_later_stages() {
        let plain =
            "#cloud-config\nwrite_files:\n- {path: /etc/nodeseed/config.yaml, content: 'runcmd: [x]'}\n";
        for (path, text, waits) in [
            (OF_USER, plain, false),
            (OF_USER, "", false),
            (OF_USER, "package_upgrade: false", false),
            ("/etc/cloud/cloud.cfg", "cloud_config_modules: [runcmd, ntp]", false),
            ("/etc/cloud/cloud.cfg.d/README", "runcmd: [x]", false),
            (OF_USER, "runcmd: [mount /dev/vdb /var/lib/etcd]", true),
            (OF_USER, "write_files: [{path: /x, defer: true}]", true),
            (OF_USER, "runcmd: [", true),
            (OTHERS[0], "packages: [nfs-common]", true),
            ("/etc/cloud/cloud.cfg.d/99-site.cfg", "runcmd: [x]", true),
            ("/var/lib/cloud/instance/scripts/part-001", "#!/bin/sh", true),
            ("/var/lib/cloud/scripts/per-boot/disks", "#!/bin/sh", true),
            ("/proc/cmdline", "quiet cc: runcmd: [x] end_cc", true),
        ] {
            let root = tempfile::tempdir().unwrap();
            let host = Host::at(root.path());
            assert!(has_late_work(&host), "the first stage has not run");
            host.write(OF_USER, 0o600, plain).unwrap();
            host.write(path, 0o600, text).unwrap();
            assert_eq!(has_late_work(&host), waits, "{path}: {text}");
        }
    }
}
