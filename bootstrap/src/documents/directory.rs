//! The names in a cluster directory, for whatever makes one.

use nodeseed_core::spec::Mistakes;

pub(crate) const SPEC_FILE: &str = "cluster.yaml";
pub(crate) const SECRETS_DIR: &str = "secrets";

/// Keeps the letters and digits, with dashes for the rest.
pub(crate) fn as_name(text: &str) -> String {
    text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').into()
}

/// For mistakes in the keys that the command's options fill in.
pub(crate) fn blame_the_options(mut mistakes: Mistakes) -> Mistakes {
    for mistake in &mut mistakes.0 {
        mistake.file = format!("--{}", std::mem::take(&mut mistake.key).trim_end_matches(".url"));
        mistake.line = None;
    }
    mistakes
}
