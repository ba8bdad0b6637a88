//! Whether the cloud wants this machine at work, and whether it is about to take it away.

use super::{Cloud, Platform};
use anyhow::Result;
use serde_json::Value;

const LIFECYCLE_STATE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";

impl Cloud {
    /// False while an AWS instance is bound for a warm pool, where it will be parked.
    pub async fn in_service(&self) -> Result<bool> {
        if self.platform != Platform::Aws {
            return Ok(true);
        }
        Ok(!self.optional_text(LIFECYCLE_STATE).await?.is_some_and(|state| state.starts_with("Warmed:")))
    }

    /// Says why, if the machine is about to end. A reboot, a freeze, hibernation or a migration is no end.
    pub async fn termination_notice(&self) -> Result<Option<String>> {
        match self.platform {
            Platform::Aws => self.aws_notice().await,
            Platform::Gcp => {
                let preempted = self.text("/computeMetadata/v1/instance/preempted").await?;
                Ok(preempted.eq_ignore_ascii_case("true").then(|| "GCP has preempted this instance".into()))
            }
            Platform::Azure => self.azure_notice().await,
            Platform::Hetzner | Platform::DigitalOcean | Platform::OpenStack => Ok(None),
        }
    }

    async fn aws_notice(&self) -> Result<Option<String>> {
        let spot = self.optional_text("/latest/meta-data/spot/instance-action").await?;
        let spot: Value = spot.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        if let Some(action @ ("terminate" | "stop")) = spot["action"].as_str() {
            let when = spot["time"].as_str().map(|time| format!(" at {time}")).unwrap_or_default();
            return Ok(Some(format!("AWS will {action} this spot instance{when}")));
        }
        let is_ending = self.optional_text(LIFECYCLE_STATE).await?.is_some_and(|state| state == "Terminated");
        Ok(is_ending.then(|| "its Auto Scaling group is terminating this instance".into()))
    }

    /// A machine is also shown the events of its neighbours.
    async fn azure_notice(&self) -> Result<Option<String>> {
        let schedule = self.json("/metadata/scheduledevents?api-version=2020-07-01").await?;
        for event in schedule["Events"].as_array().into_iter().flatten() {
            let Some(kind @ ("Preempt" | "Terminate")) = event["EventType"].as_str() else { continue };
            let name =
                self.text("/metadata/instance/compute/name?api-version=2021-01-01&format=text").await?;
            let mut named = event["Resources"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if named.any(|resource| resource.eq_ignore_ascii_case(&name)) {
                let when = event["NotBefore"].as_str().filter(|time| !time.is_empty());
                let when = when.map(|time| format!(" at {time}")).unwrap_or_default();
                return Ok(Some(format!("Azure will {} this machine{when}", kind.to_lowercase())));
            }
        }
        Ok(None)
    }
}
