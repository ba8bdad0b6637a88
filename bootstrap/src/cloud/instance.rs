//! Which machine of the cloud this is, in the words that the cloud's controller for Kubernetes uses.

use super::{Cloud, Platform};
use crate::host::Host;
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::Pool;
use nodeseed_core::spec::names::INSTANCE_PLACEHOLDERS;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const KEPT_PATH: &str = "/var/lib/nodeseed/instance.json";
const KEPT_FORMAT: u32 = 1;

/// What the cloud does not tell is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub region: String,
    pub provider_id: String,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    format: u32,
    /// Tells the machine that wrote this from a clone of its disk.
    machine: String,
    instance: Instance,
}

impl Instance {
    /// The machine that `plan` supposes.
    pub fn example() -> Self {
        Self {
            id: "i-0123456789abcdef0".into(),
            instance_type: "example-type".into(),
            zone: "example-zone".into(),
            region: "example-region".into(),
            provider_id: "example://i-0123456789abcdef0".into(),
        }
    }

    /// The copy from an earlier look, so that a reboot needs no metadata service.
    pub fn kept(host: &Host) -> Option<Self> {
        let kept: Kept = serde_json::from_str(&host.read(KEPT_PATH).ok()??).ok()?;
        (kept.format == KEPT_FORMAT && kept.machine == host.fingerprint()).then_some(kept.instance)
    }

    pub fn keep(&self, host: &Host) -> Result<()> {
        let kept = Kept { format: KEPT_FORMAT, machine: host.fingerprint(), instance: self.clone() };
        host.write(KEPT_PATH, 0o600, &serde_json::to_string(&kept)?)
    }

    pub fn is_needed_by(pool: &Pool) -> bool {
        let mut templates = pool.name.iter().chain(&pool.provider_id);
        templates.any(|template| INSTANCE_PLACEHOLDERS.iter().any(|name| template.contains(name)))
    }

    fn values(&self) -> [&str; 5] {
        [&self.id, &self.instance_type, &self.zone, &self.region, &self.provider_id]
    }

    /// Fills in the pool's placeholders.
    pub fn fill(&self, pool: &mut Pool) -> Result<()> {
        for template in pool.name.iter_mut().chain(&mut pool.provider_id) {
            for (name, value) in INSTANCE_PLACEHOLDERS.into_iter().zip(self.values()) {
                if value.is_empty() && template.contains(name) {
                    let cause =
                        format!("this machine has no {name}: no cloud's metadata service tells of one");
                    bail!(Problem::new(
                        cause,
                        format!("take {name} out of the pool's `name` and `providerId`")
                    ));
                }
                *template = template.replace(name, value);
            }
        }
        Ok(())
    }

    /// Adds the topology labels that the pool does not set itself.
    pub fn label(&self, pool: &mut Pool) {
        let fits = |value: &str| {
            let is_edge = |c: char| c.is_ascii_alphanumeric();
            let inner = value.chars().all(|c| is_edge(c) || "-_.".contains(c));
            inner && value.len() <= 63 && value.starts_with(is_edge) && value.ends_with(is_edge)
        };
        for (key, value) in [
            ("topology.kubernetes.io/zone", &self.zone),
            ("topology.kubernetes.io/region", &self.region),
            ("node.kubernetes.io/instance-type", &self.instance_type),
        ] {
            if fits(value) {
                pool.labels.entry(key.into()).or_insert_with(|| value.clone());
            }
        }
    }
}

impl Cloud {
    pub async fn instance(&self) -> Result<Instance> {
        let instance = match self.platform {
            Platform::Aws => self.aws_instance().await?,
            Platform::Gcp => self.gcp_instance().await?,
            Platform::Azure => self.azure_instance().await?,
            Platform::Hetzner => {
                let id = self.text("/hetzner/v1/metadata/instance-id").await?;
                let zone =
                    self.optional_text("/hetzner/v1/metadata/availability-zone").await?.unwrap_or_default();
                // The service's own `region` is the network zone; the controller's is the location.
                let region = zone.split('-').next().unwrap_or_default().into();
                Instance { provider_id: format!("hcloud://{id}"), id, zone, region, ..Instance::default() }
            }
            Platform::DigitalOcean => {
                let (id, region) =
                    (self.text("/metadata/v1/id").await?, self.text("/metadata/v1/region").await?);
                Instance { provider_id: format!("digitalocean://{id}"), id, region, ..Instance::default() }
            }
            Platform::OpenStack => {
                let about = self.json("/openstack/latest/meta_data.json").await?;
                let (id, zone) = (field(&about, "uuid"), field(&about, "availability_zone"));
                // Only the part of the service that imitates AWS knows the flavour, and it may be switched off.
                let flavour = self.optional_text("/latest/meta-data/instance-type").await.ok().flatten();
                let instance_type = flavour.unwrap_or_default();
                Instance {
                    provider_id: format!("openstack:///{id}"),
                    id,
                    instance_type,
                    zone,
                    region: String::new(),
                }
            }
        };
        ensure!(!instance.id.is_empty(), "{} tells no instance id", self.service());
        let is_fit =
            |value: &&str| value.len() < 1024 && !value.contains(|c: char| c.is_control() || c == '{');
        ensure!(instance.values().iter().all(is_fit), "{} describes no instance", self.service());
        Ok(instance)
    }

    async fn aws_instance(&self) -> Result<Instance> {
        let about = self.json("/latest/dynamic/instance-identity/document").await?;
        let [id, instance_type, zone, region] =
            ["instanceId", "instanceType", "availabilityZone", "region"].map(|key| field(&about, key));
        Ok(Instance { provider_id: format!("aws:///{zone}/{id}"), id, instance_type, zone, region })
    }

    async fn gcp_instance(&self) -> Result<Instance> {
        let last_part = async |item: &str| {
            let text = self.text(&format!("/computeMetadata/v1/{item}")).await?;
            anyhow::Ok(text.rsplit('/').next().unwrap_or_default().to_owned())
        };
        let zone = last_part("instance/zone").await?;
        let (project, name) = (last_part("project/project-id").await?, last_part("instance/name").await?);
        Ok(Instance {
            // Its controller looks a Node up by the instance's name, not by its number.
            id: name.clone(),
            instance_type: last_part("instance/machine-type").await?,
            region: zone.rsplit_once('-').context("GCP's zone names no region")?.0.into(),
            provider_id: format!("gce://{project}/{zone}/{name}"),
            zone,
        })
    }

    async fn azure_instance(&self) -> Result<Instance> {
        let about = self.json("/metadata/instance/compute?api-version=2021-01-01").await?;
        let [id, instance_type, zone, region, resource] =
            ["vmId", "vmSize", "zone", "location", "resourceId"].map(|key| field(&about, key));
        let mut parts: Vec<String> = resource.split('/').map(str::to_owned).collect();
        let group = parts.iter_mut().skip_while(|part| !part.eq_ignore_ascii_case("resourceGroups")).nth(1);
        group.context("Azure's resource id names no group")?.make_ascii_lowercase();
        let region = region.to_lowercase();
        let zone = if zone.is_empty() { zone } else { format!("{region}-{zone}") };
        Ok(Instance { provider_id: format!("azure://{}", parts.join("/")), id, instance_type, zone, region })
    }
}

fn field(about: &Value, key: &str) -> String {
    about[key].as_str().unwrap_or_default().into()
}
