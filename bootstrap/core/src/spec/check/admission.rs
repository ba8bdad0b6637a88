//! `admit`, `machines` and what goes with them.

use super::field::Field;
use super::spec::pool_role;
use super::{Fault, Scope, sources, syntax};
use crate::spec::is_dns_name;
use crate::spec::schema::Kind;
use crate::spec::{MACHINES, Mac, Role, aws_role};
use nodeseed_protocol::PUBLIC_PREFIX;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

const POOL_KEYS: [&str; 3] = ["admit", "key", "disk"];

pub(super) fn is_public(key: &str) -> bool {
    key.trim().to_lowercase().starts_with(PUBLIC_PREFIX)
}

pub(super) fn node(document: &Field) {
    let install = document.at("install");
    if !document.at("seed").at("key").text().is_some_and(is_public) {
        document.at("role").require("missing", "add `role: server or agent`");
        install.forbid(
            "is only for a machine that is to be admitted",
            "use the user-data that `render` writes for PXE",
        );
    }
    install.at("from").expect(&syntax::WEB_URL);
    install.at("disks").items().iter().for_each(|choice| choice.at("disk").judge(disk_fault));
    for key in POOL_KEYS {
        document
            .at("node")
            .at(key)
            .forbid("not a setting of one machine", "put it in the pool, in cluster.yaml");
    }
}

pub(super) fn spec(spec: &Field, kind: Kind) {
    let pools = spec.at("pools").entries();
    if kind == Kind::Node {
        let of_pools = pools.iter().flat_map(|(_, pool)| POOL_KEYS.map(|key| pool.at(key)));
        for setting in of_pools.chain([spec.at("machines")]) {
            setting.forbid("a standalone server admits nobody", "remove it, or use a cluster directory");
        }
        return;
    }
    let mut roles = HashMap::new();
    for (name, pool) in &pools {
        let (admit, key) = (pool.at("admit"), pool.at("key"));
        pool.at("disk").judge(disk_fault);
        key.judge(|_| {
            Some((
                "a key itself, which would go into git",
                "name where machines fetch it, as in {exec: COMMAND}",
            ))
        });
        sources::reference(&key, Scope { kind: Kind::Node, distribution: None });
        if admit.is_given() || pool.at("disk").is_given() {
            key.forbid(
                "a machine that is admitted, or installs itself, fetches no key",
                "keep this, or `admit` and `disk`",
            );
        }
        aws(&admit.at("aws"), pool_role(name, pool), &mut roles);
    }
    machines(spec);
}

/// `others` has who is admitted by each role so far.
fn aws(aws: &Field, role: Option<Role>, others: &mut HashMap<String, Option<Role>>) {
    aws.at("endpoint").expect(&syntax::WEB_URL);
    if aws.at("roles").get::<Vec<String>>().is_some_and(|roles| roles.is_empty()) {
        aws.at("roles").refuse("no instance would be admitted", "add a role's ARN");
    }
    for arn in aws.at("roles").items() {
        arn.judge(|text| match aws_role(text).filter(|_| text.contains(":iam:")) {
            None => Some((
                "not a role's ARN",
                "write one like arn:aws:iam::111111111111:role/NAME, and no instance profile's",
            )),
            Some(name) => (*others.entry(name).or_insert(role) != role).then_some((
                "servers and agents share this role, so any agent could be a server",
                "give the servers their own",
            )),
        });
    }
}

fn machines(spec: &Field) {
    let (pools, mut seen) = (spec.at("pools"), HashSet::new());
    if spec.at("machines").has_value() && pools.at(MACHINES).is_given() && pools.has_value() {
        pools.at(MACHINES).refuse("the files for `machines` have this name", "give the pool another");
    }
    for machine in spec.at("machines").items() {
        if !machine.at("serial").is_given() {
            machine.at("mac").require("missing, so no machine would fit", "add `mac` or `serial`");
        }
        machine.at("serial").judge(|text| {
            text.trim().is_empty().then_some(("empty", "remove it")).or(syntax::ONE_LINE.fault(text))
        });
        machine.at("name").judge(|name| {
            (name.len() > 63 || !is_dns_name(name))
                .then_some(("not a node's name", "use up to 63 letters, digits, inner hyphens and dots"))
        });
        machine.at("pool").judge(|name| {
            let exists = if pools.has_value() {
                pools.at(name).is_given()
            } else {
                ["server", "agent"].contains(&name)
            };
            (!exists).then_some(("there is no such pool", "name one of those under `pools`"))
        });
        machine.at("tpm").expect(&syntax::HASH);
        machine.at("disk").judge(disk_fault);
        for key in ["mac", "serial", "name", "address", "tpm"] {
            let field = machine.at(key);
            let parsed = match key {
                "mac" => field.get::<Mac>().map(|mac| mac.to_string()),
                "address" => field.get::<IpAddr>().map(|address| address.to_string()),
                _ => field.text().map(|text| text.trim().to_lowercase()),
            };
            if parsed.is_some_and(|value| !seen.insert((key, value))) {
                field.refuse("an earlier machine has the same", "give each machine its own");
            }
        }
    }
}

fn disk_fault(path: &str) -> Option<Fault> {
    let is_device = path.strip_prefix("/dev/").is_some_and(|rest| !rest.is_empty() && !rest.contains(".."));
    let fault = ("not a disk", "write one like /dev/nvme0n1, or better one under /dev/disk/by-path or by-id");
    (!is_device).then_some(fault).or(syntax::ONE_LINE.fault(path))
}
