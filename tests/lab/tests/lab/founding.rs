//! Whatever happens to the founder, there is one cluster.

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Cluster, Distribution, Kubectl, Node, Run, eventually, minutes};
use serde_json::Value;

const CA: &str = "/etc/kubernetes/pki/ca.crt";
const ETCD_DATA: &str = "/var/lib/etcd/member";

fn wait_for_file(node: &Node, path: &str) -> Result<()> {
    eventually(&format!("{path} on {}", node.name()), minutes(3), || {
        Ok(node.disk_path(path).metadata().map(drop)?)
    })
}

fn journalled_stage(node: &Node) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(&node.read("/var/lib/nodeseed/journal.json")?)?["stage"]["name"].take())
}

#[test]
#[ignore = "needs the lab"]
fn neither_a_lost_nor_a_wiped_founder_makes_a_second_cluster() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let cluster =
            Cluster::init(lab, "lost", Distribution::Kubeadm, "pools: {server: {role: server, count: 3}}")?;
        cluster.configure_seed("leaseSeconds: 15")?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;
        let server = |name| cluster.machine(name, "server");
        let servers = lab.power_on([server("server-1")?, server("server-2")?, server("server-3")?])?;

        let founder = the_election_passes_on_from_a_dead_founder(&cluster, &servers)?;
        a_wiped_founder_waits_and_then_joins(&cluster, &servers, founder)
    })
}

/// Returns the server that founded the cluster in the end.
fn the_election_passes_on_from_a_dead_founder<'a>(
    cluster: &Cluster,
    servers: &'a [Node; 3],
) -> Result<&'a Node> {
    let founding = |except: &str| {
        eventually("a server to start etcd", minutes(4), || {
            let mut others = servers.iter().filter(|server| server.name() != except);
            others.find(|server| server.disk_path(ETCD_DATA).exists()).context("none has")
        })
    };
    let lost = founding("")?;
    lost.power_cut()?;
    cluster.lab.note(&format!("cut the power of the founder, {}", lost.name()));
    assert_eq!(journalled_stage(lost)?, "founding", "the cut came too late");
    let abandoned_ca = lost.read(CA)?;

    let founder = founding(lost.name())?;
    cluster.wait_for_state("established")?;
    assert_eq!(cluster.founder()?, founder.name());
    let ca = founder.read(CA)?;
    assert_ne!(ca, abandoned_ca);

    cluster.lab.note(&format!("{} has founded the cluster; {} returns", founder.name(), lost.name()));
    lost.power_on()?;
    cluster.up()?;
    cluster.kubectl().wait_for_ready_nodes(&servers.each_ref().map(Node::name))?;
    cluster.lab.wait_for_etcd_voters(&servers.each_ref())?;
    for server in servers {
        assert_eq!(server.read(CA)?, ca, "{} is in another cluster", server.name());
        cluster
            .kubectl()
            .wait_for_taints(server.name(), &["node-role.kubernetes.io/control-plane:NoSchedule"])?;
    }
    Ok(founder)
}

