//! The one way in which the lab runs other programs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::eventually;

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A command that takes nothing, such as a proxy or a kubeconfig, from the caller's environment.
pub(crate) fn clean(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).stdin(Stdio::null());
    command
}

/// How a program ended.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Shorthands on [`Command`].
pub trait Run {
    /// Gives the program this standard input.
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Result<&mut Self>;
    /// Runs it to the end, whatever its exit status.
    fn outcome(&mut self) -> Result<Outcome>;
    /// Its standard output. Any exit status but 0 is an error.
    fn run(&mut self) -> Result<String>;
    /// Its standard output as JSON.
    fn json(&mut self) -> Result<Value>;
}

impl Run for Command {
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Result<&mut Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_ref())?;
        file.rewind()?;
        Ok(self.stdin(file))
    }

    fn outcome(&mut self) -> Result<Outcome> {
        let output = self.output().with_context(|| format!("cannot start `{}`", words(self)))?;
        Ok(Outcome {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    fn run(&mut self) -> Result<String> {
        let Outcome { code, stdout, stderr } = self.outcome()?;
        let said = || tail(&format!("{stdout}{stderr}"), 30);
        match code {
            Some(0) => Ok(stdout),
            Some(code) => bail!("`{}` exited with status {code}:\n{}", words(self), said()),
            None => bail!("`{}` was killed:\n{}", words(self), said()),
        }
    }

    fn json(&mut self) -> Result<Value> {
        let text = self.run()?;
        serde_json::from_str(&text).with_context(|| format!("`{}` printed no JSON: {text}", words(self)))
    }
}

fn words(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub(crate) fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// A program that runs beside the test. Dropping it kills it.
pub struct Background {
    child: Child,
    log: PathBuf,
    /// Where this run begins in the log.
    start: usize,
}

impl Background {
    /// Starts `command` with all its output appended to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let start = file.metadata()?.len().try_into()?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start `{}`", words(command)))?;
        Ok(Self { child, log: log.to_owned(), start })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?[self.start..]).into_owned())
    }

    /// Prints its output as it comes until it has ended with status 0, and returns that output.
    pub fn follow(mut self, deadline: Duration) -> Result<String> {
        let mut shown = 0;
        let status = eventually(&format!("the end of {}", self.log.display()), deadline, || {
            let status = self.child.try_wait()?;
            let log = self.log()?;
            for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')).skip(shown) {
                eprint!("{line}");
                shown += 1;
            }
            status.context("it still runs")
        })?;
        ensure!(status.success(), "{} ends with {status}", self.log.display());
        self.log()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
