//! Looks at a kubeadm cluster's etcd with etcdctl.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::kube::text;
use crate::{Lab, Node, Run, eventually, minutes};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub id: u64,
    /// Empty until the member has started.
    pub name: String,
    pub is_learner: bool,
}

impl Lab {
    pub fn etcdctl(&self, server: &Node) -> Command {
        let mut etcdctl = self.command("etcdctl");
        for (option, file) in [
            ("--cacert", "ca.crt"),
            ("--cert", "healthcheck-client.crt"),
            ("--key", "healthcheck-client.key"),
        ] {
            etcdctl.arg(option).arg(server.disk_path("/etc/kubernetes/pki/etcd").join(file));
        }
        etcdctl.arg(format!("--endpoints=https://{}", SocketAddr::new(server.address(), 2379)));
        etcdctl
    }

    /// The etcd members, by name, as a kubeadm server sees them.
    pub fn etcd_members(&self, server: &Node) -> Result<Vec<EtcdMember>> {
        let list = self.etcdctl(server).args(["member", "list", "--write-out=json"]).json()?;
        let members = list["members"].as_array().into_iter().flatten().map(|member| {
            let id = member["ID"].as_u64().context("a member has no id")?;
            Ok(EtcdMember { id, name: text(&member["name"]), is_learner: member["isLearner"] == true })
        });
        let mut members = members.collect::<Result<Vec<_>>>()?;
        members.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(members)
    }

    /// Waits until each of these kubeadm servers is one voting member, and there is no other member.
    pub fn wait_for_etcd_voters(&self, servers: &[&Node]) -> Result<Vec<EtcdMember>> {
        let mut wanted: Vec<_> = servers.iter().map(|server| (server.name(), false)).collect();
        wanted.sort_unstable();
        eventually("one etcd voter for each server", minutes(5), || {
            let members = self.etcd_members(servers[0])?;
            let found = members.iter().map(|member| (member.name.as_str(), member.is_learner));
            ensure!(found.eq(wanted.iter().copied()), "the members are {members:?}");
            Ok(members)
        })
    }
}