fn a_wiped_founder_waits_and_then_joins(
    cluster: &Cluster,
    servers: &[Node; 3],
    founder: &Node,
) -> Result<()> {
    let lab = cluster.lab;
    let others: Vec<_> = servers.iter().filter(|server| server.name() != founder.name()).collect();
    let (id, uid) = (cluster.status()?["cluster"].take(), cluster.kubectl().cluster_uid()?);
    let former = lab.etcd_members(founder)?.into_iter().find(|member| member.name == founder.name());
    let former = former.context("the founder is no member")?;

    lab.note("wiping the founder and the seed, with the other servers out of the reach of both");
    founder.power_cut()?;
    lab.partition(&[founder], &others)?;
    others.iter().try_for_each(|other| lab.partition_from_host(other))?;
    cluster.empty_seed()?;
    cluster.start_seed()?;
    founder.reimage()?;
    founder.wait_until_waiting_for("refilled")?;
    let open = cluster.command("open", &[])?.outcome()?;
    assert!(open.code != Some(0) && open.stderr.contains("servers refill an emptied seed"), "{open:?}");
    assert_eq!(cluster.status()?["state"], "closed");
    assert_eq!(journalled_stage(founder)?, "blank");

    lab.note("the other servers reach the seed again, but not the founder");
    founder.power_cut()?;
    lab.heal()?;
    lab.partition(&[founder], &others)?;
    founder.power_on()?;
    assert_eq!(cluster.wait_for_state("established")?["cluster"], id);
    let status = founder.wait_for_status("joining", |status| status["step"] == "joining")?;
    assert!(status["cluster"] == id && status["healthy"] == false, "{status}");
    assert!(!founder.exists(ETCD_DATA)?);

    lab.note("the partition heals");
    lab.heal()?;
    assert_eq!(founder.wait_until_joined()?["cluster"], id);
    assert!(!lab.wait_for_etcd_voters(&servers.each_ref())?.contains(&former));
    let kubectl = Kubectl::on(founder);
    kubectl.wait_for_return(founder)?;
    kubectl.wait_for_ready_nodes(&servers.each_ref().map(Node::name))?;
    assert_eq!(kubectl.cluster_uid()?, uid);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_founder_killed_at_each_step_finishes_the_same_cluster() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let pools = "pools: {server: {role: server, count: 1}, agent: {role: agent, count: 1}}";
        let cluster = Cluster::init(lab, "killed", Distribution::Kubeadm, pools)?;
        // The claim has to outlast every interruption.
        cluster.configure_seed("leaseSeconds: 600")?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;
        let [founder, agent] =
            lab.power_on([cluster.machine("server", "server")?, cluster.machine("agent", "agent")?])?;

        wait_for_file(&founder, "/etc/kubernetes/admin.conf")?;
        founder.crash_nodeseed()?;
        lab.note("killed nodeseed once it had certificates");
        let ca = founder.read(CA)?;

        wait_for_file(&founder, ETCD_DATA)?;
        founder.power_cut()?;
        lab.note("cut the power once etcd had data");
        assert_eq!(journalled_stage(&founder)?, "founding", "the cut came too late");
        founder.power_on()?;

        // kubeadm runs only under a renewed claim, and with the seed gone the founder stays at its publish.
        eventually("kubeadm to run again", minutes(3), || founder.exec(&["pgrep", "-f", "kubeadm init"]))?;
        cluster.stop_seed();
        let id =
            founder.wait_for_status("publishing", |status| status["step"] == "publishing")?["cluster"].take();
        let uid = Kubectl::on(&founder).cluster_uid()?;
        founder.crash_nodeseed()?;
        lab.note("killed nodeseed as it was publishing");
        assert_eq!(agent.status()?["joined"], false);

        cluster.start_seed()?;
        cluster.up()?;
        let kubectl = cluster.kubectl();
        kubectl.wait_for_ready_nodes(&["agent", "server"])?;
        assert_eq!((cluster.status()?["cluster"].take(), kubectl.cluster_uid()?), (id, uid));
        assert_eq!(founder.read(CA)?, ca);

        lab.note("running nodeseed again on the finished nodes");
        [&founder, &agent].into_iter().try_for_each(running_again_changes_nothing)?;

        a_late_server_joins_once_through_power_cuts(&cluster, &founder)
    })
}

fn a_late_server_joins_once_through_power_cuts(cluster: &Cluster, founder: &Node) -> Result<()> {
    let lab = cluster.lab;
    // kubeadm's own way to share the keys lapses after two hours; here there is nothing to lapse.
    assert!(cluster.kubectl().get(&["secret", "--namespace=kube-system", "kubeadm-certs"]).is_err());
    let [late] = lab.power_on([cluster.machine("late", "server")?])?;
    wait_for_file(&late, "/etc/kubernetes/manifests/etcd.yaml")?;
    late.power_cut()?;
    lab.note("cut a joining server's power once etcd had its member");
    assert_eq!(journalled_stage(&late)?, "joining", "the cut came too late");
    late.power_on()?;

    eventually("the joining server to vote", minutes(5), || {
        let members = lab.etcd_members(founder)?;
        ensure!(members.iter().any(|member| member.name == "late" && !member.is_learner), "{members:?}");
        Ok(())
    })?;
    late.power_cut()?;
    lab.note("cut it again as soon as it voted, which takes the quorum away");
    late.power_on()?;
    late.wait_until_joined()?;
    lab.wait_for_etcd_voters(&[founder, &late])?;
    cluster.kubectl().wait_for_ready_nodes(&["agent", "late", "server"])
}

fn running_again_changes_nothing(node: &Node) -> Result<()> {
    let services = || node.exec(&["systemctl", "show", "--property=InvocationID", "kubelet", "containerd"]);
    node.wait_until_joined()?;
    let before = services()?;
    node.exec(&["systemctl", "stop", "nodeseed"])?;
    node.changes_no_file(|| {
        // Without the old status, only the new process can say that the node is healthy.
        node.sh("rm -rf /run/nodeseed; systemctl start nodeseed")?;
        node.wait_until_joined().map(drop)
    })?;
    ensure!(services()? == before, "a service has been restarted on {}", node.name());
    Ok(())
}
