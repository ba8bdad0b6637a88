//! Policy routing rules that stop forwarded traffic, and so that of pods, to some places.
//! Unlike netfilter's rules they need no program in the image, and no firewall's reload touches them.

use anyhow::{Context, Result, bail};
use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REQUEST,
    NetlinkMessage, NetlinkPayload, NlasIterator,
};
use nix::errno::Errno;
use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

// After the local table, which Cilium moves to 100, and before the pod networks' own tables, from 110.
const EXEMPTIONS: u32 = 105;
const PROHIBITIONS: u32 = 106;
const END: u32 = 107;
/// systemd-networkd deletes every rule that it did not make, unless it has this mark.
const RTPROT_KERNEL: u8 = 2;
const DNS_PORT: u16 = 53;

// From linux/fib_rules.h.
const HEADER_BYTES: usize = 12;
const FR_ACT_GOTO: u8 = 2;
const FR_ACT_NOP: u8 = 3;
const FR_ACT_PROHIBIT: u8 = 8;
const FRA_DST: u16 = 1;
const FRA_IIFNAME: u16 = 3;
const FRA_GOTO: u16 = 4;
const FRA_PRIORITY: u16 = 6;
const FRA_PROTOCOL: u16 = 21;
const FRA_IP_PROTO: u16 = 22;
const FRA_DPORT_RANGE: u16 = 24;
/// The attributes that tell our rules apart, beside their priority.
const TELLING: [u16; 6] = [FRA_DST, FRA_IIFNAME, FRA_GOTO, FRA_PROTOCOL, FRA_IP_PROTO, FRA_DPORT_RANGE];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ports {
    /// All of TCP but DNS.
    All,
    Tcp(u16),
    Udp(u16),
}

pub(crate) type Destination = (IpAddr, Ports);

/// Makes these the only destinations that are blocked. True if anything had to be changed.
pub fn block(destinations: &BTreeSet<Destination>) -> Result<bool> {
    let wanted = rules(destinations);
    // To delete a rule for all ports, the kernel may pick one for a single port instead.
    for round in 0..4 {
        let present = present()?;
        if present == wanted {
            return Ok(round > 0);
        }
        // In such an order that the host is never blocked itself.
        let mut missing = Vec::from_iter(wanted.difference(&present));
        missing.sort_by_key(|rule| rule.priority == PROHIBITIONS);
        for rule in missing {
            rule.submit(RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, Errno::EEXIST)?;
        }
        let mut surplus = Vec::from_iter(present.difference(&wanted));
        surplus.sort_by_key(|rule| rule.priority != PROHIBITIONS);
        for rule in surplus {
            rule.submit(RTM_DELRULE, 0, Errno::ENOENT)?;
        }
    }
    bail!("the kernel does not keep routing rules for ports, which takes Linux 4.17")
}

pub(crate) fn blocks_just(destinations: &BTreeSet<Destination>) -> Result<bool> {
    Ok(present()? == rules(destinations))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    family: u8,
    priority: u32,
    action: u8,
    attributes: BTreeMap<u16, Vec<u8>>,
}

fn rules(destinations: &BTreeSet<Destination>) -> BTreeSet<Rule> {
    let protocol = |number: i32| (FRA_IP_PROTO, vec![number as u8]);
    let port = |number: u16| (FRA_DPORT_RANGE, [number.to_ne_bytes(); 2].concat());
    let to_end = || (FRA_GOTO, END.to_ne_bytes().into());
    let mut rules = BTreeSet::new();
    for (address, ports) in destinations {
        let (family, octets) = match address {
            IpAddr::V4(address) => (AF_INET as u8, address.octets().to_vec()),
            IpAddr::V6(address) => (AF_INET6 as u8, address.octets().to_vec()),
        };
        let mut target = match *ports {
            Ports::Tcp(number) if number < u16::MAX => vec![protocol(IPPROTO_TCP), port(number)],
            Ports::Udp(number) if number < u16::MAX => vec![protocol(IPPROTO_UDP), port(number)],
            // No rule can name the last port.
            Ports::All | Ports::Tcp(_) => vec![protocol(IPPROTO_TCP)],
            Ports::Udp(_) => vec![protocol(IPPROTO_UDP)],
        };
        target.push((FRA_DST, octets));
        for (priority, action, attributes) in [
            // What the host itself sends counts as coming from loopback.
            (EXEMPTIONS, FR_ACT_GOTO, vec![(FRA_IIFNAME, b"lo\0".into()), to_end()]),
            (EXEMPTIONS, FR_ACT_GOTO, vec![protocol(IPPROTO_TCP), port(DNS_PORT), to_end()]),
            (PROHIBITIONS, FR_ACT_PROHIBIT, target),
            (END, FR_ACT_NOP, Vec::new()),
        ] {
            let attributes = attributes.into_iter().chain([(FRA_PROTOCOL, vec![RTPROT_KERNEL])]).collect();
            rules.insert(Rule { family, priority, action, attributes });
        }
    }
    rules
}

