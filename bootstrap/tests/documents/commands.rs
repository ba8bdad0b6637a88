//! The real program, in a scratch directory.

use crate::CLUSTER;
use nodeseed::cli::{exit_status, parse_duration};
use nodeseed::operator::directory::ClusterDir;
use nodeseed_core::problem::{BadInput, TimedOut};
use nodeseed_core::spec::{Role, yaml};
use nodeseed_protocol::{RoleKey, RootKey, bearer_matches, sha256_hex};
use rcgen::PublicKeyData;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

const INIT: &str = "init demo --seed https://10.0.0.5:9443/ --distribution kubeadm";

pub fn command(dir: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeseed"));
    command.current_dir(dir).args(arguments.split(' ')).env_remove("NODESEED_ROOT_KEY");
    command
}

/// Checks the exit status, and returns stdout and stderr.
pub fn run(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

pub fn initialised() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    run(&mut command(&dir, INIT), 0);
    dir
}

fn contents(dir: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap()))
        .collect()
}

#[test]
fn the_seed_and_the_nodes_get_matching_keys() {
    let dir = initialised();
    let demo = dir.path().join("demo");
    let files = contents(&demo);
    let seed = yaml::read(files["seed.yaml"].as_bytes()).unwrap();
    let tls_key = rcgen::KeyPair::from_pem(seed["tls"]["key"].as_str().unwrap()).unwrap();
    assert_eq!(seed["listen"], "[::]:9443");
    assert_eq!(
        yaml::read(files["seed.user-data"].as_bytes()).unwrap()["write_files"][0]["content"],
        files["seed.yaml"]
    );
    for role in [Role::Server, Role::Agent] {
        let name = role.name();
        let document = nodeseed::userdata::load(&demo.join(format!("{name}.user-data"))).unwrap().unwrap();
        let access = document.seed.unwrap();
        let key: RoleKey = access.key.expose().parse().unwrap();
        assert_eq!((document.role, key.role(), access.url.as_str()), (role, role, "https://10.0.0.5:9443"));
        assert_eq!(access.pins, [format!("sha256:{}", sha256_hex(tls_key.subject_public_key_info()))]);
        assert!(bearer_matches(
            &key.bearer(),
            seed["clusters"][0][format!("{name}BearerHash")].as_str().unwrap()
        ));
    }
}

#[test]
fn every_file_with_a_secret_is_private_and_ignored() {
    let dir = initialised();
    let files = contents(&dir.path().join("demo"));
    let secret: Vec<_> =
        files.iter().filter(|(_, text)| text.contains("nsk1-") || text.contains("PRIVATE")).collect();
    assert_eq!(secret.len(), 5);
    for (name, _) in secret {
        assert_eq!(dir.path().join("demo").join(name).metadata().unwrap().mode() & 0o777, 0o600, "{name}");
        assert!(
            files[".gitignore"].lines().any(|line| name.ends_with(line.trim_start_matches('*'))),
            "{name}"
        );
    }
}

#[test]
fn neither_a_second_init_nor_a_changed_spec_changes_a_file() {
    let dir = initialised();
    let before = contents(&dir.path().join("demo"));
    assert!(run(&mut command(&dir, INIT), 2).1.contains("never overwrites"));
    run(&mut command(&dir, "render demo --set version=v1.35.0 --set pools.agent.labels.a=b"), 0);
    assert_eq!(contents(&dir.path().join("demo")), before);
}

#[test]
fn the_first_line_sends_editors_to_a_schema_that_render_keeps_current() {
    let dir = initialised();
    let demo = dir.path().join("demo");
    let files = contents(&demo);
    assert!(files["cluster.yaml"].starts_with("# yaml-language-server: $schema=cluster.schema.json\n"));
    assert_eq!(files["cluster.schema.json"], run(&mut command(&dir, "schema"), 0).0);
    fs::write(demo.join("cluster.schema.json"), "{}").unwrap();
    run(&mut command(&dir, "render demo"), 0);
    assert_eq!(contents(&demo), files);
    assert_eq!(demo.join("cluster.schema.json").metadata().unwrap().mode() & 0o777, 0o644);
}

#[test]
fn a_refused_init_makes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (_, stderr) = run(&mut command(&dir, &INIT.replace("https", "http")), 2);
    assert!(stderr.starts_with("error: --seed: not an https URL") && stderr.contains("\nfix: "), "{stderr}");
    assert!(contents(dir.path()).is_empty());
}

#[test]
fn the_root_key_may_come_from_the_environment_but_not_contradict_the_file() {
    let dir = initialised();
    let demo = dir.path().join("demo");
    let (before, root) = (contents(&demo), ClusterDir::load(&demo, &[]).unwrap().root);
    let render = |key: &RootKey, status| {
        run(command(&dir, "render demo").env("NODESEED_ROOT_KEY", key.expose()), status)
    };
    assert!(render(&RootKey::generate(), 2).1.contains("another cluster's key"));
    fs::remove_file(demo.join("root.key")).unwrap();
    fs::remove_file(demo.join("agent.user-data")).unwrap();
    run(&mut command(&dir, "validate demo"), 0);
    assert!(run(&mut command(&dir, "render demo"), 2).1.contains("root.key: missing"));
    render(&root, 0);
    assert_eq!(contents(&demo)["agent.user-data"], before["agent.user-data"]);
}

