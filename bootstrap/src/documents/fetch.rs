//! Fetches `{env}`, `{file}` and `{exec}` values.

use super::chart;
use super::read::read_limited;
use anyhow::ensure;
use nodeseed_core::problem::{BadInput, Problem};
use nodeseed_core::spec::size::MAX_SPEC;
use nodeseed_core::spec::{Fetch, Secret};
use nodeseed_protocol::text;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

/// Long enough for a person to unlock a password manager.
const EXEC_LIMIT: Duration = Duration::from_secs(300);

/// This process's environment, files and programs.
pub struct ThisMachine;

impl Fetch for ThisMachine {
    async fn secret(&self, secret: &Secret) -> anyhow::Result<String> {
        fetch(secret).await
    }

    fn chart(&self, path: &Path) -> anyhow::Result<Vec<u8>> {
        chart::pack(path)
    }
}

async fn fetch(secret: &Secret) -> anyhow::Result<String> {
    let bytes = match secret {
        Secret::Text(text) => return Ok(text.clone()),
        Secret::Env { env } => {
            let unset = || BadInput(format!("the variable {env} is not set, or is not UTF-8; export it"));
            return std::env::var(env).map_err(|_| unset().into());
        }
        Secret::File { file } => {
            let path = in_home(file);
            let bytes = read_secret(&path);
            bytes.map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))?
        }
        Secret::Exec { exec } => run(exec).await?,
    };
    Ok(text::decode(&bytes).map_err(|_| BadInput("its source is not UTF-8 text".into()))?.into())
}

fn in_home(file: &Path) -> PathBuf {
    let home = file.strip_prefix("~").ok().zip(std::env::var_os("HOME"));
    home.map_or_else(|| file.into(), |(rest, home)| Path::new(&home).join(rest))
}

fn read_secret(path: &Path) -> std::io::Result<Vec<u8>> {
    read_limited(std::fs::File::open(path)?, MAX_SPEC)
}

/// What a file or chart will add to the spec, if the value at `key` names one that is at hand.
pub(crate) fn referred_size(key: &str, value: &Value) -> Option<usize> {
    if let Some(path) = value.as_str().filter(|_| key.contains("addons.custom[") && key.ends_with("].chart"))
    {
        return Some(chart::pack(Path::new(path)).ok()?.len().div_ceil(3) * 4);
    }
    let path = in_home(Path::new(value.as_object().filter(|map| map.len() == 1)?.get("file")?.as_str()?));
    // A pipe gives its text only once.
    let size = path.metadata().ok().filter(|it| it.is_file())?.len() as usize;
    Some(read_secret(&path).map_or(size, |bytes| json!(text::lossy(&bytes)).to_string().len()))
}

/// Neither the arguments nor the command's stderr are shown: both may hold the secret.
async fn run(argv: &[String]) -> anyhow::Result<Vec<u8>> {
    let (program, arguments) = argv.split_first().ok_or_else(|| BadInput("`exec` is empty".into()))?;
    let failed = |how: String| Problem::new(format!("{program} {how}"), "run the command by hand to see why");
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).kill_on_drop(true);
    let output = (tokio::time::timeout(EXEC_LIMIT, command.output()).await)
        .map_err(|_| failed(format!("did not finish in {} seconds", EXEC_LIMIT.as_secs())))?
        .map_err(|error| failed(format!("cannot be run: {error}")))?;
    ensure!(output.status.success(), failed(format!("failed with {}", output.status)));
    Ok(read_limited(&output.stdout[..], MAX_SPEC)?)
}
