//! k3s in each topology: on the double in its strict mode or, with `tests/run --k3s`, on a real binary.

use std::fs;

use anyhow::{Context, Result, ensure};
use k3s_double::mirror::{Faults, Mirror};
use k3s_double::release;
use nodeseed_lab::Distribution::K3s;
use nodeseed_lab::{
    Background, Cluster, Fleet, HOST, HOST_NAME, HOST_V6, Image, KUBERNETES_VERSION, Kubectl, Lab, Machine,
    Network, Node, Run, cloud_config, eventually, k3s_program, minutes, real_k3s,
};
use serde_json::{Value, json};

use crate::datastore::external_etcd;
use crate::disks::{k3s_never_starts_empty, secrets_are_not_in_clear};
use crate::metadata::k3s_starts_only_with_pods_blocked;
use crate::secrets::Secrets;

const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const SERVER_TOKEN: &str = "/var/lib/rancher/k3s/server/token";

const POOLS: &str = r#"
pools:
  server:
    role: server
    count: 3
    kubeconfig: {users: [pi]}
  agent:
    role: agent
    count: 1
    labels: {disk: ssd, node-role.kubernetes.io/worker: ""}
    taints: ["team=data:NoSchedule"]
    files: [{path: /etc/greeting, content: "hello\n", mode: "0644"}]
    hooks:
      preJoin: ["cat /etc/greeting >/root/hooks"]
      joined: ["echo $NODESEED_NAME joined >>/root/hooks"]
"#;

#[test]
#[ignore = "needs the lab"]
fn three_servers_and_an_agent_install_from_a_mirror_and_readmit_a_reimaged_server() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let mut secrets = Secrets::watch(lab);
        let mirror = mirror_with_a_stable_channel(lab)?;
        // The agent would exit on `disable`, if it were given it.
        let head = "version: stable\nk3s: {configMode: '0644', config: {disable: [traefik]}}";
        let settings = format!("{head}\nartifacts: {{mirror: '{}'}}{POOLS}", mirror.url());
        let cluster = Cluster::init(lab, "demo", K3s, &settings)?;
        let blank =
            |name, pool| anyhow::Ok(strict(Machine::new(name, &cluster.user_data(pool)?).image(Image::K3s)));
        // This k3s can only name its release, so a node that keeps it does not come up.
        let outdated = |name, pool| {
            let k3s = "#!/bin/sh\necho k3s version v1.31.1+k3s1\n";
            anyhow::Ok(blank(name, pool)?.file("/usr/local/bin/k3s", 0o755, k3s))
        };
        cluster.start_seed()?;
        let servers = lab.power_on([
            outdated("server-1", "server")?,
            blank("server-2", "server")?,
            blank("server-3", "server")?,
        ])?;
        let [agent] = lab.power_on([outdated("agent-1", "agent")?])?;
        cluster.up()?;

        let (kubectl, names) = (cluster.kubectl(), ["agent-1", "server-1", "server-2", "server-3"]);
        let members = voters(&servers[0])?;
        kubectl.wait_for_ready_nodes(&names)?;
        kubectl.wait_for_labels("agent-1", &["disk=ssd", "node-role.kubernetes.io/worker="])?;
        kubectl.wait_for_taints("agent-1", &["team=data:NoSchedule"])?;
        assert_eq!(agent.read("/root/hooks")?, "hello\nagent-1 joined\n");
        assert_eq!(servers[1].sh_as("pi", "stat -c '%U %a' .kube/config")?, "pi 600\n");
        assert_eq!(servers[1].sh_as("pi", "bash -ic 'kubectl get nodes --output=name'")?.lines().count(), 4);
        // With `cluster-init` a removed founder would found again.
        eventually("every server to name another", minutes(1), || {
            let mut configs = servers.iter().map(config).collect::<Result<Vec<_>>>()?.into_iter();
            ensure!(
                configs.all(|it| it["cluster-init"].is_null() && it["server"].is_string()),
                "one does not"
            );
            Ok(())
        })?;

        for file in [SERVER_TOKEN, "/etc/rancher/k3s/agent-token"] {
            let token = servers[0].read(file)?;
            let password = token.trim().rsplit(':').next().unwrap_or_default();
            assert!(
                holds(&servers[0], password)? && !holds(&agent, password)?,
                "{file} has reached the agent"
            );
            secrets.add(file, password);
        }
        secrets_are_not_in_clear(&servers[2], "/var/lib/rancher/k3s/server/db")?;
        Kubectl::on(&servers[1]).get(&["secret", "canary"])?;
        secrets.gather(&cluster, &[])?;
        secrets.check_none_leaked(&cluster)?;

        // The founder is the one that would start a second cluster, and the channel has moved on since.
        lab.note("re-imaging the founder");
        let uid = kubectl.cluster_uid()?;
        release::set_channel(&lab.dir().join("mirror/k3s"), "stable", "v1.99.0+k3s1")?;
        let reimaged = founder(&servers)?;
        reimaged.reimage()?;
        let member = reimaged.disk_path("/var/lib/rancher/k3s/server/db/etcd/member/wal");
        eventually("its join to be under way", minutes(6), || Ok(fs::metadata(&member)?))?;
        reimaged.reboot()?;
        reimaged.wait_until_joined()?;
        let after = voters(reimaged)?;
        assert_eq!(after.iter().filter(|id| members.contains(id)).count(), 2, "{members:?} became {after:?}");
        Kubectl::on(reimaged).wait_for_ready_nodes(&names)?;
        assert_eq!(Kubectl::on(reimaged).cluster_uid()?, uid);
        check_no_violations(lab)
    })
}

