//! A server's disks come late, go missing and come back, and it never serves anything but its own data.

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Kubectl, Machine, Node, Run, eventually, minutes};
use serde_json::json;

/// A folder stands for etcd's disk. It is new, and comes later than the node could have founded.
const LATE_DISK: [&str; 6] = [
    "sleep 20",
    "mkdir -p /srv/disk/lost+found /var/lib/etcd",
    "echo '/srv/disk /var/lib/etcd none bind 0 0' >>/etc/fstab",
    "mount /var/lib/etcd",
    "nodeseed node wait",
    "kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes --output=name >/root/seen",
];
/// The runtime needs a file system that is no overlay, so its disk is a folder of the one that it has.
const RUNTIMES_DISK: &str = r#"
cd /var/lib/containerd
[ ! -e on-its-disk ] || exit 0
if [ ! -d disk ]; then mkdir disk; mv io.* disk; touch disk/on-its-disk; fi
mount --bind disk .
pgrep -l 'containerd|kubelet' >>/root/running-at-boot || echo nothing >>/root/running-at-boot
"#;

#[test]
#[ignore = "needs the lab"]
fn a_kubeadm_server_starts_only_on_its_own_data() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let settings = json!({"node": {"hooks": {"boot": [RUNTIMES_DISK]}}}).to_string();
        let document = Distribution::Kubeadm.standalone_user_data("home", &settings)?;
        let user_data = format!("{document}runcmd: {}\n", json!(LATE_DISK));
        let [server] = lab.power_on([Machine::new("solo", &user_data)])?;
        server.wait_until_joined()?;
        server.wait_for_boot()?;
        assert_eq!(server.read("/root/seen")?, "node/solo\n");
        assert_eq!(server.sh("ls /srv/disk")?, "lost+found\nmember\n");
        secrets_are_not_in_clear(&server, "/srv/disk")?;
        let uid = Kubectl::on(&server).cluster_uid()?;

        lab.note("booting without etcd's disk");
        server.sh("sed -i /etcd/d /etc/fstab")?;
        server.reboot()?;
        stays_down(&server, "kubelet", "/var/lib/etcd is not mounted")?;
        assert_eq!(server.sh("ls /var/lib/etcd; pgrep -l 'etcd|kube|containerd' || true")?, "");
        server.sh("mount --bind /srv/disk /var/lib/etcd")?;
        server.wait_until_joined()?;
        assert_eq!(Kubectl::on(&server).cluster_uid()?, uid);
        assert_eq!(server.read("/root/running-at-boot")?, "nothing\nnothing\n");

        lab.note("hiding the data from a running server that has no nodeseed");
        server.sh("systemctl stop nodeseed; mount --make-private /var/lib/etcd; mkdir /srv/empty\n\
            mount --bind /srv/empty /var/lib/etcd; pkill -KILL -x etcd")?;
        eventually("the kubelet to have tried etcd again", minutes(2), || {
            server.sh("grep -q 'peer.crt: no such file' /var/log/pods/*etcd*/etcd/*.log")
        })?;
        assert_eq!(server.sh("find /srv/empty -type f")?, "");

        lab.note("restoring there by hand");
        server.sh("systemctl stop kubelet; mkdir /srv/empty/member; cp -a /srv/disk/member/wal /srv/disk/member/snap /srv/empty/member")?;
        server.sh("systemctl start nodeseed; systemctl start --no-block kubelet")?;
        stays_down(&server, "kubelet", "/var/lib/etcd/member holds other data")?;
        server.exec(&["nodeseed", "node", "accept-disks", "--yes"])?;
        server.wait_until_joined()?;
        assert_eq!(Kubectl::on(&server).cluster_uid()?, uid);
        Ok(())
    })
}

/// Both nodeseed and the service's own log say why.
pub fn stays_down(server: &Node, service: &str, cause: &str) -> Result<()> {
    let status = server.wait_for_status(cause, |status| {
        status["problem"]["cause"].as_str().is_some_and(|said| said.contains(cause))
    })?;
    assert_eq!((&status["joined"], &status["healthy"]), (&json!(false), &json!(false)));
    await_refusal(server, service, cause)
}

fn await_refusal(server: &Node, service: &str, cause: &str) -> Result<()> {
    eventually(&format!("{service} to say: {cause}"), minutes(1), || {
        ensure!(server.journal(service)?.contains(cause), "it has not");
        Ok(())
    })
}

/// The ConfigMap shows that the search would find a text that is there.
pub fn secrets_are_not_in_clear(server: &Node, data: &str) -> Result<()> {
    let kubectl = Kubectl::on(server);
    kubectl.run(&["create", "secret", "generic", "canary", "--from-literal=text=of-the-secret"])?;
    kubectl.run(&["create", "configmap", "canary", "--from-literal=text=of-the-configmap"])?;
    let holds = |text| anyhow::Ok(server.command(&["grep", "-rqa", text, data])?.outcome()?.code == Some(0));
    eventually("the ConfigMap to be on disk", minutes(1), || {
        ensure!(holds("of-the-configmap")?, "it is not");
        Ok(())
    })?;
    assert!(!holds("of-the-secret")?, "{data} holds a Secret's text");
    Ok(())
}

/// Its supervisor starts k3s again after a crash, with the data gone; and then the machine boots so.
pub fn k3s_never_starts_empty(server: &Node) -> Result<()> {
    let (data, away) = ("/var/lib/rancher/k3s/server/db", "/var/lib/rancher/away");
    let (uid, missing) = (Kubectl::on(server).cluster_uid()?, format!("the cluster's data in {data}/"));
    server.sh(
        "if [ -d /run/systemd/system ]; then systemctl stop nodeseed; else rc-service nodeseed stop; fi",
    )?;
    server.sh(&format!("mv {data} {away}; pkill -KILL --oldest --full '^[^ ]*k3s[ -]server'"))?;
    await_refusal(server, "k3s", &missing)?;
    server.reboot()?;
    stays_down(server, "k3s", &missing)?;
    server.sh(&format!("mv --no-target-directory {away} {data}"))?;
    server.wait_until_joined()?;
    assert_eq!(Kubectl::on(server).cluster_uid()?, uid);
    Ok(())
}