fn present() -> Result<BTreeSet<Rule>> {
    let listed = match exchange(RTM_GETRULE, NLM_F_DUMP, vec![0; HEADER_BYTES])? {
        // A kernel with no policy routing has none of ours.
        Err(Errno::EOPNOTSUPP) => Vec::new(),
        listed => listed.context("cannot list the routing rules")?,
    };
    Ok(listed.iter().filter_map(|message| Rule::parse(message)).filter(Rule::is_ours).collect())
}

impl Rule {
    fn parse(message: &[u8]) -> Option<Self> {
        let (header, rest) = message.split_at_checked(HEADER_BYTES)?;
        let attributes = NlasIterator::new(rest).ok()?.map(|it| (it.kind_bare(), it.value().to_vec()));
        let mut attributes: BTreeMap<_, _> = attributes.collect();
        let priority = u32::from_ne_bytes(attributes.remove(&FRA_PRIORITY)?.try_into().ok()?);
        attributes.retain(|kind, _| TELLING.contains(kind));
        Some(Self { family: header[0], priority, action: header[7], attributes })
    }

    fn is_ours(&self) -> bool {
        let kinds = [(EXEMPTIONS, FR_ACT_GOTO), (PROHIBITIONS, FR_ACT_PROHIBIT), (END, FR_ACT_NOP)];
        kinds.contains(&(self.priority, self.action))
            && self.attributes.get(&FRA_PROTOCOL).is_some_and(|mark| *mark == [RTPROT_KERNEL])
    }

    /// `done` is the kernel's answer when another process was first.
    fn submit(&self, kind: u16, flags: u16, done: Errno) -> Result<()> {
        let mut message = vec![0; HEADER_BYTES];
        let prefix_length = self.attributes.get(&FRA_DST).map_or(0, |address| address.len() * 8);
        (message[0], message[1], message[7]) = (self.family, prefix_length as u8, self.action);
        let all =
            self.attributes.clone().into_iter().chain([(FRA_PRIORITY, self.priority.to_ne_bytes().into())]);
        Vec::from_iter(all.map(|(kind, value)| DefaultNla::new(kind, value))).emit(&mut message)?;
        match exchange(kind, flags | NLM_F_ACK, message)? {
            Err(errno) if errno != done => Err(errno).context("the kernel refuses a routing rule"),
            _ => Ok(()),
        }
    }
}

/// One request to the kernel, and its answers or its refusal.
fn exchange(kind: u16, flags: u16, payload: Vec<u8>) -> Result<Result<Vec<Vec<u8>>, Errno>> {
    let kernel =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    let (mut request, mut bytes) = (NetlinkMessage::from(DefaultMessage::new(kind, payload)), Vec::new());
    request.header.flags = NLM_F_REQUEST | flags;
    request.emit(&mut bytes)?;
    send(kernel.as_raw_fd(), &bytes, MsgFlags::empty())?;
    let (mut answers, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let length = recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let message = NetlinkMessage::<DefaultMessage>::deserialize(rest)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(answer) => answers.push(answer.payload().to_vec()),
                NetlinkPayload::Error(error) if !error.is_ack() => {
                    return Ok(Err(Errno::from_raw(error.to_io().raw_os_error().unwrap_or_default())));
                }
                _ => return Ok(Ok(answers)),
            }
        }
    }
}
