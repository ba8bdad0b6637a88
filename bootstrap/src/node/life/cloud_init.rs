//! Lets cloud-init finish the user's `packages` and `runcmd`, which may bring a node's disks, before it begins.

use super::cloud_config;
use crate::host::{Host, Process};
use crate::log::say;
use nodeseed_core::model::facts::Init;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const WAITING: &str = "waiting for cloud-init to finish `packages` and `runcmd`";
const STARTED: &str = "/run/cloud-init/status.json";
const FINISHED: &str = "/run/cloud-init/result.json";
const LAST_STAGE: &str = "cloud-final";
const SCRIPTS: &str = "/var/lib/cloud/instance/scripts";
/// For a script that waits for the node in a way that we do not know.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
const GLANCE: Duration = Duration::from_millis(100);
const GLANCES_PER_LOOK: u32 = 5;
/// A loop on one of these ends only when the node is up.
const OF_A_RUNNING_NODE: [&str; 8] =
    ["kubectl", "nodeseed", "k3s.yaml", "admin.conf", "kubelet.conf", ".kube/config", ":6443", "is-active k"];

/// Returns when they are done, or are themselves waiting for this node.
pub(crate) async fn await_users_scripts(host: &Host) {
    if !host.exists(STARTED) || host.exists(FINISHED) || !cloud_config::has_late_work(host) {
        return;
    }
    say(WAITING);
    let _task = host.begin(WAITING.into());
    let (since, mut sleeps) = (Instant::now(), BTreeSet::new());
    while since.elapsed() < PATIENCE {
        for _ in 0..GLANCES_PER_LOOK {
            sleep(GLANCE).await;
            if host.exists(FINISHED) {
                return;
            }
        }
        let processes = host.processes();
        let scripts = host.list(SCRIPTS).into_iter().map(|name| host.read(Path::new(SCRIPTS).join(name)));
        let scripts = String::from_iter(scripts.flatten().flatten());
        if !is_still_to_finish(host).await
            || scripts_wait_for_node(&processes, &scripts, &mut sleeps)
            || a_service_waits_for_node(host, &processes).await
        {
            return;
        }
    }
    say("cloud-init has not finished in 15 minutes; going on without it");
}

async fn is_still_to_finish(host: &Host) -> bool {
    match host.init() {
        Init::Systemd => host.service_health(LAST_STAGE).await.is_ok_and(|health| health.running),
        Init::OpenRc => host.is_enabled(LAST_STAGE).await,
    }
}

/// cloud-init's last stage follows the services that have yet to start.
async fn a_service_waits_for_node(host: &Host, processes: &[Process]) -> bool {
    for unit in processes.iter().filter(|it| is_nodeseed(it, "wait")).filter_map(|it| it.service.as_ref()) {
        if host.is_starting(unit).await {
            return true;
        }
    }
    false
}

fn is_program(word: &str, name: &str) -> bool {
    word.rsplit('/').next() == Some(name)
}

fn runs(process: &Process, name: &str) -> bool {
    process.words.iter().take(2).any(|word| is_program(word, name))
}

fn is_nodeseed(process: &Process, verb: &str) -> bool {
    runs(process, "nodeseed") && process.words.iter().skip(1).take(2).eq(["node", verb])
}

/// `sleeps` gathers the scripts' `sleep` processes: a second one shows that a loop has been reached.
fn scripts_wait_for_node(processes: &[Process], scripts: &str, sleeps: &mut BTreeSet<u32>) -> bool {
    let parent = |process: &&Process| processes.iter().find(|other| other.id == process.parent);
    let is_theirs = |process: &&Process| {
        std::iter::successors(parent(process), parent).take(processes.len()).any(|it| runs(it, "cloud-init"))
    };
    let theirs: Vec<&Process> = processes.iter().filter(is_theirs).collect();
    sleeps.extend(theirs.iter().filter(|it| runs(it, "sleep")).map(|it| it.id));
    let loops_on_node = |line: &str| {
        line.split([' ', '\t', '\'', '"', ';']).any(|word| ["until", "while", "for"].contains(&word))
            && OF_A_RUNNING_NODE.iter().any(|sign| line.contains(sign))
    };
    let asks_the_api =
        |it: &Process| runs(it, "kubectl") && it.words.iter().any(|word| word == "wait" || word == "get");
    theirs.iter().any(|it| is_nodeseed(it, "wait") || is_nodeseed(it, "run") || asks_the_api(it))
        || (sleeps.len() > 1 && scripts.lines().any(loops_on_node))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// cloud-init runs a script, which runs each of `commands` in turn. Process 9 is somebody's at a console.
    fn waits(script: &str, commands: &[&str]) -> bool {
        let process = |id, parent, line: &str| Process {
            id,
            parent,
            words: line.split(' ').map(String::from).collect(),
            service: None,
        };
        let mut sleeps = BTreeSet::new();
        (20..).zip(commands).any(|(id, command)| {
            let processes = [
                process(9, 1, "nodeseed node wait"),
                process(10, 1, "/usr/bin/python3 /usr/bin/cloud-init modules --mode=final"),
                process(11, 10, "/bin/sh /var/lib/cloud/instance/scripts/runcmd"),
                process(id, 11, command),
            ];
            scripts_wait_for_node(&processes, script, &mut sleeps)
        })
    }

    #[test]
    fn only_a_script_that_has_reached_its_wait_for_the_node_lets_the_node_begin() {
        let for_the_api =
            "sleep 75\nmount /var/lib/etcd\nuntil [ -f /etc/kubernetes/admin.conf ]; do sleep 1; done";
        let for_a_disk = "until [ -b /dev/vdb ]; do sleep 1; done\nmount /dev/vdb /var/lib/rancher/k3s";
        for (script, commands, expected) in [
            ("", &["/usr/bin/nodeseed node wait --timeout 5m"][..], true),
            ("", &["nodeseed node run"], true),
            ("", &["k3s kubectl get nodes"], true),
            ("", &["apt-get install kubectl", "kubectl completion bash", "nodeseed node doctor"], false),
            (for_the_api, &["sleep 75"], false),
            (for_the_api, &["sleep 75", "sleep 1"], true),
            (for_a_disk, &["sleep 1", "sleep 1", "sleep 1"], false),
        ] {
            assert_eq!(waits(script, commands), expected, "{script:?} at {commands:?}");
        }
    }
}
