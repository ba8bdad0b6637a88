//! Finds and runs programs.

use super::Host;
use super::paths::LastLink;
use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nodeseed_core::model::step::Command;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::scrub;
use nodeseed_protocol::text;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output, Stdio};
use tokio::io::{AsyncRead, AsyncReadExt};

const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin";
/// Of a longer stream, the end is kept.
const KEPT_BYTES: usize = 16 << 20;
const PIPE_BYTES: usize = 1 << 20;
const SHOWN_LINES: usize = 25;
const SHOWN_BYTES: usize = 3000;

/// A program that ended badly, with the scrubbed end of its output.
#[derive(Debug, thiserror::Error)]
#[error("`{command}` failed ({status}){}{said}", if said.is_empty() { "" } else { ":\n" })]
pub(crate) struct Failed {
    pub command: String,
    pub status: ExitStatus,
    pub said: String,
}

impl Host {
    /// Where the program is installed, if it is. A name with a slash is taken as a path.
    pub(crate) fn which(&self, program: &str) -> Option<PathBuf> {
        let executable = |path: &PathBuf| {
            let found = self.resolve(path, LastLink::Follow).ok().and_then(|real| real.metadata().ok());
            found.is_some_and(|found| found.is_file() && found.mode() & 0o111 != 0)
        };
        if program.contains('/') {
            return Some(program.into()).filter(executable);
        }
        self.search_path().map(|directory| directory.join(program)).find(executable)
    }

    fn search_path(&self) -> impl Iterator<Item = &Path> {
        let own = self.env.get("PATH").map_or("", String::as_str);
        own.split(':').chain(SEARCH_PATH.split(':')).map(Path::new).filter(|path| path.is_absolute())
    }

    /// Its standard output. If the future is dropped, the program and its children are killed.
    pub async fn run(&self, command: &Command) -> Result<String> {
        let Output { status, stdout, stderr } = self.output(command).await?;
        if status.success() {
            return Ok(text::lossy(&stdout).into());
        }
        let said = if stderr.trim_ascii().is_empty() { stdout } else { stderr };
        let said = tail(&text::lossy(&said), SHOWN_LINES);
        let said = &said[said.ceil_char_boundary(said.len().saturating_sub(SHOWN_BYTES))..];
        bail!(Failed { command: command.to_string(), status, said: said.into() })
    }

    /// Runs a system tool in the language that its output is parsed in.
    pub(super) async fn call(&self, program: &str, args: &[&str]) -> Result<String> {
        let mut command = Command::new(program, args);
        command.env.insert("LC_ALL".into(), "C".into());
        self.run(&command).await
    }

    /// As `run`, for a program whose exit status is an answer. The output is not scrubbed.
    pub async fn output(&self, command: &Command) -> Result<Output> {
        let mut process = tokio::process::Command::from(self.process(command)?);
        process.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = process.spawn().with_context(|| format!("cannot start {}", command.program))?;
        let mut group = KillOnDrop(child.id().map(|id| Pid::from_raw(id as i32)));
        let mut stdout = Capture { pipe: child.stdout.take(), bytes: Vec::new() };
        let mut stderr = Capture { pipe: child.stderr.take(), bytes: Vec::new() };
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                read = stdout.read_some() => read?,
                read = stderr.read_some() => read?,
            }
        };
        group.0 = None;
        Ok(Output { status, stdout: stdout.finish(), stderr: stderr.finish() })
    }

    pub(super) fn process(&self, command: &Command) -> Result<std::process::Command> {
        let name = &command.program;
        let missing = || Problem::new(format!("{name} is not installed"), format!("add {name} to the image"));
        let installed = self.which(name).ok_or_else(missing)?;
        let real = self.resolve(&installed, LastLink::Follow)?;
        // A program with several names goes by the link's; but no link may lead out of the root.
        let link = self.resolve(&installed, LastLink::Keep)?;
        let stays_inside = link.canonicalize().is_ok_and(|target| target == real);
        let path = self.search_path().filter_map(|directory| self.resolve(directory, LastLink::Keep).ok());

        let mut process = std::process::Command::new(if stays_inside { &link } else { &real });
        process.arg0(&link).args(&command.args).current_dir(&self.root).stdin(Stdio::null());
        process.env("HOME", std::env::var_os("HOME").unwrap_or_else(|| self.root.join("root").into()));
        process.envs(&self.env).env("PATH", std::env::join_paths(path)?).envs(&command.env);
        process.env_remove("NOTIFY_SOCKET");
        Ok(process)
    }
}

/// The last lines, scrubbed first so that no secret is cut in two and missed.
pub(super) fn tail(text: &str, count: usize) -> String {
    let clean = scrub(text);
    let lines: Vec<_> = clean.trim_end().lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

struct Capture<Pipe> {
    pipe: Option<Pipe>,
    bytes: Vec<u8>,
}

impl<Pipe: AsyncRead + AsFd + Unpin + Send + 'static> Capture<Pipe> {
    async fn read_some(&mut self) -> io::Result<()> {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        if pipe.read_buf(&mut self.bytes).await? == 0 {
            self.pipe = None;
        }
        if self.bytes.len() > 2 * KEPT_BYTES {
            self.bytes.drain(..KEPT_BYTES);
        }
        Ok(())
    }

    /// Takes what the pipe holds without waiting for its end: a daemon may have inherited it.
    fn finish(mut self) -> Vec<u8> {
        if let Some(mut pipe) = self.pipe {
            let mut rest = vec![0; PIPE_BYTES];
            let length = nix::unistd::read(&pipe, &mut rest).unwrap_or(0);
            self.bytes.extend(&rest[..length]);
            // A closed pipe would kill that daemon at its next line.
            tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
        self.bytes
    }
}
