//! A directory remembers how it is rendered.

use crate::commands::{command, run};
use crate::git::Repository;
use crate::rendering::{DOWNLOAD, read};
use nodeseed::operator::directory::ClusterDir;
use nodeseed::operator::render;
use std::fs;
use std::io::Write;
use std::process::Stdio;

const MINE: &str = "#cloud-config\ntimezone: UTC\n";
const ROTATED: &str = "generations.agent=1";

fn with_own_file() -> Repository {
    let repository = Repository::with_cluster();
    repository.write("mine.yaml", MINE);
    repository
}

/// Whether the file has the user's part, and the download.
fn options(repository: &Repository, file: &str) -> (bool, bool) {
    let text = read(repository, file);
    (text.contains("timezone"), text.contains("9f86d081"))
}

#[test]
fn a_plain_render_and_a_rotation_repeat_every_rendering() {
    let repository = with_own_file();
    repository.nodeseed(&format!("render demo --merge mine.yaml {DOWNLOAD}"));
    repository.nodeseed("render demo --format ignition --out ign");
    repository.nodeseed("render demo --format ipxe --pool agent --url http://a");
    let files = ["demo/agent.user-data", "ign/agent.ign", "demo/www/agent.user-data", "demo/www/agent.ipxe"];
    let all = || files.map(|file| read(&repository, file));
    let before = all();
    for arguments in ["render demo", "render demo --pool agent", "render demo --format cloud-config"] {
        repository.nodeseed(arguments);
        assert_eq!(all(), before, "{arguments}");
    }
    // What `apply` and `rotate` call.
    let sets = [ROTATED.into(), "pools.gpu.role=agent".into()];
    render::write(&ClusterDir::load(&repository.path().join("demo"), &sets).unwrap()).unwrap();
    assert!(all().iter().zip(&before).all(|(now, before)| now != before));
    assert_eq!(
        ["demo/agent.user-data", "demo/gpu.user-data"].map(|it| options(&repository, it)),
        [(true, true); 2]
    );
    assert!(
        repository.path().join("ign/gpu.ign").exists()
            && !repository.path().join("demo/www/gpu.ipxe").exists()
    );
}

#[test]
fn an_option_stays_until_it_is_changed_dropped_or_forgotten() {
    let repository = with_own_file();
    let after = |arguments: &str| {
        repository.nodeseed(&format!("render demo {arguments}"));
        repository.nodeseed("render demo");
        ["demo/server.user-data", "demo/agent.user-data"].map(|file| options(&repository, file))
    };
    assert_eq!(after("--merge mine.yaml --pool agent"), [(false, false), (true, false)]);
    assert_eq!(after(DOWNLOAD), [(false, true), (true, true)]);
    assert_eq!(after("--no-download --pool server"), [(false, false), (true, true)]);
    assert_eq!(after("--forget --pool server"), [(false, true), (true, true)]);
    assert_eq!(after("--no-merge"), [(false, true); 2]);
    assert_eq!(after("--forget"), [(false, false); 2]);

    repository.nodeseed("render demo --format mime --out out");
    repository.nodeseed("render demo --forget --out out");
    assert!(!repository.nodeseed("render demo").0.contains("out/"));
    assert!(
        run(&mut command(&repository, "render demo --forget --out out"), 2).1.contains("no such rendering")
    );
}

#[test]
fn a_clone_with_the_root_key_renders_the_same_files() {
    let (repository, elsewhere) = (with_own_file(), tempfile::tempdir().unwrap());
    let (here, served) = (repository.path().display(), elsewhere.path().join("served"));
    let download = DOWNLOAD.replace("?a='$b'", "");
    repository.nodeseed(&format!("render demo --merge {here}/mine.yaml --out cards/../pis {download}"));
    repository.nodeseed(&format!("render demo --out {}", served.display()));
    repository.stage_all();
    repository.git("commit --quiet --message=first");
    repository.git(&format!("clone --quiet . {}/clone", elsewhere.path().display()));
    fs::remove_dir_all(&served).unwrap();
    let (expected, key) = (read(&repository, "pis/agent.user-data"), read(&repository, "demo/root.key"));
    drop(repository);
    let (_, said) = run(command(&elsewhere, "render clone/demo").env("NODESEED_ROOT_KEY", key), 0);
    assert_eq!(read(&elsewhere, "clone/pis/agent.user-data"), expected);
    assert!(said.contains("served is not on this machine") && !served.exists(), "{said}");
}

