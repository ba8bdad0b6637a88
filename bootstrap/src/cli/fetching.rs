//! What `node bake` and `artifacts` share.

use crate::documents::ThisMachine;
use crate::host::Host;
use crate::log::say;
use crate::registry::ImageName;
use anyhow::Result;
use nodeseed_core::spec::{Registries, Spec};
use serde_json::json;
use std::path::Path;
use std::rc::Rc;

#[derive(clap::Args)]
pub(crate) struct Fetching {
    /// Download from this mirror, which serves PROJECT/VERSION/FILE
    #[arg(long, value_name = "URL", value_parser = parse_mirror)]
    pub mirror: Option<String>,
    /// A further container image; may be repeated
    #[arg(long = "image", value_name = "NAME")]
    pub images: Vec<ImageName>,
    /// Pull no container image from a registry
    #[arg(long, conflicts_with = "images")]
    pub no_pull: bool,
}

fn parse_mirror(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.map(String::from).ok_or("write it like https://mirror.example.net/kubernetes")
}

/// The machine under `root`, downloading through the caller's proxy and saying what it does.
pub(crate) fn host_at(root: &Path) -> Host {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let proxies = variables.filter(|(name, _)| name.to_uppercase().ends_with("_PROXY"));
    Host::at(root).with_env(proxies.collect()).with_progress(Rc::new(|line| say(&line)))
}

/// With their passwords resolved. The spec's other secrets are none of a builder's business.
pub(crate) async fn registries(spec: &Spec) -> Result<Registries> {
    let mut bare: Spec = serde_json::from_value(
        json!({"name": spec.name, "distribution": spec.distribution, "version": spec.version}),
    )?;
    bare.registries = spec.registries.clone();
    bare.resolve_secrets(&ThisMachine).await?;
    Ok(bare.registries)
}

pub(crate) fn unlisted_note(addons: &[String]) -> Option<String> {
    let note = format!("not all images of {} are known; name them with --image", addons.join(", "));
    (!addons.is_empty()).then_some(note)
}
