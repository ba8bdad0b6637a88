//! A model of etcd's membership.

use crate::world::World;
use nodeseed_core::model::etcd::EtcdMember;
use std::net::IpAddr;

pub struct Member {
    pub id: u64,
    pub machine: usize,
    pub address: IpAddr,
}

impl World {
    pub fn takes_part(&self, member: &Member) -> bool {
        self.machines[member.machine].member == Some(member.id) && self.is_up(member.machine)
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.members.iter().filter(|member| self.takes_part(member)).count() > self.members.len()
    }

    pub fn member_of(&self, index: usize) -> Option<&Member> {
        self.members.iter().find(|member| self.machines[index].member == Some(member.id))
    }

    /// As a machine that reaches a quorum sees them.
    pub fn etcd_members(&self) -> Vec<EtcdMember> {
        let seen = |member: &Member| EtcdMember {
            id: member.id,
            node: self.machines[member.machine].name.into(),
            address: Some(member.address),
            learner: false,
            reachable: self.takes_part(member) && member.address == self.machines[member.machine].address,
        };
        self.members.iter().map(seen).collect()
    }

    /// As a server's own etcd lists them, if that is in a quorum.
    pub fn etcd_seen_by(&self, index: usize) -> Option<Vec<EtcdMember>> {
        (self.member_of(index).is_some_and(|own| self.takes_part(own)) && self.has_quorum())
            .then(|| self.etcd_members())
    }

    /// Whether the others are a quorum of `size` members.
    pub fn is_spare(&self, id: u64, size: usize) -> bool {
        2 * self.members.iter().filter(|member| member.id != id && self.takes_part(member)).count() > size
    }
}
