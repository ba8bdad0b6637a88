//! Whether the cloud wants this machine at work, and whether it is about to take it away.

use super::{Cloud, Platform};
use anyhow::Result;
use nodeseed_core::spec::Span;
use serde_json::Value;
use std::time::Duration;

const LIFECYCLE_STATE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
/// There only if the instance's tags are let into its metadata.
const GROUP_TAG: &str = "/latest/meta-data/tags/instance/aws:autoscaling:groupName";
/// An instance that has no lifecycle state this long after its start is taken to be in no group.
const STATE_SECONDS: f64 = 60.0;
/// Each leaves time to get out of etcd: within a notice of two minutes or more, and within one of 30 seconds.
const LONG_DRAIN: Span = Span::Seconds(90);
const SHORT_DRAIN: Span = Span::Seconds(20);

#[derive(Debug, PartialEq)]
pub struct Notice {
    pub reason: String,
    /// How long a drain may take.
    pub deadline: Span,
}

impl Cloud {
    /// False while an AWS instance is bound for a warm pool, where it will be parked, or has yet to be told.
    pub async fn in_service(&self) -> Result<bool> {
        if self.platform != Platform::Aws {
            return Ok(true);
        }
        match self.optional_text(LIFECYCLE_STATE).await? {
            Some(state) => Ok(!state.starts_with("Warmed:")),
            None => Ok(!self.has_just_started() && self.get(GROUP_TAG).await?.is_none()),
        }
    }

    fn has_just_started(&self) -> bool {
        let uptime = self.host.read("/proc/uptime").ok().flatten().unwrap_or_default();
        uptime
            .split(' ')
            .next()
            .and_then(|text| text.parse::<f64>().ok())
            .is_some_and(|it| it < STATE_SECONDS)
    }

    /// As each cloud advises.
    pub(crate) fn notice_interval(&self) -> Duration {
        Duration::from_secs(if matches!(self.platform, Platform::Gcp | Platform::Azure) { 1 } else { 5 })
    }

    /// If the machine is about to end. A reboot, a freeze, hibernation or a migration is no end.
    pub async fn termination_notice(&self) -> Result<Option<Notice>> {
        match self.platform {
            Platform::Aws => {
                Ok(self.aws_notice().await?.map(|reason| Notice { reason, deadline: LONG_DRAIN }))
            }
            Platform::Gcp => {
                let preempted = self.text("/computeMetadata/v1/instance/preempted").await?;
                let notice =
                    Notice { reason: "GCP has preempted this instance".into(), deadline: SHORT_DRAIN };
                Ok(preempted.eq_ignore_ascii_case("true").then_some(notice))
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
        Ok(match self.optional_text(LIFECYCLE_STATE).await?.unwrap_or_default().as_str() {
            "Terminated" => Some("its Auto Scaling group is terminating this instance".into()),
            state if state.starts_with("Warmed:") => {
                Some("its Auto Scaling group is parking this instance".into())
            }
            _ => None,
        })
    }

    /// A machine is also shown the events of its neighbours.
    async fn azure_notice(&self) -> Result<Option<Notice>> {
        let schedule = self.json("/metadata/scheduledevents?api-version=2020-07-01").await?;
        for event in schedule["Events"].as_array().into_iter().flatten() {
            let Some(kind @ ("Preempt" | "Terminate")) = event["EventType"].as_str() else { continue };
            let name =
                self.text("/metadata/instance/compute/name?api-version=2021-01-01&format=text").await?;
            let mut named = event["Resources"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if named.any(|resource| resource.eq_ignore_ascii_case(&name)) {
                let when = event["NotBefore"].as_str().filter(|time| !time.is_empty());
                let when = when.map(|time| format!(" at {time}")).unwrap_or_default();
                let reason = format!("Azure will {} this machine{when}", kind.to_lowercase());
                return Ok(Some(Notice {
                    reason,
                    deadline: if kind == "Preempt" { SHORT_DRAIN } else { LONG_DRAIN },
                }));
            }
        }
        Ok(None)
    }
}