#[test]
#[ignore = "needs the lab"]
fn two_tainted_servers_share_an_external_etcd_behind_haproxy() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let _etcd = external_etcd(lab)?;
        let pem = |name: &str| json!({"file": lab.home().join(name)});
        let settings = json!({
            "endpoint": format!("{HOST_NAME}:8443"),
            "apiPort": 7443,
            "datastore": {
                "endpoint": format!("https://{HOST}:2379"), "ca": pem("ca.crt"), "cert": pem("etcd.crt"), "key": pem("etcd.key"),
            },
            "pools": {"server": {"role": "server", "count": 2, "taints": ["CriticalAddonsOnly=true:NoExecute"]}},
        });
        let cluster = Cluster::init(lab, "demo", K3s, &settings.to_string())?;
        cluster.start_seed()?;
        let machine = |name| cluster.machine(name, "server").map(strict);
        let servers = lab.power_on([machine("server-1")?, machine("server-2")?])?;
        let _haproxy = haproxy(lab, &servers)?;
        cluster.up()?;

        let kubectl = cluster.kubectl();
        let server = kubectl.run(&["config", "view", "--minify", "--output=jsonpath={..server}"])?;
        assert_eq!(server, format!("https://{HOST_NAME}:8443"));
        kubectl.wait_for_ready_nodes(&["server-1", "server-2"])?;
        for server in &servers {
            kubectl.wait_for_taints(server.name(), &["CriticalAddonsOnly=true:NoExecute"])?;
            assert!(!server.exists("/var/lib/rancher/k3s/server/db/etcd/member")?);
        }

        servers[0].exec(&["curl", "--silent", "--insecure", "https://127.0.0.1:7444/readyz"])?;
        let uid = kubectl.cluster_uid()?;
        founder(&servers)?.power_cut()?;
        assert_eq!(kubectl.cluster_uid()?, uid);
        check_no_violations(lab)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_standalone_server_under_systemd_takes_an_agent_that_joins_by_document() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let server = standalone(lab, K3s.machine("solo", &cloud_config(&standalone_document()?)))?;
        let token = server.exec(&["k3s", "token", "create"])?;
        let document = |token: &str| {
            let join = json!({"endpoint": server.address(), "token": token.trim()});
            let head = "apiVersion: nodeseed/v1\nkind: Node\nrole: agent\ndistribution: k3s\nversion: stable";
            format!("{head}\njoin: {join}\n")
        };
        let wrong = format!("{}::abcdef.0123456789abcdef", token.split("::").next().unwrap_or_default());
        let [agent] = lab.power_on([strict(K3s.machine("helper", &cloud_config(&document(&wrong))))])?;
        agent.wait_for_status("told that its token is wrong", |status| {
            status["problem"]["fix"].as_str().is_some_and(|fix| fix.contains("token"))
        })?;
        agent.write("/etc/nodeseed/config.yaml", 0o600, document(&token))?;
        agent.crash_nodeseed()?;
        agent.wait_until_joined()?;
        Kubectl::on(&server).wait_for_ready_nodes(&["helper", "solo"])?;

        agent.exec(&["k3s-agent-uninstall.sh"])?;
        let left = "find /usr/local/bin /etc/systemd/system /etc/rancher /var/lib/rancher ! -type d";
        assert_eq!(
            agent.sh(&format!("{left} | grep -E 'k3s|rancher|kubectl' || true; pgrep k3s || true"))?,
            ""
        );
        check_no_violations(lab)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_standalone_server_runs_under_openrc() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let server = standalone(lab, K3s.machine("solo", &standalone_document()?).image(Image::OpenRc))?;
        server.sh(STAND_IN_PODS)?;
        let pods =
            || server.sh("pgrep --list-full --runstates=S,R sleep | grep -o '[0-9]*d$' | sort || true");
        eventually("the stand-ins", minutes(1), || {
            ensure!(pods()? == "1d\n2d\n", "they do not run");
            Ok(())
        })?;
        server.sh(ONLY_ITS_OWN_IPTABLES)?;
        server.exec(&["k3s-killall.sh"])?;
        assert!(!server.sh("xtables-nft-multi iptables-save")?.contains("KUBE-LEFT"));
        assert_eq!(pods()?, "2d\n");
        assert!(!server.exists("/sys/class/net/cni0")? && !server.exists("/run/k3s/pod/mounted")?);
        assert_eq!(server.sh("pgrep -l 'k3s|kube-apiserver' | grep -v killall || true")?, "");
        check_no_violations(lab)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_renewal_restarts_kube_vip() -> Result<()> {
    nodeseed_lab::test(|lab| {
        // Only the double runs a pod without its image.
        if real_k3s().is_some() {
            return Ok(());
        }
        let settings = "{cluster: {addons: {kubeVip: {address: 10.77.0.200}}}}";
        let [server] = lab.power_on([K3s.machine("solo", &K3s.standalone_user_data("home", settings)?)])?;
        server.wait_until_joined()?;
        let started = || server.read("/run/k3s/double/pods/nodeseed-kube-vip.yaml");
        let before = eventually("its pod", minutes(1), started)?;

        let request = "req -x509 -newkey ed25519 -noenc -days 365 -subj /O=system:masters/CN=system:admin \
                       -addext basicConstraints=CA:FALSE -CA client-ca.crt -CAkey client-ca.key -keyout old.key -out old.crt";
        let tls = "/var/lib/rancher/k3s/server/tls";
        lab.command("openssl")
            .args(request.split(' '))
            .current_dir(server.disk_path(tls))
            .envs([
                ("LD_PRELOAD", "/usr/lib/x86_64-linux-gnu/faketime/libfaketime.so.1"),
                ("FAKETIME", "-360d"),
            ])
            .run()?;
        server.sh(&format!(
            "cd {tls}; kubectl --kubeconfig=/etc/rancher/k3s/k3s.yaml config set-credentials default --embed-certs \
             --client-certificate=old.crt --client-key=old.key; systemctl restart nodeseed"
        ))?;
        eventually("a new pod", minutes(3), || {
            ensure!(started()? != before, "it is the old one");
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_server_and_an_agent_form_a_cluster_on_ipv6_alone() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let pools = "pools: {server: {role: server, count: 1}, agent: {role: agent, count: 1}}";
        let cluster = Cluster::init_with_seed_at(&format!("[{HOST_V6}]"), lab, "demo", K3s, pools)?;
        cluster.start_seed()?;
        let machine = |name| anyhow::Ok(strict(cluster.machine(name, name)?.network(Network::Ipv6Only)));
        let nodes = lab.power_on([machine("server")?, machine("agent")?])?;
        cluster.up()?;

        cluster.kubectl().wait_for_ready_nodes(&["agent", "server"])?;
        for node in &nodes {
            let found = cluster.kubectl().get(&["node", node.name()])?;
            assert_eq!(found["status"]["addresses"][0]["address"], node.address().to_string());
        }
        assert_eq!(config(&nodes[1])?["server"], format!("https://[{}]:6443", nodes[0].address()));
        check_no_violations(lab)
    })
}

/// Each trouble is made by one of the double's switches, or by what it has of k3s's ways.
#[test]
#[ignore = "needs the lab"]
fn nodes_get_past_or_name_the_ways_in_which_k3s_goes_wrong() -> Result<()> {
    nodeseed_lab::test(|lab| {
        if real_k3s().is_some() {
            lab.note("SKIPPED: it needs the double's switches");
            return Ok(());
        }
        let fleet = Fleet::open(lab, K3s, "")?;
        let switch = |name: &str| format!("/etc/k3s-double/{name}");
        let [server, agent] = lab.power_on([
            strict(fleet.machine("s1")?).file(&switch("fault-sandbox"), 0o644, ""),
            strict(fleet.machine("a1")?).file(&switch("hold-registration"), 0o644, ""),
        ])?;
        let is_troubled = |node: &Node, words: &str| {
            node.wait_for_status(words, |status| status["problem"].to_string().contains(words))
        };
        is_troubled(&server, "no pod can start on this node")?;
        assert_eq!(fleet.cluster.command("up", &["--timeout=3s"])?.outcome()?.code, Some(3));
        server.exec(&["rm", &switch("fault-sandbox")])?;

        lab.note("an agent has its certificate, and no Node, when its power is cut");
        eventually("its certificate", minutes(3), || {
            agent.read("/var/lib/rancher/k3s/agent/client-kubelet.crt")
        })?;
        agent.exec(&["systemctl", "stop", "nodeseed", "k3s-agent"])?;
        agent.exec(&["rm", &switch("hold-registration")])?;
        agent.reboot()?;
        fleet.wait_for(&[&server, &agent])?;
        agent.power_cut()?;

        lab.note("a server joins by a document, at the second address of its interface");
        let join = json!({"endpoint": server.address(), "token": server.read(SERVER_TOKEN)?.trim()});
        let document = format!(
            "{{apiVersion: nodeseed/v1, kind: Node, role: server, distribution: k3s, version: stable, join: {join}, \
             node: {{address: 10.77.0.200, k3s: {{config: {{secrets-encryption: true}}}}}}}}"
        );
        // etcd lets a peer in only from the address in its certificate.
        let address = "[Service]\nType=oneshot\nExecStart=ip address add 10.77.0.200/24 dev eth0\n\
                       ExecStart=ip route replace 10.77.0.0/24 dev eth0 src 10.77.0.200\n";
        let broken = json!({"node": {"k3s": {"config": {"kube-apiserver-arg": ["no-such-flag=1"]}}}});
        let [second, lone] = lab.power_on([
            strict(K3s.machine("second", &cloud_config(&document)).service("address", address)),
            K3s.machine("lone", &K3s.standalone_user_data("lone", &broken.to_string())?),
        ])?;
        second.wait_until_joined()?;
        let password = |node: &Node| {
            anyhow::Ok(
                node.read("/var/lib/rancher/k3s/server/agent-token")?.rsplit(':').next().map(String::from),
            )
        };
        assert_eq!(password(&second)?, password(&server)?);
        let annotations = Kubectl::on(&server).get(&["node", "second"])?["metadata"]["annotations"].take();
        assert_eq!(annotations["flannel.alpha.coreos.com/public-ip"], "10.77.0.200");
        is_troubled(&lone, "k3s keeps exiting: Shutdown request received")?;
        check_no_violations(lab)
    })
}

/// What a pod of k3s leaves, and a container of another runtime. The double runs no pods.
const STAND_IN_PODS: &str = "
cp /bin/sh /opt/containerd-shim-runc-v2
setsid -f /opt/containerd-shim-runc-v2 -c 'sleep 1d; :' /run/k3s/containerd/containerd.sock >/dev/null 2>&1
setsid -f /opt/containerd-shim-runc-v2 -c 'sleep 2d; :' /run/containerd/containerd.sock >/dev/null 2>&1
mount --mkdir -t tmpfs none /run/k3s/pod
touch /run/k3s/pod/mounted
test -e /sys/class/net/cni0 || ip link add cni0 type bridge";

const ONLY_ITS_OWN_IPTABLES: &str = "
xtables-nft-multi iptables --new-chain KUBE-LEFT
own=/var/lib/rancher/k3s/data/current/bin/aux
mkdir -p $own
for program in iptables-save iptables-restore; do
  rm /usr/sbin/$program
  ln -sf /usr/sbin/xtables-nft-multi $own/$program
done";

const AWKWARD: &str = r#"a "b" $HOME `id` \n it's"#;

fn standalone_document() -> Result<String> {
    let node = json!({"labels": {"node-role.kubernetes.io/worker": ""}, "env": {"AWKWARD": AWKWARD}});
    K3s.standalone_document("home", &json!({"node": node}).to_string())
}

/// Boots a server that needs no seed, and checks it before and after a reboot.
fn standalone(lab: &Lab, machine: Machine) -> Result<Node> {
    let [server] = lab.power_on([strict(machine)])?;
    server.wait_until_joined()?;
    let kubectl = Kubectl::on(&server);
    kubectl.wait_for_ready_nodes(&["solo"])?;
    kubectl.wait_for_labels("solo", &["node-role.kubernetes.io/worker="])?;
    assert!(!server.exists("/var/lib/rancher/k3s/server/db/etcd/member")?);
    let uid = kubectl.cluster_uid()?;

    // k3s itself writes its kubeconfig at each start, and the first backup may come at any time.
    let ours = "find /etc /usr/local/bin /var/lib/nodeseed ! -type d ! -name k3s.yaml ! -name '*backup*' \\( -path '*k3s*' -o -path '*nodeseed*' \\)";
    let stamps = || server.sh(&format!("{ours} -printf '%p %m %T@\\n' | sort"));
    let before = stamps()?;
    server.reboot()?;
    server.wait_until_joined()?;
    assert_eq!(kubectl.cluster_uid()?, uid);
    assert_eq!(stamps()?, before);
    let environment = server.sh("cat /proc/$(pgrep --oldest --full '^[^ ]*k3s[ -]server')/environ")?;
    assert!(
        environment.split('\0').any(|variable| variable == format!("AWKWARD={AWKWARD}")),
        "{environment}"
    );
    drop(kubectl);
    k3s_starts_only_with_pods_blocked(&server)?;
    k3s_never_starts_empty(&server)?;
    Ok(server)
}

fn strict(machine: Machine) -> Machine {
    machine.file("/etc/k3s-double/strict", 0o644, "")
}

/// The double notes the mistakes that k3s would let pass.
fn check_no_violations(lab: &Lab) -> Result<()> {
    for node in lab.nodes() {
        let noted = fs::read_to_string(node.disk_path("/etc/k3s-double/violations")).unwrap_or_default();
        ensure!(noted.is_empty(), "on {}: {noted}", node.name());
    }
    Ok(())
}

fn founder(servers: &[Node]) -> Result<&Node> {
    let published = |server: &&Node| server.journal("nodeseed").is_ok_and(|log| log.contains(": publishing"));
    servers.iter().find(published).context("no server has published")
}

fn config(node: &Node) -> Result<Value> {
    Ok(serde_yaml::from_str(&node.read(CONFIG)?)?)
}

/// The ids of etcd's three members, all of which must vote already.
fn voters(server: &Node) -> Result<Vec<u64>> {
    let info =
        server.command(&["curl", "--silent", "--insecure", "https://127.0.0.1:6443/db/info"])?.json()?;
    let members = info["members"].as_array().context("no members")?;
    ensure!(
        members.len() == 3 && members.iter().all(|member| member["isLearner"] != true),
        "etcd has {info}"
    );
    members.iter().map(|member| member["ID"].as_u64().context("a member has no id")).collect()
}

fn holds(node: &Node, secret: &str) -> Result<bool> {
    let mut grep =
        node.command(&["grep", "-rqsF", "--devices=skip", "--file=-", "/etc", "/root", "/run", "/var"])?;
    Ok(grep.feed(secret)?.outcome()?.code == Some(0))
}

fn mirror_with_a_stable_channel(lab: &Lab) -> Result<Mirror> {
    let version = match real_k3s() {
        Some(k3s) => {
            lab.command(k3s).arg("--version").run()?.split(' ').nth(2).context("no version")?.to_owned()
        }
        None => format!("{KUBERNETES_VERSION}+k3s1"),
    };
    let root = lab.dir().join("mirror");
    release::lay_out(&root.join("k3s"), &version, &k3s_program())?;
    release::set_channel(&root.join("k3s"), "stable", &version)?;
    Ok(Mirror::start((HOST, 0).into(), root, Faults { cut_first: 1, ..Faults::default() })?)
}

/// It accepts connections from the start, when no server is behind it yet.
fn haproxy(lab: &Lab, servers: &[Node]) -> Result<Background> {
    let mut text = format!(
        "listen api\n mode tcp\n bind {HOST}:8443\n timeout connect 2s\n timeout client 5m\n timeout server 5m\n"
    );
    for server in servers {
        text += &format!(" server {} {}:7443 check inter 250ms\n", server.name(), server.address());
    }
    fs::write(lab.home().join("haproxy.cfg"), text)?;
    lab.spawn("haproxy", lab.command("haproxy").args(["-db", "-f", "haproxy.cfg"]))
}
