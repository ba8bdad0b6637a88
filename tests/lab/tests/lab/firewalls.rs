//! Real ufw and firewalld, on nodes whose addresses are public.

mod long {
    use std::net::{SocketAddr, TcpStream};
    use std::time::Duration;

    use anyhow::{Result, ensure};
    use nodeseed_lab::{Distribution, Fleet, Kubectl, Lab, Machine, Node, Parts, Run, eventually, minutes};

    /// It is on the lab's own bridge. The lab's host has an address there too, and is no node.
    const NETWORK: &str = "198.51.100";
    const UFW: &str = "ufw --force enable";
    const FIREWALLD: &str = "systemctl start firewalld";
    /// What nodeseed 0.1 left on a server, with no record of it.
    const OPEN_TO_ALL: &str = "systemctl stop nodeseed; rm /var/lib/nodeseed/firewall.json
        for port in 10250 10256 2379 2380; do ufw allow $port/tcp; done";

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_forms_behind_firewalls_that_show_strangers_only_the_api() -> Result<()> {
        Parts::build()?.firewalls()?;
        nodeseed_lab::test(|lab| {
            lab.command("ip").args(["address", "add", &format!("{NETWORK}.1/24"), "dev", "lab"]).run()?;
            let pool = format!("{{address: {NETWORK}.0/24}}");
            let fleet = Fleet::open(
                lab,
                Distribution::Kubeadm,
                &format!("pools: {{server: {pool}, agent: {pool}}}"),
            )?;
            let machine = |name, number, firewall| anyhow::Ok(behind(fleet.machine(name)?, number, firewall));
            let [s1, s2, s3, a1] = lab.power_on([
                machine("s1", 101, UFW)?,
                machine("s2", 102, FIREWALLD)?,
                machine("s3", 103, UFW)?,
                machine("a1", 104, UFW)?,
            ])?;
            wait_for(&[&s1, &s2, &s3, &a1])?;
            for number in [101, 102, 103] {
                assert_eq!(open_to_strangers(number), [6443]);
            }
            assert_eq!(open_to_strangers(104), [0; 0]);
            assert!(s2.exec(&["firewall-cmd", "--permanent", "--list-rich-rules"])?.contains(NETWORK));

            lab.note("a node that joins later is let in, and out again");
            let [a2] = lab.power_on([machine("a2", 105, FIREWALLD)?])?;
            wait_for(&[&s1, &s2, &s3, &a1, &a2])?;
            for (from, to) in [(&a2, 101), (&a2, 102), (&a2, 104), (&a1, 105), (&s1, 105)] {
                eventually("a kubelet to be let through to", minutes(2), || reach_kubelet(from, to))?;
            }
            fleet.cluster.nodeseed("remove", &["a2", "--timeout=3m"])?;
            eventually("the removed node to be shut out", minutes(2), || {
                ensure!(reach_kubelet(&a2, 104).is_err(), "it is let in");
                Ok(())
            })?;

            ports_open_to_all_are_narrowed(lab, &s1, &a1)?;
            Kubectl::on(&s1).wait_for_ready_nodes(&["s1", "s2", "s3", "a1"])?;
            a1.exec(&["nodeseed", "node", "reset", "--yes"])?;
            assert_eq!(a1.sh("ufw show added | grep ^ufw || true")?, "");
            Ok(())
        })
    }

    /// The fleet's own wait would ask etcd, which is closed to the lab's host.
    fn wait_for(nodes: &[&Node]) -> Result<()> {
        nodes.iter().try_for_each(|node| node.wait_until_joined().map(drop))?;
        Kubectl::on(nodes[0]).wait_for_ready_nodes(&Vec::from_iter(nodes.iter().map(|node| node.name())))
    }

    fn ports_open_to_all_are_narrowed(lab: &Lab, server: &Node, peer: &Node) -> Result<()> {
        lab.note("an upgrade narrows what was open to all");
        server.sh(OPEN_TO_ALL)?;
        assert_eq!(open_to_strangers(101), [2379, 2380, 6443, 10250]);
        server.exec(&["systemctl", "start", "nodeseed"])?;
        eventually("the ports to be narrowed", minutes(2), || {
            ensure!(open_to_strangers(101) == [6443], "they are open");
            Ok(())
        })?;
        reach_kubelet(peer, 101)
    }

    fn behind(machine: Machine, number: u8, firewall: &str) -> Machine {
        let unit = format!(
            "[Unit]\nAfter=dbus.service\nBefore=nodeseed.service\n[Service]\nType=oneshot\n\
             ExecStart=ip address add {NETWORK}.{number}/24 dev eth0\nExecStart={firewall}\n"
        );
        machine.with_firewalls().service("lab-firewall", &unit)
    }

    fn open_to_strangers(number: u8) -> Vec<u16> {
        let is_open = |port: &u16| {
            let address: SocketAddr = format!("{NETWORK}.{number}:{port}").parse().expect("it is an address");
            TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()
        };
        [2379, 2380, 6443, 10250].into_iter().filter(is_open).collect()
    }

    fn reach_kubelet(from: &Node, number: u8) -> Result<()> {
        from.exec(&["curl", "-ks", "--max-time", "3", &format!("https://{NETWORK}.{number}:10250")]).map(drop)
    }
}
