//! The machines that wait to be admitted, as the operator is shown them. They say what they like.

use crate::admission::Waiting;
use nodeseed_core::model::admission::Code;
use nodeseed_core::rules::admission::{Known, Verdict, tpm_hash};
use nodeseed_core::secret::printable;
use nodeseed_core::spec::Role;
use serde::Serialize;
use serde_json::json;
use std::fmt;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingMachine {
    pub code: Code,
    /// The listed one, or else its host name.
    pub name: String,
    /// What it would be admitted as.
    pub role: Option<Role>,
    pub pool: Option<String>,
    pub address: String,
    pub macs: Vec<String>,
    pub serial: Option<String>,
    pub tpm: Option<String>,
    pub waiting_for: String,
    /// A person's word is all that it lacks.
    #[serde(skip)]
    pub is_approvable: bool,
    #[serde(skip)]
    is_listed: bool,
}

fn line(text: &str, most: usize) -> String {
    printable(text).replace('\n', " ").chars().take(most).collect()
}

impl WaitingMachine {
    pub(crate) fn of(known: &Known, one: &Waiting) -> Self {
        let (application, verdict) = (&one.application, known.judge(&one.case(None)));
        let (pool, name) = match &verdict {
            Verdict::Wait { pool, name, .. } => (pool.clone(), name.clone()),
            Verdict::Admit(admission) => (Some(admission.pool.clone()), admission.name.clone()),
            _ => (None, None),
        };
        let is_by_role = application.aws.is_some() && known.aws_rule(application).is_some();
        let waiting_for = match (&verdict, &application.refused) {
            (Verdict::Blocked(cause), _) => cause.clone(),
            (Verdict::Refuse(cause), _) | (_, Some(cause)) => format!("refused: {cause}"),
            (Verdict::Wait { must_name_pool: true, .. }, _) if !is_by_role => {
                format!(
                    "it is not listed: `nodeseed approve DIR {} --pool {}`",
                    one.code(),
                    pool.as_deref().unwrap_or("POOL")
                )
            }
            (Verdict::Wait { .. }, _) if !is_by_role => format!("`nodeseed approve DIR {}`", one.code()),
            _ => "a server, `up` or `approve --watch` to check its evidence".into(),
        };
        Self {
            code: one.code(),
            name: line(name.as_ref().unwrap_or(&application.hostname), 63),
            role: pool.as_ref().and_then(|pool| known.spec.role_of(pool)),
            is_approvable: matches!(verdict, Verdict::Wait { pool: Some(_), .. }) && !is_by_role,
            is_listed: known.spec.machines.iter().any(|it| {
                it.tpm.is_some() && application.hardware.fits(it.mac.as_ref(), it.serial.as_deref())
            }),
            pool,
            address: line(&one.address, 45),
            macs: application.hardware.macs.iter().take(16).map(|mac| line(mac, 17)).collect(),
            serial: application.hardware.serial.as_ref().map(|serial| line(serial, 64)),
            tpm: known.endorsement_key(application).map(|key| tpm_hash(key)),
            waiting_for: line(&waiting_for, 3200),
        }
    }

    /// Such as "r1-01 at 10.0.0.11, for the server pool server".
    pub(crate) fn described(&self) -> String {
        let place = self
            .role
            .zip(self.pool.as_ref())
            .map(|(role, pool)| format!(", for the {} pool {pool}", role.name()));
        format!("{} at {}{}", self.name, self.address, place.unwrap_or_default())
    }

    /// Its entry for `machines`, unless it has one with its TPM.
    pub(crate) fn entry(&self) -> Option<String> {
        let values = [
            ("mac", self.macs.first()),
            ("serial", self.serial.as_ref().filter(|_| self.macs.is_empty())),
            ("name", Some(&self.name).filter(|name| !name.is_empty())),
            ("pool", Some(self.pool.as_ref().unwrap_or(&"POOL".into()))),
            ("tpm", self.tpm.as_ref()),
        ]
        .map(|(key, value)| value.map(|value| format!("{key}: {}", json!(value))));
        (!self.is_listed)
            .then(|| format!("- {{{}}}", Vec::from_iter(values.into_iter().flatten()).join(", ")))
    }
}

impl fmt::Display for WaitingMachine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, waits: {}", self.code, self.described(), self.waiting_for)
    }
}
