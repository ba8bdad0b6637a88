//! Turns what kubeadm and the kubelet print when they fail into a cause and its remedy.

use nodeseed_core::problem::Problem;

const RUNTIME: &str = "read `nodeseed logs DIR NODE --unit containerd`, or correct `kubeadm.criSocket`";
const REGISTRY: &str =
    "check the way to the registry and any proxy, or set `registries.mirrors`, or bake the images in";
const CGROUP_V2: &str = "boot with cgroup v2, or set `kubeadm.kubelet.failCgroupV1: false`";
const NO_SWAP: &str = "turn swap off, or set the pool's `host.swap: keep`";
const CHECK_ENDPOINT: &str =
    "check `endpoint`, its load balancer, and the firewalls on the way to the servers";

/// How the name of a preflight check begins, and the remedy.
const PREFLIGHT: &[(&str, &str)] = &[
    ("Port-", "stop what listens there: `ss -ltnp` names it"),
    ("ImagePull", REGISTRY),
    ("CRI", RUNTIME),
    ("NumCPU", "give the machine two processors, or add NumCPU to `kubeadm.ignorePreflightErrors`"),
    ("Mem", "give the machine 2 GB of memory, or add Mem to `kubeadm.ignorePreflightErrors`"),
    ("Swap", NO_SWAP),
    ("FileExisting-", "add that program to the image"),
    ("FileAvailable-", "if nothing of value is on this machine, run `nodeseed node reset`"),
    ("DirAvailable-", "empty that directory; on a disk of its own, remove lost+found"),
    ("KubeletVersion", "use an image whose kubelet is of the cluster's version, or that has none"),
    ("ExternalEtcd", "check `datastore`: its endpoint, its certificates and etcd's version"),
];

/// The words that kubeadm's output holds, the cause and the remedy.
const KUBEADM: &[(&[&str], &str, &str)] = &[
    (&["container runtime is not running"], "the container runtime does not answer", RUNTIME),
    (&["failed to create new CRI runtime service"], "the container runtime does not answer", RUNTIME),
    (
        &["stable controlPlaneEndpoint"],
        "this cluster was created with no control-plane endpoint, so it takes no further server",
        "join this machine as an agent, or give the cluster a `controlPlaneEndpoint` by hand",
    ),
    (
        &["already exists in the cluster"],
        "another running node has this one's name",
        "give each machine its own host name, or set `name: \"{hostname}-{id}\"`",
    ),
    (
        &["certificate has expired or is not yet valid"],
        "the cluster's certificates are not valid by this machine's clock",
        "let NTP set the clocks of this machine and of the servers",
    ),
    (
        &["x509: certificate is valid for"],
        "the API's certificate lacks the name or address by which it is reached",
        "add that to `tlsSans`",
    ),
    (
        &["certificate signed by unknown authority"],
        "what answers at the endpoint is not this cluster",
        "check `endpoint`; a load balancer must pass TLS through",
    ),
    (
        &["none of the public keys"],
        "the cluster's authority does not match `join.caHash`",
        "take the hash from `kubeadm token create --print-join-command`",
    ),
    (
        &["could not find a JWS signature"],
        "the cluster does not know this token, or it has expired",
        "put one from `kubeadm token create` in `join.token`",
    ),
    (
        &["kubeadm-certs", "not found"],
        "the cluster's uploaded certificates have lapsed",
        "run `kubeadm init phase upload-certs --upload-certs`, and put its key in `join.certificateKey`",
    ),
    (
        &["etcd cluster is not healthy"],
        "an etcd member does not answer, so no server can join",
        "bring that server back, or take it out with `nodeseed remove`",
    ),
    (
        &["can only promote a learner"],
        "this server's etcd did not catch up with the others",
        "open TCP 2379 and 2380 between the servers, and read `nodeseed logs DIR NODE --unit etcd`",
    ),
    (
        &["wait-control-plane", "kubelet is not healthy"],
        "the kubelet did not become healthy",
        "read `nodeseed logs DIR NODE --unit kubelet`",
    ),
    (
        &["wait-control-plane"],
        "the control plane's pods did not become healthy",
        "read `nodeseed logs DIR NODE --unit kube-apiserver`, and check any `extraArgs` in `kubeadm.cluster`",
    ),
    (&["no such host"], "the API endpoint's name does not resolve", "check `endpoint`, and /etc/resolv.conf"),
    (
        &["couldn't validate the identity of the API Server"],
        "the API endpoint does not answer",
        CHECK_ENDPOINT,
    ),
];

