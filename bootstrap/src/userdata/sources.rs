//! The places where a node looks for its document, in order. The first that holds one is used.

use super::cmdline::Pointer;
use super::unwrap::{Unwrapped, unwrap};
use super::{Found, drive, drop_ins};
use crate::cloud::{Cloud, Platform};
use crate::host::Host;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Mistakes, NODE_DOCUMENT_PATH, NodeDocument};
use nodeseed_protocol::text;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tokio::time::Instant;

/// A copy of the user-data, so that a reboot needs no server, drive or metadata service.
pub const KEPT_PATH: &str = "/var/lib/nodeseed/user-data.json";
const KEPT_FORMAT: u32 = 1;
const CLOUD_INIT: &str = "/var/lib/cloud/instance";
const CREDENTIALS: [&str; 3] = [
    "/run/credentials/nodeseed.service/nodeseed.config",
    "/run/credentials/@system/nodeseed.config",
    "/run/host/credentials/nodeseed.config",
];
const FW_CFG: [&str; 3] = [
    "/sys/firmware/qemu_fw_cfg/by_name/opt/nodeseed/config/raw",
    "/sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw",
    "/sys/firmware/qemu_fw_cfg/by_name/opt/org.flatcar-linux/config/raw",
];
/// Whoever left one of these fetches the user-data itself.
const PROVISIONERS: [&str; 2] = ["/run/cloud-init/enabled", "/var/lib/cloud/instance/user-data.txt"];
/// Where Azure's own agent leaves the custom data, on an image without cloud-init.
const AZURE_CUSTOM_DATA: [&str; 1] = ["/var/lib/waagent/CustomData"];
/// How long a source that held nothing is left alone, unless its file changes.
const REST: Duration = Duration::from_secs(300);

pub struct Located {
    pub document: NodeDocument,
    /// As `node status` names it.
    pub source: String,
    /// What it came in, if that may be gone at the next boot.
    user_data: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Kept {
    format: u32,
    source: String,
    /// In base64.
    user_data: String,
}

impl Located {
    /// What it came in, unless that is a file of this machine's.
    pub(crate) fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }

    pub fn keep(&mut self, host: &Host) -> Result<()> {
        let Some(bytes) = self.user_data.take() else { return Ok(()) };
        let kept = Kept {
            format: KEPT_FORMAT,
            source: self.source.clone(),
            user_data: BASE64_STANDARD.encode(bytes),
        };
        host.write(KEPT_PATH, 0o600, &serde_json::to_string(&kept)?)
    }
}

pub struct Sources {
    host: Host,
    config: PathBuf,
    has_begun: bool,
    /// The sources that held nothing: when they were read, and when their files had last changed.
    barren: HashMap<String, (Instant, Option<SystemTime>)>,
}

impl Sources {
    /// With any `config` but the usual one, no other place is looked in.
    pub fn new(host: &Host, config: &Path) -> Self {
        Self { host: host.clone(), config: config.into(), has_begun: false, barren: HashMap::new() }
    }

    /// A node that has begun to found or join stays with the user-data that it began with.
    pub async fn find(&mut self, has_begun: bool) -> Result<Option<Located>> {
        self.has_begun = has_begun;
        let found = self.configured()?;
        if found.is_some() || self.config != Path::new(NODE_DOCUMENT_PATH) {
            return Ok(found);
        }
        if has_begun && let Some(found) = self.kept()? {
            return Ok(Some(found));
        }
        if let Some(found) = self.in_files("cloud-init", &self.cloud_init_files())? {
            return Ok(Some(found));
        }
        if let Some(found) = self.at_url().await? {
            return Ok(Some(found));
        }
        if let Some(found) = self.handed_in()? {
            return Ok(Some(found));
        }
        if let Some(found) = self.on_drives().await? {
            return Ok(Some(found));
        }
        self.in_metadata().await
    }

    /// The same without the network and without mounting, for commands that run beside the service.
    pub fn find_at_hand(&mut self) -> Result<Option<Located>> {
        self.has_begun = true;
        let found = self.configured()?;
        if found.is_some() || self.config != Path::new(NODE_DOCUMENT_PATH) {
            return Ok(found);
        }
        if let Some(found) = self.kept()? {
            return Ok(Some(found));
        }
        let found = self.in_files("cloud-init", &self.cloud_init_files())?;
        if found.is_some() { Ok(found) } else { self.handed_in() }
    }

    fn configured(&self) -> Result<Option<Located>> {
        let source = self.config.display().to_string();
        if self.config != Path::new(NODE_DOCUMENT_PATH) {
            return Ok(super::load_for(&self.config, self.has_begun)?.map(|document| Located {
                document,
                source,
                user_data: None,
            }));
        }
        if !self.host.exists(&self.config) {
            return self.judge(Unwrapped::default(), super::unwrap::DROP_IN_DIRECTORY.into());
        }
        self.judge(unwrap(&source, &self.read(&source)?).map_err(Mistakes::from)?, source)
    }

    fn kept(&self) -> Result<Option<Located>> {
        let Some(text) = self.host.read(KEPT_PATH)? else { return Ok(None) };
        let kept = serde_json::from_str::<Kept>(&text).ok().filter(|kept| kept.format == KEPT_FORMAT);
        let kept = kept.and_then(|kept| Some((kept.source, BASE64_STANDARD.decode(kept.user_data).ok()?)));
        let (source, bytes) = kept.ok_or_else(|| {
            let cause = format!("{KEPT_PATH} is damaged, or a newer nodeseed wrote it");
            Problem::new(cause, "remove it, and the document is read from its source again")
        })?;
        self.judge(unwrap(KEPT_PATH, &bytes).map_err(Mistakes::from)?, source)
    }

