//! What a machine is to be given, as a cloud-config, an Ignition config or Butane would say it.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::spec::NODE_DOCUMENT_PATH;
use serde_json::{Value, json};

const SEED_CONFIG_PATH: &str = "/etc/nodeseed-server/seed.yaml";
const UNIT: &str = include_str!("../../../../images/systemd/nodeseed.service");
/// `/usr` is read-only on Flatcar.
const PROGRAM: &str = "/opt/bin/nodeseed";
pub(super) const DOWNLOADER: &str = "/opt/bin/nodeseed-download";
const DROP_IN: &str = "10-download.conf";

/// Where a stock image gets the program.
#[derive(Clone)]
pub(crate) struct Download {
    pub url: String,
    pub sha256: String,
}

pub(super) struct Payload<'a> {
    pub text: String,
    pub is_seed: bool,
    pub download: Option<&'a Download>,
}

/// Items, and the keys of the list that they go into.
pub(super) type Additions = Vec<(&'static [&'static str], Vec<Value>)>;

impl Payload<'_> {
    fn path(&self) -> &'static str {
        if self.is_seed { SEED_CONFIG_PATH } else { NODE_DOCUMENT_PATH }
    }

    fn unit(&self) -> &'static str {
        if self.is_seed { "nodeseed-server.service" } else { "nodeseed.service" }
    }

    pub(crate) fn cloud_config(&self) -> anyhow::Result<Additions> {
        let file =
            |path: &str, mode: &str, text: &str| json!({"path": path, "permissions": mode, "content": text});
        let mut files = vec![file(self.path(), "0600", &self.text)];
        if let Some(download) = self.download {
            let (url, sha256) = (shlex::try_quote(&download.url)?, &download.sha256);
            let settings = format!("\nurl={url}\nsha256={sha256}\nprogram={PROGRAM}\n");
            let script =
                include_str!("download.sh").replacen("\nurl='' sha256='' program=''\n", &settings, 1);
            // The unit fetches it, so that a failed download is tried again.
            let drop_in = format!("[Service]\nExecStartPre={DOWNLOADER}\nTimeoutStartSec=15min\n");
            files.extend([
                file(DOWNLOADER, "0700", &script),
                file("/etc/systemd/system/nodeseed.service", "0644", &downloaded_unit()),
                file(&format!("/etc/systemd/system/nodeseed.service.d/{DROP_IN}"), "0644", &drop_in),
            ]);
        }
        let mut additions: Additions = vec![(&["write_files"], files)];
        if self.is_seed || self.download.is_some() {
            // cloud-init must not wait for a unit that may itself be ordered after cloud-init.
            additions.push((
                &["runcmd"],
                vec![json!(["systemctl", "enable", "--now", "--no-block", self.unit()])],
            ));
        }
        Ok(additions)
    }

    pub(crate) fn ignition(&self) -> Additions {
        self.files_and_units(
            json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(&self.text))}),
        )
    }

    pub(crate) fn butane(&self) -> Additions {
        self.files_and_units(json!({"inline": self.text}))
    }

    fn files_and_units(&self, contents: Value) -> Additions {
        let file = |path: &str, mode: u32, contents| json!({"path": path, "mode": mode, "overwrite": true, "contents": contents});
        let mut files = vec![file(self.path(), 0o600, contents)];
        let mut unit = json!({"name": self.unit(), "enabled": true});
        if let Some(Download { url, sha256 }) = self.download {
            let hash = format!("sha256-{sha256}");
            files.push(file(PROGRAM, 0o755, json!({"source": url, "verification": {"hash": hash}})));
            unit["contents"] = json!(downloaded_unit());
        }
        vec![(&["storage", "files"], files), (&["systemd", "units"], vec![unit])]
    }
}

/// systemd up to 246 refuses a whole unit whose program it cannot find by name, whatever a drop-in says.
fn downloaded_unit() -> String {
    let lines = UNIT.lines().filter(|line| !line.starts_with("# systemd looks"));
    lines.map(|line| line.replace("ExecStart=nodeseed ", &format!("ExecStart={PROGRAM} ")) + "\n").collect()
}
