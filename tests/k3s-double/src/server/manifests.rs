//! Applies the files under `DATA/server/manifests`, at start and when they change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::Server;
use crate::{files, log, switches};

const PACKAGED: [&str; 6] = ["ccm", "coredns", "local-storage", "rolebindings", "runtimes", "traefik"];
const PLACEHOLDER: &str = "# k3s rewrites this file at every start. The double packages nothing in it.\n";
const RETRY: Duration = Duration::from_secs(5);

struct Attempt {
    modified: SystemTime,
    failed_at: Option<Instant>,
}

impl Server {
    pub(super) async fn deploy_manifests(&self) -> Result<()> {
        let directory = self.data_dir.join("server/manifests");
        for name in PACKAGED {
            files::write(directory.join(format!("{name}.yaml")), PLACEHOLDER)?;
        }
        let mut attempts = HashMap::<PathBuf, Attempt>::new();
        log::repeat("Failed to process config", Duration::from_secs(1), async || {
            let mut outcome = Ok(());
            for path in manifests_under(&directory) {
                let modified = path.metadata()?.modified()?;
                let is_due = attempts.get(&path).is_none_or(|last| {
                    last.modified != modified || last.failed_at.is_some_and(|time| time.elapsed() > RETRY)
                });
                if is_due && !path.with_added_extension("skip").exists() {
                    let result = self.deploy(&path).await;
                    attempts
                        .insert(path, Attempt { modified, failed_at: result.is_err().then(Instant::now) });
                    outcome = outcome.and(result);
                }
            }
            outcome
        })
        .await
    }

    async fn deploy(&self, path: &Path) -> Result<()> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let has_objects =
            files::read(path)?.lines().any(|line| !line.trim().is_empty() && !line.starts_with('#'));
        if self.config.split_list("disable").contains(&&*name) {
            if has_objects {
                self.kubectl(&["delete", "--ignore-not-found", "--wait=false"], path).await?;
            }
            std::fs::remove_file(path)?;
        } else if !name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '.')) {
            switches::record(&format!(
                "Addon.k3s.cattle.io {name:?} is invalid: not a lowercase RFC 1123 subdomain"
            ));
        } else if has_objects {
            self.kubectl(&["apply", "--server-side", "--force-conflicts", "--validate=false"], path).await?;
            log::info(format!("Applied manifest at {}", path.display()));
        }
        Ok(())
    }

    async fn kubectl(&self, args: &[&str], manifest: &Path) -> Result<()> {
        let output = tokio::process::Command::new(switches::binary("kubectl"))
            .env_clear()
            .env("KUBECONFIG", self.data_dir.join("server/cred/admin.kubeconfig"))
            .env("HOME", self.data_dir.join("server/double"))
            .args(args)
            .arg("--filename")
            .arg(manifest)
            .kill_on_drop(true)
            .output()
            .await?;
        ensure!(
            output.status.success(),
            "{}: {}",
            manifest.display(),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }
}

fn manifests_under(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let below =
        entries.filter(|entry| entry.path().is_dir()).flat_map(|entry| manifests_under(&entry.path()));
    files::list(directory, &["yaml", "yml", "json"]).into_iter().chain(below).collect()
}