#[test]
fn a_new_directory_gets_its_own_key_whatever_is_exported() {
    let dir = initialised();
    let id = |name: &str| ClusterDir::load(&dir.path().join(name), &[]).unwrap().root.id();
    let demos = fs::read_to_string(dir.path().join("demo/root.key")).unwrap();
    let exported =
        |arguments: &str, status| run(command(&dir, arguments).env("NODESEED_ROOT_KEY", &demos), status);
    fs::write(dir.path().join("hosts"), "[server]\ns1 k3s_version=stable\n").unwrap();
    assert!(exported(&INIT.replace("demo", "staging"), 0).0.contains("unset NODESEED_ROOT_KEY"));
    exported("import hosts imported", 0);
    assert!(id("staging") != id("demo") && id("imported") != id("demo"));

    // As in a clone, and in a directory of version 0.1.0 whose key is kept elsewhere.
    let before = contents(&dir.path().join("staging"))["server.user-data"].clone();
    for lost in ["root.key", "identity.json"] {
        fs::remove_file(dir.path().join("staging").join(lost)).unwrap();
        assert!(exported("render staging", 2).1.contains("NODESEED_ROOT_KEY holds another cluster's key"));
    }
    assert_eq!(contents(&dir.path().join("staging"))["server.user-data"], before);

    let on_purpose = INIT.replace("demo", "again") + " --key-from-env";
    assert!(run(&mut command(&dir, &on_purpose), 2).1.contains("is not set"));
    exported(&on_purpose, 0);
    let again = contents(&dir.path().join("again"));
    assert!(!again.contains_key("root.key") && again["seed.yaml"].contains(&id("demo")));
}

#[test]
fn a_directory_may_be_renamed_or_moved_but_a_copy_is_no_new_cluster() {
    let dir = initialised();
    let shell = |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(&dir), 0);
    let before = contents(&dir.path().join("demo"));
    // Version 0.1.0 wrote none.
    shell("rm demo/identity.json");
    run(&mut command(&dir, "render demo"), 0);
    assert_eq!(contents(&dir.path().join("demo")), before);
    shell("cp -r demo staging; sed -i 's/^name: demo/name: staging/' staging/cluster.yaml");
    assert!(run(&mut command(&dir, "render staging"), 2).1.contains("a copy of demo"));
    shell("sed -i 's/^name: demo/name: prod/' demo/cluster.yaml");
    run(&mut command(&dir, "render demo"), 0);
    shell("mv demo prod");
    run(&mut command(&dir, "render prod"), 0);
}

#[test]
fn validate_reports_as_json() {
    let dir = initialised();
    let report = |file: &str, status| {
        serde_json::from_str::<Value>(&run(&mut command(&dir, &format!("validate {file} --json")), status).0)
            .unwrap()
    };
    assert_eq!(
        report("demo/agent.user-data", 0),
        json!({"valid": true, "kind": "Node", "mistakes": [], "warnings": []})
    );
    fs::write(dir.path().join("a"), CLUSTER.replace("labels", "lables")).unwrap();
    let expected = json!([{
        "file": "a", "line": 34, "key": "pools.agent.lables", "cause": "unknown key", "fix": "did you mean `labels`?",
    }]);
    assert_eq!(report("a", 2)["mistakes"], expected);
    let user_data = &contents(&dir.path().join("demo"))["agent.user-data"];
    fs::write(dir.path().join("b"), format!("\u{feff}{}", user_data.replace("\"0600\"", "600"))).unwrap();
    assert_eq!(report("b", 0)["warnings"].as_array().unwrap().len(), 2);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let dir = tempfile::tempdir().unwrap();
    for arguments in ["schema node", "completions bash"] {
        assert!(run(&mut command(&dir, arguments), 0).0.contains("nodeseed"));
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(run(command(&dir, arguments).stdout(writer), 0).1, "");
    }
}

#[test]
fn exit_statuses_and_durations() {
    let plain = || anyhow::anyhow!("failed");
    assert_eq!(exit_status(&plain()), 1);
    assert_eq!(exit_status(&plain().context(BadInput("bad".into())).context("outer")), 2);
    assert_eq!(exit_status(&anyhow::Error::new(TimedOut("late".into())).context("outer")), 3);
    let seconds = ["90", "90s", "5m", "1H", "", "-1", "never"]
        .map(|text| parse_duration(text).ok().map(|d| d.as_secs()));
    assert_eq!(seconds, [Some(90), Some(90), Some(300), Some(3600), None, None, None]);
}
