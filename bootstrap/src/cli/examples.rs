//! The examples that end each command's help and manual page.

use clap::Command;

/// The words of a command, then what each example does and its line.
const EXAMPLES: &[(&str, &[(&str, &str)])] = &[
    (
        "",
        &[
            (
                "Make a cluster directory",
                "nodeseed init demo --seed https://10.0.0.5:9443 --distribution k3s",
            ),
            ("With the seed running and the machines booting, bring the cluster up", "nodeseed up demo"),
            ("Roll out a change to demo/cluster.yaml", "nodeseed apply demo"),
        ],
    ),
    (
        "init",
        &[
            ("A k3s cluster", "nodeseed init demo --seed https://10.0.0.5:9443 --distribution k3s"),
            (
                "A kubeadm cluster of a certain version",
                "nodeseed init demo --seed https://10.0.0.5:9443 --distribution kubeadm --version v1.33.4",
            ),
        ],
    ),
    (
        "import",
        &[("Move over from a playbook", "nodeseed import inventory.yml demo --seed https://10.0.0.5:9443")],
    ),
    (
        "render",
        &[
            ("After adding a pool", "nodeseed render demo"),
            ("Add our part to a cloud-config of your own", "nodeseed render demo --merge mine.yaml"),
            ("For Flatcar or Fedora CoreOS", "nodeseed render demo --format ignition"),
            ("For a program, such as Terraform", "nodeseed render demo --pool agent --json"),
            (
                "For agents that boot from the network",
                "nodeseed render demo --format ipxe --pool agent --url http://10.0.0.5/agent --out www/agent",
            ),
        ],
    ),
    (
        "up",
        &[
            ("Wait until every pool has its count", "nodeseed up demo"),
            ("In a pipeline", "nodeseed up demo --timeout 15m --kubeconfig demo/kubeconfig"),
        ],
    ),
    (
        "open",
        &[
            ("Let a server create the cluster, and return at once", "nodeseed open demo"),
            ("Wait for a seed that is still booting", "nodeseed open demo --timeout 10m"),
            ("Create a new cluster after every server and backup was lost", "nodeseed open demo --replace"),
        ],
    ),
    (
        "status",
        &[
            ("See where each node stands", "nodeseed status demo"),
            ("Keep watching", "nodeseed status demo --watch"),
            ("Read one node's steps and log", "nodeseed status demo --node agent-7"),
            ("Find the slow step", "nodeseed status demo --html timeline.html"),
            ("For a program", "nodeseed status demo --json"),
        ],
    ),
    (
        "kubeconfig",
        &[
            ("Merge it into ~/.kube/config", "nodeseed kubeconfig demo"),
            ("Keep it in a file of its own", "nodeseed kubeconfig demo --kubeconfig demo/kubeconfig"),
        ],
    ),
    (
        "apply",
        &[
            ("See what would change, and which pools would restart", "nodeseed apply demo --dry-run"),
            ("Roll it out", "nodeseed apply demo"),
            ("Have a pipeline fail if the cluster has drifted", "nodeseed apply demo --dry-run --exit-code"),
        ],
    ),
    (
        "remove",
        &[
            ("Take out two agents", "nodeseed remove demo agent-7 agent-8"),
            ("Never break a disruption budget", "nodeseed remove demo agent-7 --deadline never"),
        ],
    ),
    (
        "rotate",
        &[
            ("After an agent's user-data has leaked", "nodeseed rotate demo agent"),
            ("Encrypt every Secret with a new key", "nodeseed rotate demo secrets"),
        ],
    ),
    (
        "logs",
        &[
            ("See why a node has not joined", "nodeseed logs demo agent-7"),
            ("Follow its container runtime", "nodeseed logs demo agent-7 --unit containerd --follow"),
        ],
    ),
    (
        "support",
        &[("Gather all that someone else would ask for", "nodeseed support demo --out support.tar.gz")],
    ),
    (
        "approve",
        &[
            ("Who waits", "nodeseed approve demo"),
            ("Admit the machine whose console shows this code", "nodeseed approve demo 7KQ2-M9XD-04TB"),
            (
                "The same for a server that is not listed",
                "nodeseed approve demo 7KQ2-M9XD-04TB --pool server",
            ),
            ("Admit by TPM and AWS role while no server does", "nodeseed approve demo --watch"),
        ],
    ),
    (
        "reinstall",
        &[
            (
                "A machine that has stopped at a disk which is not blank",
                "nodeseed reinstall demo 7KQ2-M9XD-04TB",
            ),
            ("A node, after `nodeseed remove`", "nodeseed reinstall demo r1-07"),
        ],
    ),
    (
        "reboot",
        &[
            ("Every node, one after another", "nodeseed reboot demo"),
            ("One pool", "nodeseed reboot demo --pool agent"),
            ("A node whose kubelet hangs", "nodeseed reboot demo agent-7 --now"),
        ],
    ),
    (
        "access",
        &[
            ("Let a pipeline look", "nodeseed access demo grant ci --role view --out ci.kubeconfig"),
            ("Take that back", "nodeseed access demo revoke ci"),
        ],
    ),
    (
        "access grant",
        &[(
            "For a week",
            "nodeseed access demo grant on-call --role admin --ttl 7d --out on-call.kubeconfig",
        )],
    ),
    ("access list", &[("See whose end is near", "nodeseed access demo list")]),
    (
        "access revoke",
        &[("After a laptop with your own kubeconfig was lost", "nodeseed access demo revoke operator")],
    ),
    (
        "node",
        &[
            ("See why this machine has not joined", "nodeseed node status"),
            ("Check it without changing it", "sudo nodeseed node doctor"),
        ],
    ),
    (
        "node run",
        &[
            ("What the service runs", "sudo nodeseed node run"),
            ("With this document, and no other source", "sudo nodeseed node run --config node.yaml"),
        ],
    ),
    (
        "node adopt",
        &[("On a server that a playbook built", "sudo nodeseed node adopt --config server.user-data")],
    ),
    ("node wait", &[("In a script that needs the node to have joined", "nodeseed node wait --timeout 10m")]),
    (
        "node status",
        &[
            ("See its step, and what it waits for", "nodeseed node status"),
            ("For a program", "nodeseed node status --json"),
        ],
    ),
    (
        "node doctor",
        &[
            ("Check this machine", "sudo nodeseed node doctor"),
            (
                "Check it for a document that it does not have yet",
                "sudo nodeseed node doctor --config node.yaml",
            ),
        ],
    ),
    (
        "backup",
        &[
            ("Take one now", "nodeseed backup demo"),
            ("See what there is, also with no cluster", "nodeseed backup demo --list"),
            ("Check the newest", "nodeseed backup demo --verify"),
        ],
    ),
    (
        "restore",
        &[
            ("See what would be used, and what is lost", "nodeseed restore demo --dry-run"),
            ("Two of three servers are destroyed", "nodeseed restore demo --gone server-2 server-3"),
            ("From a copy, also while the cluster runs", "nodeseed restore demo --from copy.backup"),
        ],
    ),
    ("node backup", &[("Before a risky change", "sudo nodeseed node backup")]),
    ("node restore", &[("On a new machine", "sudo nodeseed node restore copy.backup --key backup.key")]),
    (
        "node accept-disks",
        &[("After restoring etcd from a snapshot by hand", "sudo nodeseed node accept-disks")],
    ),
    (
        "node block-pods",
        &[("After something has flushed the routing rules", "sudo nodeseed node block-pods")],
    ),
    ("node stop-api-server", &[("As systemd does at a power-off", "sudo nodeseed node stop-api-server")]),
    ("node leave", &[("Give disruption budgets two minutes", "sudo nodeseed node leave --deadline 2m")]),
    (
        "node bake",
        &[
            ("In a Containerfile or a Packer build", "nodeseed node bake --cluster demo"),
            (
                "Into an image that is mounted here",
                "sudo nodeseed node bake --distribution k3s --version v1.34.3+k3s1 --root /mnt",
            ),
        ],
    ),
    (
        "node reset",
        &[
            ("Start over, and join again at the next boot", "sudo nodeseed node reset --keep-document"),
            ("Before taking an image", "sudo nodeseed node reset --yes --for-image"),
        ],
    ),
    (
        "plan",
        &[
            ("The founder's steps", "nodeseed plan demo/server.user-data --cluster demo"),
            (
                "An agent's files, written under files/",
                "nodeseed plan demo/agent.user-data --cluster demo --out files",
            ),
            ("The add-ons' objects", "nodeseed plan demo/server.user-data --cluster demo --addons"),
        ],
    ),
    (
        "artifacts",
        &[
            ("List the files and container images", "nodeseed artifacts demo"),
            ("Download them for two architectures", "nodeseed artifacts demo --out site --arch amd64,arm64"),
        ],
    ),
    (
        "validate",
        &[
            ("A cluster directory", "nodeseed validate demo"),
            ("User-data, for a program", "nodeseed validate demo/agent.user-data --json"),
        ],
    ),
    (
        "schema",
        &[
            ("For an editor that is to check cluster.yaml", "nodeseed schema > cluster.schema.json"),
            ("For node documents", "nodeseed schema node > node.schema.json"),
        ],
    ),
    (
        "completions",
        &[
            ("For bash", "nodeseed completions bash > ~/.local/share/bash-completion/completions/nodeseed"),
            ("For fish", "nodeseed completions fish > ~/.config/fish/completions/nodeseed.fish"),
        ],
    ),
    ("man", &[("Where no package has installed them", "nodeseed man ~/.local/share/man/man1")]),
];

/// `words` lead to the command, and are empty for the program itself.
pub(super) fn of(words: &str) -> &'static [(&'static str, &'static str)] {
    EXAMPLES.iter().find(|(own, _)| *own == words.trim()).map_or(&[], |(_, examples)| examples)
}

/// Gives the command, and all below it, their examples.
pub(super) fn add_to(command: Command, words: &str) -> Command {
    let examples = of(words).iter().map(|(purpose, line)| format!("\n  # {purpose}\n  {line}"));
    let heading = *command.get_styles().get_header();
    command
        .after_help(format!("{heading}Examples:{heading:#}{}", examples.collect::<String>()))
        .mut_subcommands(|below| {
            let words = format!("{words} {}", below.get_name());
            add_to(below, &words)
        })
}
