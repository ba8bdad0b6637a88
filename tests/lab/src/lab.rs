//! The inside of a lab: its host, and the nodes on its bridge.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

use crate::cgroups::Cgroup;
use crate::command::{PATH, clean, tail};
use crate::image::CACHE;
use crate::site::Site;
use crate::{Background, Machine, Node, Parts, files, network};

/// See [`crate::test`] for how to get one.
pub struct Lab {
    site: Arc<Site>,
    nodes: Mutex<Vec<Node>>,
    started: Instant,
}

impl Lab {
    pub(crate) fn new(dir: &Path, id: &str) -> Result<Self> {
        let (parts, cgroup) = (Parts::build()?, Cgroup::of_lab(id)?);
        mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
        files::write(&dir.join("hosts"), 0o644, network::HOSTS)?;
        mount(Some(&dir.join("hosts")), "/etc/hosts", None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        network::create()?;
        for folder in ["home", "logs"] {
            files::make_dir(&dir.join(folder))?;
        }
        for program in ["kubectl", "etcdctl", "etcdutl"] {
            files::hard_link(&parts.programs.join(program), &dir.join("bin").join(program))?;
        }
        let site = Site::new(dir, parts, cgroup);
        Ok(Self { site: Arc::new(site), nodes: Mutex::default(), started: Instant::now() })
    }

    /// The lab's directory, which ends with it.
    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// The operator's `HOME`.
    pub fn home(&self) -> PathBuf {
        self.dir().join("home")
    }

    pub fn parts(&self) -> &Parts {
        &self.site.parts
    }

    /// Prints a line with the lab's age.
    pub fn note(&self, text: &str) {
        eprintln!("[{:>3}s] {text}", self.started.elapsed().as_secs());
    }

    /// Adds a node that is switched off. Nodes get the addresses 10.77.0.11, .12 and so on, in order.
    pub fn add(&self, machine: Machine) -> Result<Node> {
        let mut nodes = self.nodes.lock().expect("adding a node does not panic");
        let number = network::NUMBERS.clone().nth(nodes.len()).context("the lab is full")?;
        let node = Node::new(machine, number, Arc::clone(&self.site))?;
        nodes.push(node.clone());
        Ok(node)
    }

    /// Adds nodes and switches them on together, without waiting for them to boot.
    pub fn power_on<const N: usize>(&self, machines: [Machine; N]) -> Result<[Node; N]> {
        let nodes = machines.into_iter().map(|machine| self.add(machine)).collect::<Result<Vec<_>>>()?;
        nodes.iter().try_for_each(Node::power_on)?;
        Ok(std::array::from_fn(|index| nodes[index].clone()))
    }

    /// Switches every node off and forgets it, so that the next get the first addresses again.
    pub fn clear(&self) -> Result<()> {
        for node in std::mem::take(&mut *self.nodes.lock().expect("adding a node does not panic")) {
            node.power_cut()?;
            // The kernel would go on writing this out.
            let _ = fs::remove_dir_all(node.disk_path("/var/lib/etcd"));
        }
        Ok(())
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.nodes.lock().expect("adding a node does not panic").clone()
    }

    /// Drops all traffic between the two sides until [`Self::heal`], across reboots too.
    pub fn partition(&self, side: &[&Node], other_side: &[&Node]) -> Result<()> {
        side.iter().try_for_each(|one| {
            other_side.iter().try_for_each(|other| network::separate(one.number, other.number))
        })
    }

    /// The same between a node and the lab's host, where the seed is.
    pub fn partition_from_host(&self, node: &Node) -> Result<()> {
        network::separate_from_host(node.number)
    }

    pub fn heal(&self) -> Result<()> {
        network::heal()
    }

    /// A command on the lab's host, in the operator's home, with `kubectl` and etcd's tools on its path.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = clean(program);
        command.env("PATH", format!("{}/bin:{PATH}", self.dir().display()));
        command.env("HOME", self.home()).current_dir(self.home());
        command
    }

    /// The same for `nodeseed` or `nodeseed-server`.
    pub fn product(&self, program: &str) -> Result<Command> {
        Ok(self.command(self.site.product(program)?))
    }

    /// Starts `command` beside the test. The end of its log, called `name`, is shown if the test fails.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Background> {
        Background::start(command, &self.dir().join(format!("logs/{name}.log")))
    }

    /// Says how to get in, and stays until Ctrl-C.
    pub fn hold(&self) -> ! {
        let enter = self.dir().join("enter");
        let node = self.nodes().first().map_or("NAME".to_owned(), |node| node.name().to_owned());
        eprintln!("\nThe lab stays up until Ctrl-C. In another terminal:");
        eprintln!("  sudo {} kubectl get pods --all-namespaces", enter.display());
        eprintln!("  sudo {} on-{node} journalctl --unit nodeseed", enter.display());
        loop {
            thread::park();
        }
    }

    /// Prints the end of each log, and saves them whole.
    pub(crate) fn report_failure(&self, name: &str) {
        let saved = Path::new(CACHE).join("failed").join(name.replace("::", "-"));
        let _ = fs::remove_dir_all(&saved);
        for node in self.nodes() {
            for (service, lines) in [("nodeseed", 40), ("kubelet", 8), ("k3s", 15), ("k3s-agent", 15)] {
                show(
                    &format!("{service} on {}", node.name()),
                    &node.journal(service).unwrap_or_default(),
                    lines,
                );
            }
            let journal = node.whole_journal().unwrap_or_else(|error| format!("{error:#}"));
            let _ = files::write(
                &saved.join(format!("node{}-{}.journal", node.number, node.name())),
                0o600,
                journal,
            );
        }
        for log in files::list(&self.dir().join("logs")).unwrap_or_default() {
            let file = log.file_name().unwrap_or_default();
            if log.extension() == Some("log".as_ref()) {
                show(&file.to_string_lossy(), &files::read(&log).unwrap_or_default(), 20);
            }
            let _ = files::copy(&log, &saved.join(file));
        }
        eprintln!("The whole logs are in {}", saved.display());
        if keeps_failures() {
            self.hold();
        }
    }
}

pub(crate) fn keeps_failures() -> bool {
    env::var_os("NODESEED_LAB_KEEP").is_some()
}

fn show(title: &str, log: &str, lines: usize) {
    if !log.trim().is_empty() {
        eprintln!("---- {title}\n{}", tail(log, lines));
    }
}
