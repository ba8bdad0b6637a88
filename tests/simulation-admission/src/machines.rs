//! What each machine truly is, and what it may say.

use nodeseed_core::model::admission::{Application, AwsClaim, TpmClaim};
use nodeseed_core::rules::admission::tpm_hash;
use nodeseed_core::spec::{Hardware, Spec};
use nodeseed_protocol::{NodeKey, Question};
use serde_json::json;

pub(crate) struct Machine {
    pub name: &'static str,
    /// Where the operator means it to be. None for a stranger.
    pub pool: Option<&'static str>,
    pub has_tpm: bool,
    pub aws_role: Option<&'static str>,
    /// Its pool has no rule that lets it in.
    pub needs_person: bool,
    /// A person has approved it, and not taken that back.
    pub is_approved: bool,
    /// Somebody else has root on it.
    pub is_hostile: bool,
    pub process: Option<Process>,
}

/// What holds a key of its own: a machine's nodeseed, or an intruder's copy beside it.
pub(crate) struct Process {
    pub key: NodeKey,
    pub application: Application,
    pub question: Option<Question>,
    pub is_admitted: bool,
}

pub(crate) const POOLS: [&str; 5] = ["server", "agent", "rack", "spot", "cloud"];

pub(crate) fn site() -> Vec<Machine> {
    let machine = |(name, pool, has_tpm, aws_role, needs_person)| Machine {
        name,
        pool,
        has_tpm,
        aws_role,
        needs_person,
        is_approved: false,
        is_hostile: name == "stranger",
        process: None,
    };
    let all = [
        ("listed-server", Some("server"), true, None, true),
        ("spare-server", Some("server"), false, None, true),
        ("rack-1", Some("rack"), true, None, false),
        ("rack-2", Some("rack"), true, None, false),
        ("unlisted-agent", Some("agent"), true, None, true),
        ("listed-agent", Some("agent"), false, None, true),
        ("spot-1", Some("spot"), false, Some("spot"), false),
        ("cloud-server", Some("cloud"), false, Some("cloud"), false),
        ("stranger", None, true, Some("other"), true),
    ];
    all.map(machine).into()
}

fn mac(name: &str) -> String {
    let digits = nodeseed_protocol::sha256_hex(name);
    Vec::from_iter((0..6).map(|byte| &digits[2 * byte..2 * byte + 2])).join(":")
}

pub(crate) fn endorsement_key(name: &str) -> String {
    hex::encode(name)
}

pub(crate) fn spec() -> Spec {
    let by_role = |role: &str| json!({"aws": {"roles": [format!("arn:aws:iam::111111111111:role/{role}")]}});
    let listed = |name: &str, pool: &str| json!({"mac": mac(name), "name": name, "pool": pool, "tpm": (pool == "rack").then(|| tpm_hash(&endorsement_key(name)))});
    let spec = json!({
        "name": "site", "distribution": "k3s", "version": "stable",
        "pools": {
            "server": {"admit": "approve"}, "agent": {}, "rack": {"admit": "tpm"},
            "spot": {"admit": by_role("spot")}, "cloud": {"role": "server", "admit": by_role("cloud")},
        },
        "machines": [listed("listed-server", "server"), listed("rack-1", "rack"), listed("rack-2", "rack"), listed("listed-agent", "agent")],
    });
    serde_json::from_value(spec).expect("it is a spec")
}

impl Machine {
    pub(crate) fn truth(&self) -> Application {
        Application {
            pool: self.pool.map(String::from),
            hardware: Hardware { macs: [mac(self.name)].into(), serial: None },
            tpm: self
                .has_tpm
                .then(|| TpmClaim { keys: vec![endorsement_key(self.name)], ..TpmClaim::default() }),
            aws: self.aws_role.map(|_| AwsClaim::default()),
            ..Application::default()
        }
    }

    /// What STS would say of whatever it signs.
    pub(crate) fn session(&self) -> Option<Result<String, String>> {
        self.aws_role.map(|role| Ok(format!("arn:aws:sts::111111111111:assumed-role/{role}/{}", self.name)))
    }
}
