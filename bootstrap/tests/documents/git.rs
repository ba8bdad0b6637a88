//! Whatever the commands write, real git stages no key.

#[path = "../../../tests/lab/src/git.rs"]
mod staging;

use crate::commands::{command, run};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub struct Repository(TempDir);

impl std::ops::Deref for Repository {
    type Target = TempDir;
    fn deref(&self) -> &TempDir {
        &self.0
    }
}

impl Repository {
    pub fn new() -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.git("init --quiet");
        repository
    }

    pub fn with_cluster() -> Self {
        let repository = Self::new();
        repository.nodeseed("init demo --seed https://10.0.0.5:9443 --distribution k3s");
        repository
    }

    pub fn git(&self, arguments: &str) {
        staging::git(self.path(), &Vec::from_iter(arguments.split(' ')));
    }

    pub fn stage_all(&self) -> Vec<String> {
        staging::stage_all(self.path())
    }

    pub fn nodeseed(&self, arguments: &str) -> (String, String) {
        run(&mut command(self, arguments), 0)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        self.write(to, fs::read(self.path().join(from)).unwrap());
    }
}

const FORMATS: [&str; 5] = ["cloud-config", "ignition", "butane", "mime", "nocloud-iso"];

#[test]
fn no_format_in_any_folder_is_staged() {
    let repository = Repository::with_cluster();
    repository.write("demo/base.bu", "variant: fcos\nversion: 1.5.0\n");
    repository.write("out/.gitignore", "/agent.mime\n!*.mime");
    repository.write("rules", "*.log\n");
    fs::create_dir(repository.path().join("linked")).unwrap();
    std::os::unix::fs::symlink("../rules", repository.path().join("linked/.gitignore")).unwrap();
    for out in ["demo", "out", ".", "linked", "demo/deep/er"] {
        for format in FORMATS {
            repository
                .nodeseed(&format!("render demo --format {format} --out {out} --pool seed --pool agent"));
        }
        // As the Butane program would write it.
        repository.copy("demo/server.user-data", &format!("{out}/config.ign"));
    }
    repository.nodeseed("render demo --format ipxe --url http://10.0.0.5 --out www");
    repository.write("demo/secrets/password", "hush");
    repository.write("demo/seed-data/seed.db", "");
    let staged = repository.stage_all();
    assert!(["demo/base.bu", "demo/render.yaml"].iter().all(|path| staged.iter().any(|it| it == path)));
}

#[test]
fn a_plans_private_files_are_not_staged() {
    let repository = Repository::new();
    repository.write(".gitignore", "node.yaml\n");
    repository.write(
        "node.yaml",
        "{apiVersion: nodeseed/v1, kind: Node, role: server, cluster: {name: a, distribution: k3s, version: stable}, \
         node: {env: {HTTPS_PROXY: 'http://me:hush@proxy'}}}",
    );
    repository.nodeseed("plan node.yaml --out files");
    assert!(repository.stage_all().iter().any(|path| path.ends_with("k3s.service")));
}

#[test]
fn renders_at_once_keep_each_others_patterns_and_records() {
    let repository = Repository::with_cluster();
    let start = |format| {
        let mut render = command(&repository, &format!("render demo --format {format} --out out"));
        render.stdout(Stdio::null()).spawn().unwrap()
    };
    for mut render in FORMATS.map(start) {
        assert!(render.wait().unwrap().success());
    }
    repository.stage_all();
    assert_eq!(repository.nodeseed("render demo").0.matches("wrote out/server.").count(), FORMATS.len());
}

#[test]
fn what_a_killed_run_leaves_is_not_staged() {
    let repository = Repository::with_cluster();
    repository.write("own", format!("#cloud-config\nwrite_files:\n- path: /a\nz: {}\n", "x".repeat(9000)));
    // The kernel kills it at the limit, in the middle of a file and after the key.
    let script = "ulimit -c 0; ulimit -f 8; exec \"$0\" render demo --merge own --out out";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_nodeseed")]).current_dir(repository.path());
    assert!(shell.env_remove("NODESEED_ROOT_KEY").output().unwrap().status.signal().is_some());
    let mut left = repository.path().join("out").read_dir().unwrap().map(|file| file.unwrap().path());
    assert!(left.any(|path| fs::read_to_string(path).unwrap().contains("nsk1-")));
    repository.stage_all();
}

#[test]
fn a_directory_of_the_first_release_is_covered_by_any_command() {
    let repository = Repository::with_cluster();
    repository
        .write("demo/.gitignore", "# These hold secrets.\nroot.key\nseed.yaml\n*.user-data\nkubeconfig*\n");
    for left in ["secrets/a", ".nodeseed-Ab12Cd", ".tmpAb12Cd", "agent.bu", "agent.ign", "seed-data/seed.db"]
    {
        repository.copy("demo/agent.user-data", &format!("demo/{left}"));
    }
    repository.nodeseed("render demo --pool server");
    repository.stage_all();
}

#[test]
fn no_key_is_written_into_a_file_that_git_tracks() {
    let repository = Repository::with_cluster();
    repository.write("out/agent.user-data", "committed earlier");
    repository.stage_all();
    let (_, said) = run(&mut command(&repository, "render demo --out out"), 2);
    assert!(said.contains("git rm --cached out/agent.user-data"), "{said}");
    repository.git("rm --cached out/agent.user-data");
    repository.nodeseed("render demo --out out");
    repository.stage_all();

    // As with git-crypt.
    repository.write(".gitattributes", "*.user-data filter=encrypt\n");
    repository.git("add --force out/agent.user-data");
    repository.nodeseed("render demo");
}
