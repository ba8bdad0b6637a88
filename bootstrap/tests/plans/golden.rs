//! `nodeseed plan` for each file in `clusters/` and `nodes/`. Review changes with `cargo insta review`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

fn inputs(folder: &str) -> Vec<(String, PathBuf)> {
    let entries =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans").join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_stem().unwrap().to_string_lossy().into(), path)).collect()
}

fn attempt(dir: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_nodeseed"))
        .args(arguments)
        .env_clear()
        .current_dir(dir)
        .output()
        .unwrap()
}

fn nodeseed(dir: &Path, arguments: &[&str]) -> String {
    let output = attempt(dir, arguments);
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn files(dir: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { [path].into() }).collect()
}

/// The steps and files, less the files in `shown` already and those that no setting changes.
fn plan(dir: &Path, arguments: &[&str], shown: &mut BTreeSet<String>) -> String {
    let out = tempfile::tempdir().unwrap();
    let mut text = nodeseed(dir, &[&["plan", "--out", out.path().to_str().unwrap()], arguments].concat());
    for path in files(out.path()) {
        let name = path.strip_prefix(out.path()).unwrap().display().to_string();
        let is_fixed =
            [".gitignore", ".sh", ".service", "10-kubeadm.conf"].iter().any(|ending| name.ends_with(ending));
        let file = format!("--- /{name}\n{}\n", fs::read_to_string(&path).unwrap().trim_end());
        if !is_fixed && shown.insert(file.clone()) {
            text += &file;
        }
    }
    text
}

fn cluster_directory() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    nodeseed(dir.path(), &["init", "demo", "--seed", "https://10.0.0.5:9443", "--distribution", "k3s"]);
    dir
}

#[test]
fn clusters() {
    let dir = cluster_directory();
    for (name, path) in inputs("clusters") {
        fs::copy(path, dir.path().join("demo/cluster.yaml")).unwrap();
        let mut shown = BTreeSet::new();
        let parts = [("server", "founder"), ("server", "joiner"), ("agent", "joiner")].map(|(pool, part)| {
            let arguments = [&format!("demo/{pool}.user-data"), "--cluster", "demo", "--as", part];
            format!("=== {pool} as {part}\n{}", plan(dir.path(), &arguments, &mut shown))
        });
        let addons =
            nodeseed(dir.path(), &["plan", "demo/server.user-data", "--cluster", "demo", "--addons"]);
        let addons = if addons.is_empty() { addons } else { format!("\n=== add-ons\n{addons}") };
        insta::assert_snapshot!(name, parts.join("\n") + &addons);
    }
}

#[test]
fn nodes_with_no_seed() {
    for (name, path) in inputs("nodes") {
        insta::assert_snapshot!(name, plan(Path::new("."), &[path.to_str().unwrap()], &mut BTreeSet::new()));
    }
}

#[test]
fn a_plan_that_cannot_be_made_is_bad_usage_and_writes_nothing() {
    let dir = cluster_directory();
    for (arguments, words) in [
        (&["demo/agent.user-data"][..], "--cluster DIR"),
        (&["demo/agent.user-data", "--cluster", "demo", "--as", "founder"], "leave out --as"),
        (&["demo/seed.user-data"], "no node document"),
        (&["missing.yaml"], "no such file"),
    ] {
        let output = attempt(dir.path(), &[&["plan", "--out", "out"], arguments].concat());
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(words), "{arguments:?}: {said}");
        assert!(!dir.path().join("out").exists());
    }
}