    /// What was given comes before what cloud-init made of it, whose YAML has turned `1.30` into `1.3`.
    /// But only the latter has templates filled in.
    fn cloud_init_files(&self) -> Vec<String> {
        let files = |(given, merged): (&str, &str)| {
            let mut files = [given, &format!("{given}.i"), merged].map(|name| format!("{CLOUD_INIT}/{name}"));
            let has_template = |bytes: Vec<u8>| text::lossy(&bytes).contains("text/jinja2");
            if !self.is_barren(&files[1]) && self.read(&files[1]).is_ok_and(has_template) {
                files.rotate_right(1);
            }
            files
        };
        let both = [("user-data.txt", "cloud-config.txt"), ("vendor-data.txt", "vendor-cloud-config.txt")];
        both.into_iter().flat_map(files).collect()
    }

    async fn at_url(&self) -> Result<Option<Located>> {
        let cmdline = self.host.read("/proc/cmdline").ok().flatten().filter(|_| self.host.owns_hardware());
        let Some(pointer) = Pointer::parse(&cmdline.unwrap_or_default())? else { return Ok(None) };
        let file = pointer.shown();
        let found = self.unwrap("kernel command line", &file, pointer.fetch().await?)?;
        let fix = "point nodeseed.url at a pool's user-data";
        Ok(Some(found.ok_or_else(|| Problem::new(format!("{file} holds no node document"), fix))?))
    }

    fn handed_in(&mut self) -> Result<Option<Located>> {
        if let Some(found) = self.in_files("Azure custom data", &AZURE_CUSTOM_DATA)? {
            return Ok(Some(found));
        }
        let found = self.in_files("systemd credential", &CREDENTIALS)?;
        if found.is_some() || !self.host.owns_hardware() {
            Ok(found)
        } else {
            self.in_files("QEMU fw_cfg", &FW_CFG)
        }
    }

    async fn on_drives(&mut self) -> Result<Option<Located>> {
        for (device, files) in drive::DRIVES {
            if !self.host.exists(device) || !self.host.owns_hardware() || self.is_barren(device) {
                continue;
            }
            for (file, bytes) in drive::read(&self.host, device, files).await? {
                if let Some(found) = self.unwrap("drive", &file, bytes)? {
                    return Ok(Some(found));
                }
            }
            self.barren.insert(device.into(), (Instant::now(), self.changed(device)));
        }
        Ok(None)
    }

    async fn in_metadata(&mut self) -> Result<Option<Located>> {
        const KEY: &str = "/metadata service";
        // On Azure cloud-init reads the user data only if there is no custom data.
        let is_ours_to_ask = |cloud: &Cloud| {
            cloud.platform == Platform::Azure || !PROVISIONERS.iter().any(|sign| self.host.exists(sign))
        };
        let cloud = (!self.is_barren(KEY)).then(|| Cloud::detect(&self.host)).flatten();
        let Some(cloud) = cloud.filter(is_ours_to_ask) else { return Ok(None) };
        let bytes = cloud.user_data().await?.unwrap_or_default();
        let found =
            self.unwrap("metadata service", &format!("{} user-data", cloud.platform.name()), bytes)?;
        if found.is_none() {
            self.barren.insert(KEY.into(), (Instant::now(), None));
        }
        Ok(found)
    }

    fn in_files(&mut self, kind: &str, files: &[impl AsRef<str>]) -> Result<Option<Located>> {
        for file in files.iter().map(AsRef::as_ref) {
            if !self.host.exists(file) || self.is_barren(file) {
                continue;
            }
            let changed = self.changed(file);
            if let Some(found) = self.unwrap(kind, file, self.read(file)?)? {
                return Ok(Some(found));
            }
            self.barren.insert(file.into(), (Instant::now(), changed));
        }
        Ok(None)
    }

    fn is_barren(&self, file: &str) -> bool {
        self.barren
            .get(file)
            .is_some_and(|(read, changed)| read.elapsed() < REST && *changed == self.changed(file))
    }

    fn changed(&self, file: &str) -> Option<SystemTime> {
        self.host.locate(file).ok()?.metadata().ok()?.modified().ok()
    }

    fn read(&self, file: &str) -> Result<Vec<u8>> {
        Ok(super::read(&self.host.locate(file)?, file).map_err(Mistakes::from)?)
    }

    fn unwrap(&self, kind: &str, file: &str, bytes: Vec<u8>) -> Result<Option<Located>> {
        let found = self.judge(unwrap(file, &bytes).map_err(Mistakes::from)?, format!("{kind}: {file}"))?;
        Ok(found.map(|found| Located { user_data: Some(bytes), ..found }))
    }

    /// The machine's drop-ins apply to a document from any source.
    fn judge(&self, mut unwrapped: Unwrapped, source: String) -> Result<Option<Located>> {
        let directory = self.config.with_file_name("config.d");
        unwrapped
            .drop_ins
            .extend(drop_ins(&self.host.locate(&directory)?, &directory).map_err(Mistakes::from)?);
        let document = Found::of(unwrapped).map(|found| found.read_node(&[], self.has_begun)).transpose()?;
        Ok(document.map(|document| Located { document, source, user_data: None }))
    }
}
