//! Add-ons. Their own images cannot be pulled here, so no test runs their pods.

mod floating;
mod long;
mod own;
mod presets;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{eventually, minutes};
use serde_json::Value;

/// Waits until the status has the add-on in this state, with `words` in what it says of it.
fn wait_for_addon(status: impl Fn() -> Result<Value>, name: &str, state: &str, words: &str) -> Result<()> {
    eventually(&format!("the add-on {name} to be {state} ({words})"), minutes(4), || {
        let status = status()?;
        let addons = status["addons"].as_array().context("the status has no add-ons")?;
        let is_so = |addon: &Value| {
            addon["name"] == name && addon["state"] == state && addon.to_string().contains(words)
        };
        ensure!(addons.iter().any(is_so), "they are {}", status["addons"]);
        Ok(())
    })
}
