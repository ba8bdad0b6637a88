//! Merges layers of containerd's configuration. Before version 2, containerd's own imports replace whole plugins.

use anyhow::{Context, Result};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::PLACEHOLDER;
use nodeseed_core::spec::yaml;
use serde_json::{Map, Value, json};

pub(super) const MARK: &str = "# Written by nodeseed.";
/// The one plugin of format 2, and the two that format 3 splits it into.
pub(super) const CRI: &str = "io.containerd.grpc.v1.cri";
const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";

const TOP_LEVEL: &str = "cgroup debug disabled_plugins grpc imports metrics oom_score plugin_dir plugins proxy_plugins \
    required_plugins root state stream_processors subreaper temp timeouts ttrpc version";
const OF_IMAGES: &str = "image_decryption image_pull_progress_timeout image_pull_with_sync_fs max_concurrent_downloads \
    registry stats_collect_period";
const OF_SNAPSHOTS: [&str; 3] = ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"];
const OF_STREAMING: &str = "disable_tcp_service enable_tls_streaming stream_idle_timeout stream_server_address \
    stream_server_port x509_key_pair_streaming";

/// No message quotes the text, which may hold a password.
pub(super) fn parse(path: &str, text: &str) -> Result<Value, Problem> {
    let text = if text == PLACEHOLDER { "" } else { text.trim_start_matches('\u{feff}') };
    let mut layer: Value = toml::from_str(text).map_err(|error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Problem::new(format!("{path} is broken TOML in line {line}"), "correct it")
    })?;
    // Format 1 has short names for its plugins.
    if let Some(plugins) = layer.get_mut("plugins").and_then(Value::as_object_mut) {
        let cri = plugins.remove("cri");
        plugins.retain(|name, _| name.contains('.'));
        plugins.extend(cri.map(|cri| (CRI.into(), cri)));
    }
    Ok(layer)
}

/// A pool's `containerd`. containerd itself passes over a key or a plugin that it does not know.
pub(super) fn of_pool(settings: &Map<String, Value>) -> Result<Value, Problem> {
    let fix = format!("write the keys of config.toml, such as `plugins: {{\"{CRI}\": {{...}}}}`");
    if let Some(key) = settings.keys().find(|key| !TOP_LEVEL.split_whitespace().any(|known| known == *key)) {
        return Err(Problem::new(format!("containerd has no key `{key}`"), fix));
    }
    let mut plugins = settings.get("plugins").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    match plugins.find(|name| !name.starts_with("io.containerd.") || name.matches('.').count() < 4) {
        Some(name) => Err(Problem::new(format!("containerd has no plugin `{name}`"), fix)),
        None => Ok(json!(settings)),
    }
}

pub(super) fn format_of(layer: &Value) -> u64 {
    let has_split_plugins = [IMAGES, RUNTIME].iter().any(|name| layer["plugins"].get(name).is_some());
    layer["version"].as_u64().unwrap_or(0).max(if has_split_plugins { 3 } else { 2 })
}

/// Each over those before it, in the latest of their formats.
pub(super) fn merged(layers: Vec<Value>) -> Value {
    let (format, mut config) = (layers.iter().map(format_of).max().unwrap_or(2), json!({}));
    for mut layer in layers {
        if format > 2 {
            split_cri(&mut layer);
        }
        yaml::merge(&mut config, &layer);
    }
    config["version"] = format.into();
    drop_nulls(&mut config);
    config
}

/// A null takes a key out, also where no earlier layer had it.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(map) = value {
        map.retain(|_, value| !value.is_null());
        map.values_mut().for_each(drop_nulls);
    }
}

fn split_cri(layer: &mut Value) {
    let Some(Value::Object(cri)) = layer.pointer_mut(&format!("/plugins/{CRI}")).map(Value::take) else {
        return;
    };
    let mut plugins = json!({CRI: {}, IMAGES: {}, RUNTIME: {}});
    for (key, mut value) in cri {
        let is_among = |keys: &str| keys.split_whitespace().any(|it| it == key);
        for name in OF_SNAPSHOTS.iter().filter(|_| key == "containerd") {
            if let Some(moved) = value.as_object_mut().and_then(|map| map.remove(*name)) {
                plugins[IMAGES][name] = moved;
            }
        }
        match key.as_str() {
            "sandbox_image" => plugins[IMAGES]["pinned_images"]["sandbox"] = value,
            _ if is_among(OF_IMAGES) => plugins[IMAGES][key] = value,
            _ if is_among(OF_STREAMING) => plugins[CRI][key] = value,
            _ => plugins[RUNTIME][key] = value,
        }
    }
    layer["plugins"][CRI] = json!({});
    yaml::merge(&mut plugins, &layer["plugins"]);
    layer["plugins"] = plugins;
}

/// The JSON pointers of the settings for runtimes and the pod network, and of those for registries.
pub(super) fn places(config: &Value) -> (String, String) {
    let [runtime, images] = if format_of(config) > 2 { [RUNTIME, IMAGES] } else { [CRI, CRI] };
    (format!("/plugins/{runtime}"), format!("/plugins/{images}/registry"))
}

pub(super) fn text(config: &Value) -> Result<String> {
    let fault = Problem::new("`containerd` holds a value that TOML cannot", "take any null out of its lists");
    Ok(format!("{MARK}\n{}", toml::to_string(config).ok().context(fault)?))
}
