//! What a test can tell the double, through files under `/etc/k3s-double`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::log;
use crate::release::{DEFAULT_VERSION, VERSION_MARK};

const DIRECTORY: &str = "/etc/k3s-double";

pub fn is_on(name: &str) -> bool {
    Path::new(DIRECTORY).join(name).exists()
}

pub fn value(name: &str) -> Option<String> {
    Some(fs::read_to_string(Path::new(DIRECTORY).join(name)).ok()?.trim().to_owned())
}

/// Waits for as long as the switch exists.
pub async fn hold(name: &str) {
    if is_on(name) {
        log::info(format!("Held by {DIRECTORY}/{name}"));
    }
    while is_on(name) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Notes a mistake that k3s lets pass.
pub fn record(message: &str) {
    log::warning(message);
    if let Ok(mut file) =
        File::options().create(true).append(true).open(Path::new(DIRECTORY).join("violations"))
    {
        let _ = file.write_all(format!("{message}\n").as_bytes());
    }
}

/// Like `record`, but fatal in strict mode.
pub fn violation(message: &str) -> Result<()> {
    record(message);
    ensure!(!is_on("strict"), "strict mode: {message}");
    Ok(())
}

pub fn version() -> String {
    released_as().or_else(|| value("version")).unwrap_or_else(|| DEFAULT_VERSION.to_owned())
}

fn released_as() -> Option<String> {
    let program = File::open("/proc/self/exe").ok()?;
    let mut tail = [0; 96];
    let offset = program.metadata().ok()?.len() - tail.len() as u64;
    program.read_exact_at(&mut tail, offset).ok()?;
    Some(String::from_utf8_lossy(&tail).rsplit_once(VERSION_MARK)?.1.to_owned())
}

/// The path of one of the real programs behind the double.
pub fn binary(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("K3S_DOUBLE_BIN").unwrap_or_else(|| "/opt/k3s-double/bin".into()))
        .join(name)
}
