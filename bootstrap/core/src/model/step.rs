//! What nodeseed does to a machine, as data.

use crate::secret::{scrub, without_credentials};
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// Each step is checked against the machine first, and changes nothing that is already right.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// `owner` is a user's name; root when absent.
    File {
        path: PathBuf,
        mode: u32,
        owner: Option<String>,
        body: Content,
    },
    /// Our marked lines in a file that others write too. Empty text takes them out.
    Block {
        path: PathBuf,
        owner: Option<String>,
        text: String,
    },
    Directory {
        path: PathBuf,
        mode: u32,
        owner: Option<String>,
    },
    /// Made only where no program of that name is installed.
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// A file or a whole tree; mounts inside it are detached, never entered.
    Remove {
        path: PathBuf,
    },
    Install(Artifact),
    SystemUser {
        name: String,
    },
    Service {
        name: String,
        state: ServiceState,
    },
    /// Always runs.
    Run(Command),
}

#[derive(Clone, PartialEq)]
pub enum Content {
    Public(String),
    /// Never shown by `Debug` or `Display`.
    Private(String),
}

impl std::fmt::Debug for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Public(text) => text.fmt(f),
            Self::Private(_) => f.write_str("<secret>"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceState {
    /// Starts at boot.
    Enabled,
    /// The same, without the reload that takes systemd a third of a second. For where another soon follows.
    EnabledUnread,
    Disabled,
    /// Started, without waiting for it to be ready.
    Running,
    Stopped,
    /// As `Running`, and restarted if an earlier step of the same list changed a file.
    Current,
}

#[derive(Clone, Default, PartialEq)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.program, self.args.join(" "))
    }
}

impl Command {
    pub fn new(program: &str, args: &[&str]) -> Self {
        Self {
            program: program.into(),
            args: args.iter().map(|&arg| arg.into()).collect(),
            env: BTreeMap::new(),
        }
    }

    /// The program and its subcommands, such as "kubeadm config validate".
    pub fn title(&self) -> String {
        let is_word = |word: &&String| !word.starts_with('-') && !word.contains('/');
        [&self.program]
            .into_iter()
            .chain(self.args.iter().take_while(is_word))
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// A released file, checked against its publisher's checksum before it is put in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    /// A URL, or a path on the node; so is `checksums`.
    pub source: String,
    /// A bare SHA-256, or a list with one line a file.
    pub checksums: String,
    pub placement: Placement,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    File {
        path: PathBuf,
        mode: u32,
    },
    /// The regular files of a `.tar.gz`, by their base names.
    Unpack {
        directory: PathBuf,
    },
}

impl Step {
    pub fn file(path: impl Into<PathBuf>, mode: u32, text: impl Into<String>) -> Self {
        Self::File { path: path.into(), mode, owner: None, body: Content::Public(text.into()) }
    }

    pub fn private_file(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self::File { path: path.into(), mode: 0o600, owner: None, body: Content::Private(text.into()) }
    }

    pub fn remove(path: impl Into<PathBuf>) -> Self {
        Self::Remove { path: path.into() }
    }

    pub fn service(name: &str, state: ServiceState) -> Self {
        Self::Service { name: name.into(), state }
    }
}

impl Step {
    /// The file or directory that the step writes or removes.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. }
            | Self::Block { path, .. }
            | Self::Directory { path, .. }
            | Self::Link { path, .. }
            | Self::Remove { path }
            | Self::Install(Artifact {
                placement: Placement::File { path, .. } | Placement::Unpack { directory: path },
                ..
            }) => Some(path),
            Self::SystemUser { .. } | Self::Service { .. } | Self::Run(_) => None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path().unwrap_or(Path::new("")).display();
        let of = |owner: &Option<String>| owner.as_ref().map(|name| format!(", {name}")).unwrap_or_default();
        f.write_str(&one_line(&match self {
            Self::File { mode, owner, .. } => format!("write {path} ({mode:04o}{})", of(owner)),
            Self::Block { text, .. } if text.is_empty() => format!("take our lines out of {path}"),
            Self::Block { .. } => format!("keep our lines in {path}"),
            Self::Directory { mode, owner, .. } => format!("create {path} ({mode:04o}{})", of(owner)),
            Self::Link { target, .. } => format!("link {path} to {}", target.display()),
            Self::Remove { .. } => format!("remove {path}"),
            Self::Install(Artifact { source, placement, .. }) => match placement {
                Placement::File { .. } => format!("install {} as {path}", without_credentials(source)),
                Placement::Unpack { .. } => format!("unpack {} into {path}", without_credentials(source)),
            },
            Self::SystemUser { name } => format!("add the system user {name}"),
            Self::Service { name, state } => match state {
                ServiceState::Enabled | ServiceState::EnabledUnread => format!("enable {name}"),
                ServiceState::Disabled => format!("disable {name}"),
                ServiceState::Running => format!("start {name}"),
                ServiceState::Stopped => format!("stop {name}"),
                ServiceState::Current => format!("start or restart {name}"),
            },
            Self::Run(command) => format!("run {command}"),
        }))
    }
}

/// Without its environment, which is where secrets go.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |word: &String| match one_line(word) {
            word if word.is_empty() || word.contains(' ') => format!("'{}'", word.replace('\'', r"'\''")),
            word => word,
        };
        f.write_str(
            &std::iter::once(&self.program).chain(&self.args).map(shown).collect::<Vec<_>>().join(" "),
        )
    }
}

fn one_line(text: &str) -> String {
    scrub(text).replace('\n', "\\n")
}