#[test]
fn a_login_and_what_came_by_a_pipe_last_outside_git() {
    let repository = Repository::with_cluster();
    let download = DOWNLOAD.replace("https://", "https://me:hush@");
    let mut render = command(&repository, &format!("render demo --merge /dev/stdin {download}"));
    let mut render = render.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    render.stdin.take().unwrap().write_all(b"#cloud-config\npassword: hush\n").unwrap();
    assert!(render.wait().unwrap().success());
    repository.nodeseed(&format!("render demo --set {ROTATED}"));
    assert_eq!(read(&repository, "demo/agent.user-data").matches("hush").count(), 2);
    assert!(repository.stage_all().contains(&"demo/render.yaml".into()));
    fs::remove_dir_all(repository.path().join("demo/secrets")).unwrap();
    assert!(run(&mut command(&repository, "render demo"), 2).1.contains("missing, and render.yaml needs it"));
}

#[test]
fn options_of_which_there_is_no_record_are_not_dropped() {
    for (own, given, drop) in [
        (MINE, "--merge mine.yaml".to_owned(), "--no-merge"),
        ("#!/bin/sh\n", "--merge mine.yaml".into(), "--no-merge"),
        ("", DOWNLOAD.into(), "--no-download"),
        (MINE, format!("--merge mine.yaml {DOWNLOAD}"), "--no-merge --no-download"),
    ] {
        let repository = Repository::with_cluster();
        repository.write("mine.yaml", own);
        let plain = read(&repository, "demo/agent.user-data");
        // Version 0.1.0 wrote the same user-data, and no record.
        let as_released = || {
            repository.nodeseed(&format!("render demo {given}"));
            fs::remove_file(repository.path().join("demo/render.yaml")).unwrap();
            read(&repository, "demo/agent.user-data")
        };
        let before = as_released();
        assert!(repository.nodeseed("render demo").1.contains("kept as it is"), "{given}");
        let other = if drop == "--no-merge" { "--no-download" } else { "--no-merge" };
        for arguments in [&format!("--set {ROTATED}"), other] {
            let (_, said) = run(&mut command(&repository, &format!("render demo {arguments}")), 2);
            assert!(said.ends_with(&format!("or with {drop}\n")), "{said}");
        }
        assert_eq!((read(&repository, "demo/agent.user-data"), as_released()), (before.clone(), before));
        repository.nodeseed(&format!("render demo {drop}"));
        assert_eq!(read(&repository, "demo/agent.user-data"), plain);
    }
}

#[test]
fn the_record_is_read_as_editors_save_it_and_a_wrong_one_changes_nothing() {
    let repository = with_own_file();
    let record = "version: 1\nrenderings:\n- {out: ./, format: Cloud-Config, merge: ../mine.yaml}\n";
    repository.write("demo/render.yaml", format!("\u{feff}\n{record}").replace('\n', "\r\n"));
    repository.nodeseed("render demo");
    for (text, expected) in [
        (record.replace("version: 1", "version: 2"), "a newer format"),
        (record.replace("merge", "marge"), "unknown field `marge`"),
        (format!("{record}- {{out: .}}\n"), "renderings[1]: an earlier one"),
        (format!("{record}- {{out: a, download: {{url: 'http://a', sha256: '$(id)'}}}}\n"), "64 digits"),
        (format!("<<<<<<< HEAD\n{record}"), "broken YAML"),
    ] {
        repository.write("demo/render.yaml", text);
        let (_, said) = run(&mut command(&repository, "render demo"), 2);
        assert!(said.contains("render.yaml") && said.contains(expected), "{said}");
    }
    assert_eq!(options(&repository, "demo/agent.user-data"), (true, false));
}
