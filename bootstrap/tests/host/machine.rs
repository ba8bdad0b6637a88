//! A fake root.

use nodeseed::host::Host;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const CALLS: &str = "calls";
/// A stand-in that keeps each unit's state in two files.
pub const SYSTEMCTL: &str = r#"
for unit; do :; done
case $1 in
  show)
    [ ! -f "$unit.state" ] || read -r state <"$unit.state"
    [ ! -f "$unit.boot" ] || read -r boot <"$unit.boot"
    printf 'ActiveState=%s\nUnitFileState=%s\n' "${state:-inactive}" "$boot"
    exit ;;
  list-jobs) exit ;;
  enable | disable) echo "$1d" >"$unit.boot" ;;
  start | restart) echo active >"$unit.state" ;;
  stop) echo inactive >"$unit.state" ;;
  mask) /bin/ln -s /dev/null "etc/systemd/system/$unit" ;;
esac
[ "$1 $2" != "disable swapfile.swap" ] || /bin/rm etc/systemd/system/*.wants/swapfile.swap
log "$@""#;

pub struct Machine {
    root: tempfile::TempDir,
    pub host: Host,
}

impl Machine {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { host: Host::at(root.path()), root }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().mode() & 0o7777
    }

    /// A stand-in. It starts in the root, and `log` notes a call.
    pub fn program(&self, name: &str, script: &str) {
        self.write("script", format!("#!/bin/sh\nlog() {{ echo \"{name} $*\" >>{CALLS}; }}\n{script}\n"));
        // A file that this process wrote is busy for as long as another test's child has yet to exec.
        let mut install = std::process::Command::new("install");
        install.arg("-D").arg(self.path("script")).arg(self.path(&format!("usr/bin/{name}")));
        assert!(install.status().unwrap().success());
    }

    /// The calls logged since this was last asked.
    pub fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.path(CALLS)).unwrap_or_default();
        let _ = fs::remove_file(self.path(CALLS));
        calls.lines().map(|line| line.trim_end().into()).collect()
    }

    /// Differs after any write, however small.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u64, i64, i64)> {
        fn walk(path: &Path, all: &mut BTreeMap<PathBuf, (u64, i64, i64)>) {
            let found = path.symlink_metadata().unwrap();
            all.insert(path.into(), (found.ino(), found.ctime(), found.ctime_nsec()));
            if found.is_dir() {
                fs::read_dir(path).unwrap().for_each(|entry| walk(&entry.unwrap().path(), all));
            }
        }
        let mut all = BTreeMap::new();
        walk(self.root.path(), &mut all);
        all
    }

    /// The steps change something, and a second time nothing at all.
    pub async fn converges(&self, steps: &[Step]) {
        assert!(self.host.apply(steps).await.unwrap(), "nothing changed");
        let before = self.snapshot();
        assert!(!self.host.apply(steps).await.unwrap(), "changed again");
        assert_eq!(self.snapshot(), before);
    }

    pub async fn refuses(&self, step: Step) -> Problem {
        Problem::of(&self.host.apply(&[step]).await.unwrap_err())
    }
}

pub fn is_root() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        skipped("it needs root");
    }
    is_root
}

/// Written past the harness, which hides what a passing test prints.
pub fn skipped(why: &str) {
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or_default());
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub fn env(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}
