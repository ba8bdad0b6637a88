//! `nodeseed import`, on inventories in a scratch directory.

mod inventories;
mod playbooks;
mod refusals;
mod samples;
mod secrets;

use crate::commands::{command, run};
use nodeseed_core::spec::yaml;
use serde_json::Value;
use std::fs;
use tempfile::TempDir;

/// Six lines, so the variables that a test adds start on line 7.
const SMALL: &str =
    "server:\n  hosts: {s1: , s2: }\nagent: {hosts: {a1: }}\nall:\n  vars:\n    k3s_version: v1.34.3+k3s1\n";

struct Imported {
    dir: TempDir,
    text: String,
    spec: Value,
    report: Value,
}

impl Imported {
    /// Why a variable, or a part of it, was not carried over.
    fn reasons(&self, variable: &str) -> String {
        let left =
            self.report["notCarried"].as_array().unwrap().iter().filter(|it| it["variable"] == variable);
        left.map(|it| format!("{} {}\n", it["part"].as_str().unwrap_or_default(), it["reason"])).collect()
    }
}

fn scratch(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

/// Every import must leave a valid directory.
fn import(files: &[(&str, &str)], arguments: &str) -> Imported {
    let dir = scratch(files);
    let (stdout, _) = run(&mut command(&dir, &format!("import {arguments} demo --json")), 0);
    run(&mut command(&dir, "validate demo"), 0);
    let text = fs::read_to_string(dir.path().join("demo/cluster.yaml")).unwrap();
    assert!(!(text.clone() + &stdout).to_lowercase().contains("nodeseedunknown"), "{text}");
    Imported {
        spec: yaml::read(text.as_bytes()).unwrap(),
        report: serde_json::from_str(&stdout).unwrap(),
        text,
        dir,
    }
}

fn small_with(variables: &str) -> String {
    variables.lines().fold(SMALL.into(), |text, line| format!("{text}    {line}\n"))
}

fn import_small(variables: &str) -> Imported {
    import(&[("hosts.yml", &small_with(variables))], "hosts.yml")
}

#[track_caller]
fn assert_yaml(found: &Value, expected: &str) {
    assert_eq!(*found, yaml::read(expected.as_bytes()).unwrap());
}