/// The words in the kubelet's reason for exiting, and the remedy.
const KUBELET: &[(&str, &str)] = &[
    ("kubelet flag", "correct `kubeletExtraArgs`, or KUBELET_EXTRA_ARGS in /etc/default/kubelet"),
    ("kubelet config", "correct `kubeadm.kubelet`"),
    ("swap on", NO_SWAP),
    ("cgroup v1", CGROUP_V2),
    ("cgroup driver", "give the kubelet and the container runtime the same cgroup driver"),
    ("CRI v1", RUNTIME),
    ("node-labels", "move that label to the pool's `labels`"),
    ("address already in use", "stop what listens there: `ss -ltnp` names it"),
    (
        "invalid kernel flag",
        "set those values in the pool's `host.sysctls`, or turn `protectKernelDefaults` off",
    ),
    (
        "bootstrap-kubelet.conf: no such file",
        "its certificate has expired or is lost: run `nodeseed node reset`",
    ),
];

pub(crate) fn of_kubeadm(output: &str) -> Option<Problem> {
    let failed_check = |line: &str| {
        let (name, reason) = line.split_once("[ERROR ")?.1.split_once("]: ")?;
        let known =
            PREFLIGHT.iter().find(|(start, _)| name.starts_with(start)).map(|(_, fix)| fix.to_string());
        let fix =
            known.unwrap_or(format!("put that right, or add {name} to `kubeadm.ignorePreflightErrors`"));
        Some(Problem::new(format!("kubeadm's check {name} failed: {}", reason.trim()), fix))
    };
    output.lines().find_map(failed_check).or_else(|| {
        // Warnings tell of the same things, and are not why it stopped.
        let is_warning = |line: &&str| line.contains("[WARNING") || line.starts_with('W');
        let errors: String = output.lines().filter(|line| !is_warning(line)).collect();
        let (_, cause, fix) =
            KUBEADM.iter().find(|(words, ..)| words.iter().all(|word| errors.contains(word)))?;
        Some(Problem::new(*cause, *fix))
    })
}

/// Goes by the last exit that systemd has noted in the log.
pub(crate) fn of_kubelet(log: &str) -> Option<Problem> {
    let (earlier, how) = log.rsplit_once("Main process exited, ")?;
    let last_run = earlier.rsplit("Main process exited, ").next()?;
    let reason = match last_run
        .lines()
        .rfind(|line| line.contains("command failed") || line.contains("Failed to start"))
    {
        // An enabled kubelet does this until kubeadm has configured it.
        Some(line) if line.contains("config.yaml: no such file") => return None,
        Some(line) => line.split_once("err=\"").map_or(line, |(_, reason)| reason.trim_end_matches('"')),
        None => how.lines().next()?,
    };
    let fix = KUBELET.iter().find(|(words, _)| reason.contains(words)).map(|(_, fix)| *fix);
    let cause = format!("the kubelet keeps exiting: {}", reason.replace("\\\"", "\""));
    Some(Problem::new(cause, fix.unwrap_or("read `nodeseed logs DIR NODE --unit kubelet`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(problem: Option<Problem>) -> String {
        problem.map(|it| format!("{} / {}", it.cause, it.fix.unwrap())).unwrap_or_default()
    }

    #[test]
    fn kubeadms_error_is_told_and_its_warnings_are_not() {
        let warning = "\t[WARNING Hostname]: lookup s1 on 10.0.0.1:53: no such host\n";
        assert_eq!(told(of_kubeadm(&format!("{warning}something new"))), "");
        assert_eq!(
            told(of_kubeadm(&format!("{warning}\t[ERROR Port-6443]: Port 6443 is in use\n"))),
            "kubeadm's check Port-6443 failed: Port 6443 is in use / stop what listens there: `ss -ltnp` names it"
        );
        assert!(
            told(of_kubeadm("[ERROR Novel]: no")).contains("add Novel to `kubeadm.ignorePreflightErrors`")
        );
        let stuck =
            format!("{warning}error execution phase check-etcd: etcd cluster is not healthy: deadline");
        assert!(told(of_kubeadm(&stuck)).starts_with("an etcd member does not answer"));
    }

    #[test]
    fn only_the_kubelets_last_exit_counts() {
        let exit = |line: &str, how: &str| format!("{line}\nkubelet.service: Main process exited, {how}\n");
        let failed = |reason: &str| {
            exit(&format!("E01 run.go:72] \"command failed\" err=\"{reason}\""), "code=exited")
        };
        let unconfigured = failed("open /var/lib/kubelet/config.yaml: no such file or directory");
        let misspelt = failed("failed to parse kubelet flag: unknown flag: --oops");
        assert_eq!(told(of_kubelet(&format!("{misspelt}{unconfigured}"))), "");
        assert!(
            told(of_kubelet(&format!("{unconfigured}{misspelt}")))
                .contains("unknown flag: --oops / correct `kubeletExtraArgs`")
        );
        let killed = format!("{misspelt}{}", exit("I01 all is well", "code=killed, status=9/KILL"));
        assert!(
            told(of_kubelet(&killed)).starts_with("the kubelet keeps exiting: code=killed, status=9/KILL /")
        );
    }
}
