//! A copy of the sealed records inside the cluster, for members that cannot get them from the seed.

use crate::kube::Api;
use crate::kube::secrets::Slot;
use anyhow::{Result, ensure};
use nodeseed_core::spec::Role;
use nodeseed_protocol::Record;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    /// The agents' key, once it has been rotated. This is how those that have joined outlive that.
    pub key: Option<String>,
    pub records: Vec<Record>,
}

pub fn secret(role: Role) -> &'static str {
    match role {
        Role::Server => "nodeseed-servers",
        Role::Agent => "nodeseed-agents",
    }
}

impl Parcel {
    pub async fn get(api: &Api, role: Role) -> Result<Option<Self>> {
        let parcel: Option<Self> = Slot::get(api, secret(role)).await?.read_clear()?;
        parcel.iter().filter_map(|parcel| parcel.key.as_deref()).for_each(nodeseed_core::secret::conceal);
        Ok(parcel)
    }

    pub(super) async fn put(&self, api: &Api, role: Role) -> Result<()> {
        let slot = Slot::get(api, secret(role)).await?;
        ensure!(slot.with_clear(self).write(api).await?, "another keeper is at work");
        Ok(())
    }
}
