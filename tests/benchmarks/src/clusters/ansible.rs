//! Real Ansible over SSH, started at power-on, with the playbook in `files/`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use nodeseed_lab::{Background, Lab, Machine, Node, Run};
use serde_json::json;

use super::{Way, floor, is_server};

pub struct Ansible<'lab> {
    lab: &'lab Lab,
    dir: PathBuf,
    playbook: Option<Background>,
}

impl<'lab> Ansible<'lab> {
    pub fn new(lab: &'lab Lab) -> Result<Self> {
        let dir = lab.dir().join("ansible");
        if !dir.exists() {
            fs::create_dir(&dir)?;
            lab.command("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(dir.join("key"))
                .run()?;
            fs::write(dir.join("ansible.cfg"), include_str!("../../files/ansible.cfg"))?;
            fs::write(dir.join("site.yml"), include_str!("../../files/site.yml"))?;
            fs::write(dir.join("init.yaml"), floor::init_config(json!({}))?)?;
            for (group, is_server) in [("server", true), ("agent", false)] {
                let [(_, config), (_, discovery)] = floor::join_files(is_server)?;
                fs::write(dir.join(format!("{group}.yaml")), config)?;
                fs::write(dir.join("discovery.conf"), discovery)?;
            }
        }
        // Connections of the last round lead to machines that are gone.
        let _ = fs::remove_dir_all(lab.home().join(".ansible/cp"));
        Ok(Self { lab, dir, playbook: None })
    }
}

impl Way for Ansible<'_> {
    fn machine(&self, name: &str) -> Result<Machine> {
        Ok(Machine::without_nodeseed(name)
            .with_ssh_server()
            .service("ssh", include_str!("../../files/ssh.service"))
            .file("/etc/ssh/host-key", 0o600, fs::read(self.dir.join("key"))?)
            .file("/root/.ssh/authorized_keys", 0o600, fs::read(self.dir.join("key.pub"))?))
    }

    fn set_going(&mut self, nodes: &[Node]) -> Result<()> {
        let mut inventory = json!({});
        for node in nodes {
            let group = if is_server(node.name()) { "server" } else { "agent" };
            inventory[group]["hosts"][node.name()] = json!({"ansible_host": node.address()});
        }
        fs::write(self.dir.join("inventory.json"), inventory.to_string())?;
        let mut command = self.lab.command("ansible-playbook");
        command
            .current_dir(&self.dir)
            .env("LC_ALL", "C.UTF-8")
            .args(["--inventory=inventory.json", "site.yml"]);
        self.playbook = Some(self.lab.spawn("ansible", &mut command)?);
        Ok(())
    }

    fn own_profile(&self) -> Result<Option<(&'static str, String)>> {
        self.playbook.as_ref().map(|playbook| Ok(("ansible.log", playbook.log()?))).transpose()
    }
}
