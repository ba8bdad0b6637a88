//! Replaces the agents' key.

use super::directory::ClusterDir;
use crate::documents;
use crate::documents::directory::SPEC_FILE;
use crate::host::write_atomically;
use anyhow::{Result, ensure};
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::{self, Generations, Mistakes, Spec, tree};
use nodeseed_protocol::text;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

/// Has the keeper seal for the directory's agent key, if that is later than the cluster's. Nothing else changes.
pub(crate) fn record(state: &mut ClusterState, dir: &ClusterDir) -> Result<()> {
    if dir.spec.generations.agent > parse_spec(&state.spec)?.generations.agent {
        state.spec["generations"]["agent"] = json!(dir.spec.generations.agent);
        (state.agent_key, state.revokes, state.stale) = (Some(dir.keyring().agent.expose()), true, true);
    }
    Ok(())
}

/// Writes the generation into cluster.yaml, and leaves the rest of the file as it was typed.
pub(crate) fn write_generation(dir: &ClusterDir, agent: u32) -> Result<()> {
    let path = dir.path.join(SPEC_FILE).canonicalize()?;
    let edited = with_generation(&documents::read_spec_file(&path).map_err(Mistakes::from)?, agent)?;
    write_atomically(&path, path.metadata()?.permissions().mode() & 0o777, edited.as_bytes())
}

fn with_generation(bytes: &[u8], agent: u32) -> Result<String> {
    let read = |bytes: &[u8]| -> Result<Spec> {
        Ok(spec::read_cluster(SPEC_FILE, tree::parse_spec(SPEC_FILE, bytes).map_err(Mistakes::from)?, &[])?)
    };
    let (before, text) = (read(bytes)?, text::lossy(bytes));
    let generations = Generations { agent, ..before.generations };
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut inside = false;
    let others = text.lines().filter(|line| {
        inside = line.to_ascii_lowercase().starts_with("generations:") || (inside && line.starts_with(' '));
        !inside
    });
    let ours = format!("generations: {{server: {}, agent: {agent}}}", generations.server);
    let edited: String = others.chain([ours.as_str()]).flat_map(|line| [line, end]).collect();
    ensure!(
        read(edited.as_bytes()).is_ok_and(|after| after == Spec { generations, ..before }),
        BadInput(format!(
            "{SPEC_FILE}: its layout is too unusual to edit; set `generations.agent` to {agent}, and run this again"
        ))
    );
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "# mine\napiVersion: nodeseed/v1\nkind: Cluster\nname: c\nseed: {url: 'https://s'}\n";
    const TAIL: &str = "distribution: k3s # too\nversion: stable\n";

    #[test]
    fn the_rest_of_the_file_stays() {
        let wanted = |server| format!("{HEAD}{TAIL}generations: {{server: {server}, agent: 5}}\n");
        assert_eq!(with_generation(format!("{HEAD}{TAIL}").trim().as_bytes(), 5).unwrap(), wanted(0));
        let block = format!("{HEAD}Generations:\n  agent: 4\n  server: 2\n{TAIL}").replace('\n', "\r\n");
        assert_eq!(with_generation(block.as_bytes(), 5).unwrap(), wanted(2).replace('\n', "\r\n"));
        let json = r#"{"apiVersion": "nodeseed/v1", "kind": "Cluster", "name": "c", "seed": {"url": "https://s"},
                       "distribution": "k3s", "version": "stable"}"#;
        assert!(
            with_generation(json.as_bytes(), 5)
                .unwrap_err()
                .to_string()
                .contains("set `generations.agent` to 5")
        );
    }
}
