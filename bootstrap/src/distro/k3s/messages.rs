//! Tells from k3s's log that waiting longer is useless. A failing k3s is restarted, or retries, for ever.

use nodeseed_core::problem::Problem;

const ALIKE: &str = "give every server the same `k3s.config` as the first";
const RIGHT_TOKEN: &str =
    "check that the token is this cluster's, is meant for this role and has not expired";
const OLD_NODE: &str = "give this machine another `name`, or take the other node out with `nodeseed remove`";
const MEND_CONFIG: &str = "correct `k3s.config`, or the files in /etc/rancher/k3s/config.yaml.d";

/// The words that a line holds, and the remedy. The text around them differs between releases.
const KNOWN: &[(&[&str], &str)] = &[
    (&["flag provided but not defined"], MEND_CONFIG),
    (&["invalid flag use;"], MEND_CONFIG),
    (&["invalid cluster-cidr"], MEND_CONFIG),
    (&["invalid service-cidr"], MEND_CONFIG),
    (&["labels specified", "'kubernetes.io'"], "move that label from `node-label` to the pool's `labels`"),
    (&["must share the same IP version"], "give the node an address of each family that the cluster uses"),
    (&["failed to normalize server token"], RIGHT_TOKEN),
    (&["invalid token format"], RIGHT_TOKEN),
    (&["invalid token CA hash length"], RIGHT_TOKEN),
    (&["token CA hash does not match"], "check that the endpoint leads to the cluster that the token is for"),
    (&["failed to retrieve configuration from server", "401 Unauthorized"], RIGHT_TOKEN),
    (&["failed to retrieve configuration from server", "not authorized"], RIGHT_TOKEN),
    (&["server-bootstrap: 401 Unauthorized"], RIGHT_TOKEN),
    (
        &["CA cert validation failed", "x509"],
        "add the endpoint to the servers' `tlsSans`, and check the clock",
    ),
    (&["Node password rejected"], OLD_NODE),
    (&["duplicate node name found"], OLD_NODE),
    (
        &["not a member of the etcd cluster"],
        "give this server its old address back, or reset it and remove it",
    ),
    (&["critical configuration mismatched"], ALIKE),
    (&["critical configuration value mismatch"], ALIKE),
    (
        &["etcd disabled"],
        "that cluster has no embedded etcd: join as an agent, or set K3S_DATASTORE_ENDPOINT",
    ),
    (
        &["encrypted with different token"],
        "set `k3s.token` to the datastore's token, or use an empty datastore",
    ),
    (
        &["newer than datastore and could cause"],
        "this machine holds another cluster's keys: `nodeseed node reset`",
    ),
    (
        &["failed to find memory cgroup"],
        "add cgroup_memory=1 cgroup_enable=memory to the kernel's command line",
    ),
    (&["failed to find", "cgroup (v2)"], "enable that controller on the kernel's command line"),
    (&["not run on a host using cgroup v1"], "boot with cgroup v2, or use a release before v1.35"),
    (
        &["snapshotter cannot be enabled for"],
        "put `data-dir` on a local disk, or choose another `snapshotter`",
    ),
];

/// Judges the lines of `log` that `before` lacks; k3s puts the time in each.
pub(crate) fn verdict(before: &str, log: &str) -> Option<Problem> {
    let fresh: Vec<&str> = log.lines().filter(|line| !before.lines().any(|old| old == *line)).collect();
    let known = fresh.iter().find_map(|line| recognise(line));
    // One exit may be a peer that was still starting, or a slow disk.
    let again = fresh.iter().filter(|line| is_exit(line)).nth(1);
    known
        .or_else(|| again.map(|line| Problem::new(format!("k3s keeps exiting: {}", message(line)), READ_LOG)))
}

/// Later releases end some failures in an orderly way, with no fatal line.
fn is_exit(line: &str) -> bool {
    line.contains("level=fatal") || line.contains("Shutdown request received: ")
}

fn recognise(line: &str) -> Option<Problem> {
    let (_, fix) = KNOWN.iter().find(|(words, _)| words.iter().all(|word| line.contains(word)))?;
    Some(Problem::new(format!("k3s says: {}", message(line)), *fix))
}

pub(crate) fn explain_exit(log: &str) -> Problem {
    let said = last_word(log).unwrap_or_default();
    let fix = recognise(&said).and_then(|known| known.fix).unwrap_or(READ_LOG.into());
    Problem::new(format!("k3s keeps exiting: {said}"), fix)
}

pub(crate) const READ_LOG: &str = "read `nodeseed logs DIR NODE --unit k3s`";

/// The last thing that k3s complained of, or else said.
pub(crate) fn last_word(log: &str) -> Option<String> {
    // Errors go on while k3s shuts down.
    let complaint =
        log.lines().rfind(|line| is_exit(line)).or(log.lines().rfind(|line| line.contains("level=error")));
    complaint.or(log.lines().last()).map(message)
}

fn message(line: &str) -> String {
    let quoted = line.split_once("msg=\"").map(|(_, rest)| rest.strip_suffix('"').unwrap_or(rest));
    quoted.unwrap_or(line).replace("\\\"", "\"")
}
