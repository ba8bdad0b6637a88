//! Who reaches the double of a metadata service, and a real name server at the same address.

use std::fs;

use anyhow::{Result, ensure};
use nodeseed_lab::metadata::{MetadataDouble, Provider};
use nodeseed_lab::{Background, Demo, HOST, Lab, Node, Run, eventually, minutes};
use serde_json::json;

const USER_DATA: &str = "the-servers-key";

pub struct Metadata {
    url: String,
    _name_server: Background,
}

impl Metadata {
    /// For nodes that are on, and have yet to join.
    pub fn serve(lab: &Lab) -> Result<Self> {
        let double = MetadataDouble::start(Provider::Hetzner, HOST.into())?;
        double.set(Provider::Hetzner.user_data_path(), USER_DATA);
        for node in lab.nodes() {
            node.write("/etc/nodeseed/metadata-url", 0o644, &double.url)?;
            // The lab's pods are not masqueraded.
            let address = node.address().to_string();
            let pods = format!("10.244.{}.0/24", address.rsplit('.').next().unwrap_or_default());
            lab.command("ip").args(["route", "add", &pods, "via", &address]).run()?;
        }
        let corefile = lab.dir().join("Corefile");
        fs::write(&corefile, format!(". {{\nbind {HOST}\nhosts {{\n192.0.2.7 known.lab.test\n}}\n}}\n"))?;
        let mut coredns = lab.command(lab.parts().programs.join("coredns"));
        let _name_server = lab.spawn("dns", coredns.arg("-conf").arg(&corefile))?;
        Ok(Self { url: format!("{}{}", double.url, Provider::Hetzner.user_data_path()), _name_server })
    }

    pub fn is_hidden_from_a_servers_pods(&self, demo: &Demo) -> Result<()> {
        let (server, kubectl) = (&demo.servers[2], demo.cluster.kubectl());
        demo.cluster.lab.note("reading the metadata service from pods");
        let pod = |node: &Node| {
            json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": node.name()},
                "spec": {
                    "nodeName": node.name(), "tolerations": [{"operator": "Exists"}],
                    "containers": [{"name": "shell", "image": "busybox:lab", "args": ["-c", "sleep 9999"]}],
                },
            })
        };
        let pods = json!({"apiVersion": "v1", "kind": "List", "items": [pod(server), pod(&demo.agent)]});
        kubectl.command(&["apply", "--validate=false", "--filename=-"])?.feed(pods.to_string())?.run()?;
        // It has no answer unless DNS works, over UDP and TCP.
        let script = format!(
            "nslookup -type=a known.lab.test {HOST} | grep -q 192.0.2.7; nc -w 2 {HOST} 53 </dev/null
             timeout 10 wget -qO- {} || echo blocked",
            self.url
        );
        let read_on = |node: &Node| {
            eventually("a pod to reach the name server", minutes(3), || {
                kubectl.run(&["exec", node.name(), "--", "sh", "-ec", &script])
            })
        };
        let check = |when: &str| {
            let read = read_on(server)?;
            ensure!(read == "blocked\n", "{when}, a server's pod reads {read}");
            ensure!(
                server.exec(&["curl", "-sS", &self.url])? == USER_DATA,
                "{when}, the host cannot read it"
            );
            Ok(())
        };
        assert_eq!(read_on(&demo.agent)?, USER_DATA);
        check("once it has joined")?;
        server.exec(&["nft", "flush", "ruleset"])?;
        check("after a firewall's reload")?;

        server.exec(&["systemctl", "disable", "nodeseed"])?;
        server.reboot()?;
        kubectl.wait_for_return(server)?;
        check("after a boot without nodeseed")?;
        server.exec(&["systemctl", "enable", "--now", "nodeseed"])?;
        server.wait_until_joined().map(drop)
    }
}

/// The k3s double runs no pods, so only the rules are looked at. Its supervisor starts it again with them gone.
pub fn k3s_starts_only_with_pods_blocked(server: &Node) -> Result<()> {
    let nodeseed = |verb: &str| {
        server.sh(&format!("if [ -d /run/systemd/system ]; then systemctl {verb} nodeseed; else rc-service nodeseed {verb}; fi"))
    };
    let rules = || server.sh("ip rule list priority 106 | sort");
    let before = rules()?;
    ensure!(before.contains("to 169.254.169.254 ipproto tcp prohibit"), "the rules are: {before}");
    nodeseed("stop")?;
    server.sh(
        "while ip rule delete priority 106; do :; done; pkill -KILL --oldest --full '^[^ ]*k3s[ -]server'",
    )?;
    eventually("the rules to be back", minutes(1), || {
        ensure!(rules()? == before, "they are not");
        Ok(())
    })?;
    nodeseed("start")?;
    server.wait_until_joined().map(drop)
}
