//! The settings for machines whose user-data holds no key: who they are, and on what evidence they get one.

use super::schema::Address;
use super::{Role, Spec};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

/// Stands where a pool's name does, for the files from which every machine of a rack boots.
pub const MACHINES: &str = "machines";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Admit {
    Approve,
    Tpm,
    Aws(AwsRoles),
}

impl JsonSchema for Admit {
    fn schema_name() -> Cow<'static, str> {
        "Admit".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": "Admit",
            "type": ["string", "object"],
            "oneOf": [{"enum": ["approve", "tpm"]}, {"type": "object", "required": ["aws"]}],
            "properties": {"aws": generator.subschema_for::<AwsRoles>()},
        })
    }
}

/// Admits the instances that have one of these roles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AwsRoles {
    /// Each is like `arn:aws:iam::111111111111:role/NAME`. Servers and agents may not share one.
    pub roles: Vec<String>,
    /// The URL at which the servers reach STS. Default: that of the instance's region.
    pub endpoint: Option<String>,
}

/// The partition, account and name of a role, or of the role that a session has assumed. STS leaves its path out.
pub fn aws_role(arn: &str) -> Option<String> {
    let ["arn", partition, service, "", account, resource] = Vec::from_iter(arn.splitn(6, ':'))[..] else {
        return None;
    };
    let name = match (service, &Vec::from_iter(resource.split('/'))[..]) {
        ("iam", ["role", .., name]) | ("sts", ["assumed-role", name, _]) => *name,
        _ => return None,
    };
    let is_name =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "+=,.@_-".contains(c));
    let is_account = account.len() == 12 && account.bytes().all(|digit| digit.is_ascii_digit());
    (is_name && is_account).then(|| format!("{partition}:{account}:{}", name.to_lowercase()))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedMachine {
    /// The address of any of its network cards. Give this, `serial` or both.
    pub mac: Option<Mac>,
    /// The serial number that its firmware gives for the product.
    pub serial: Option<String>,
    /// Its node's name. Default: by its pool's `name`.
    pub name: Option<String>,
    /// The pool that it joins.
    pub pool: String,
    /// Its node's address, which DHCP is to reserve for `mac`. Default: by its pool's `address`.
    #[schemars(with = "Option<Address>")]
    pub address: Option<IpAddr>,
    /// `sha256:` and the hash of its TPM's endorsement key, as `approve` prints it. No other TPM passes for it.
    pub tpm: Option<String>,
    /// The disk to which it installs the PXE set's image. Default: its pool's `disk`.
    pub disk: Option<PathBuf>,
}

/// What a machine says that it is. It proves nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    pub macs: BTreeSet<String>,
    pub serial: Option<String>,
}

impl Hardware {
    /// With neither, any machine fits. With both, each must.
    pub fn fits(&self, mac: Option<&Mac>, serial: Option<&str>) -> bool {
        let is_own =
            |serial: &str| self.serial.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(serial.trim()));
        mac.is_none_or(|mac| self.macs.contains(&mac.0)) && serial.is_none_or(is_own)
    }
}

/// Has a machine that has booted from the network put the image on a disk, and run from that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Install {
    /// The URL of the folder that has `disk.json` and `disk.raw.gz`.
    pub from: String,
    /// The first that fits the machine counts. A machine that none fits runs from memory.
    pub disks: Vec<DiskChoice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiskChoice {
    /// Only for the machine that has this network card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// Only for the machine that has this serial number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// A whole disk, by a path under `/dev`.
    pub disk: PathBuf,
}

impl Spec {
    /// Whether the pool's user-data is to hold no key. `is_served` if it goes to a whole network.
    pub fn admits(&self, name: &str, is_served: bool) -> bool {
        let pool = self.pool(name);
        let is_racked = || pool.disk.is_some() || self.machines.iter().any(|machine| machine.pool == name);
        pool.admit.is_some() || (is_served && (self.role_of(name) == Some(Role::Server) || is_racked()))
    }

    /// For a pool's user-data, or with none, for that of all machines.
    pub fn disk_choices(&self, pool: Option<&str>) -> Vec<DiskChoice> {
        let of_pool = |name: &str| self.pools.get(name)?.disk.clone();
        let choice = |machine: &ListedMachine| {
            let disk = machine.disk.clone().or_else(|| of_pool(&machine.pool))?;
            Some(DiskChoice { mac: machine.mac.clone(), serial: machine.serial.clone(), disk })
        };
        let listed = self.machines.iter().filter(|machine| pool.is_none_or(|pool| pool == machine.pool));
        let others = pool.and_then(of_pool).map(|disk| DiskChoice { mac: None, serial: None, disk });
        listed.filter_map(choice).chain(others).collect()
    }
}

/// In lower case, with colons.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mac(String);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes =
            hex::decode(text.trim().replace([':', '-', '.'], "")).ok().filter(|bytes| bytes.len() == 6);
        let bytes = bytes.ok_or("not a MAC address; write one like \"52:54:00:aa:00:01\"")?;
        Ok(Self(Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":")))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
