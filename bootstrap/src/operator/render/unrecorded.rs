//! User-data that was rendered with options of which `render.yaml` knows nothing.

use super::payload::DOWNLOADER;
use super::record::RECORD_FILE;
use nodeseed_core::spec::yaml;
use serde_json::Value;

/// The options that went into `existing`. `plain` is the pool's user-data with none, as it would be now.
pub(crate) fn options_in(existing: &str, plain: &str) -> Vec<&'static str> {
    if !existing.contains("apiVersion: nodeseed/") {
        return Vec::new();
    }
    let has_download = existing.contains(DOWNLOADER);
    let (config, plain) = (parsed(existing), parsed(plain));
    let count = |config: &Value, key: &str| config[key].as_array().map_or(0, Vec::len);
    // A download adds its script, unit and drop-in, and one command.
    let is_ours_alone = [("write_files", 3), ("runcmd", 1)]
        .iter()
        .all(|(key, added)| count(&config, key) == count(&plain, key) + added * usize::from(has_download))
        && config
            .as_object()
            .is_some_and(|map| map.keys().all(|key| key == "write_files" || key == "runcmd"));
    [(!is_ours_alone, "--merge"), (has_download, "--download")]
        .into_iter()
        .filter_map(|(is_in, option)| is_in.then_some(option))
        .collect()
}

/// Whether `existing` gives a machine the same document as `plain`, however it is indented.
pub(crate) fn is_current(existing: &str, plain: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    words(existing).contains(&words(&yaml::write(&parsed(plain)["write_files"])))
}

pub(crate) fn explanation(file: &str, pool: &str, options: &[&str]) -> String {
    let seed = if pool == super::SEED { " --pool seed" } else { "" };
    let opposites: Vec<_> = options.iter().map(|option| option.replace("--", "--no-")).collect();
    format!(
        "{file} was rendered with {}, which {RECORD_FILE} does not have\n\
         fix: run `nodeseed render DIR{seed}` once with the same options, which it then remembers; or with {}",
        options.join(" and "),
        opposites.join(" ")
    )
}

fn parsed(text: &str) -> Value {
    yaml::read(text.as_bytes()).unwrap_or_default()
}
