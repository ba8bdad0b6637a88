//! The ends of logs, from the journal or from files, fit to leave the machine.

use super::{Host, LastLink};
use anyhow::{Context, Result};
use nodeseed_core::model::facts::Init;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::scrub;
use nodeseed_protocol::text;
use regex_lite::{Captures, Regex};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;

const PODS: &str = "/var/log/pods";

#[derive(Clone, Debug, PartialEq)]
pub enum LogSource {
    Service(String),
    /// A static pod in `kube-system`, whose container has its name.
    Pod(String),
    File(PathBuf),
    Kernel,
}

#[derive(Debug, PartialEq)]
pub struct Excerpt {
    pub text: String,
    pub cursor: String,
}

/// The shapes of credentials that this process may never have held: ours, k3s's, bootstrap tokens, JSON web tokens,
/// passwords in URLs and settings, and the lines of a key.
static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"nsk1-\w+-[0-9a-f]+",
        r"K10[0-9a-f]{64}::\S+",
        r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
        r"eyJ[\w-]+\.[\w-]+\.[\w-]+",
        r"(://[^/\s:@]+:)[^/\s@]+@",
        r#"((?i:password|secret|token)=\\?"?)[^\s"&]+"#,
        r"([A-Za-z0-9+/]{64,}={0,2})",
    ];
    Regex::new(&shapes.join("|")).expect("it is valid")
});

fn without_secrets(text: &str) -> String {
    let hide = |found: &Captures| match (found.get(1), found.get(2), found.get(3)) {
        (Some(login), ..) => format!("{}[secret]@", login.as_str()),
        (_, Some(name), _) => format!("{}[secret]", name.as_str()),
        // A container's id or an image's digest.
        (.., Some(run)) if !run.as_str().contains(char::is_uppercase) => run.as_str().into(),
        _ => "[secret]".into(),
    };
    CREDENTIALS.replace_all(&scrub(text), hide).into()
}

/// The last whole lines within both limits.
fn end_of(text: &str, lines: usize, bytes: usize) -> &str {
    let mut length = 0;
    for line in text.split_inclusive('\n').rev().take(lines) {
        if length + line.len() > bytes {
            break;
        }
        length += line.len();
    }
    &text[text.len() - length..]
}

impl Host {
    /// The last lines, or the last of those that follow the cursor `after`.
    pub async fn log(
        &self,
        source: &LogSource,
        lines: usize,
        bytes: usize,
        after: Option<&str>,
    ) -> Result<Excerpt> {
        let Excerpt { text, cursor } = match (source, self.init()) {
            (LogSource::Service(name), Init::Systemd) => {
                self.journal(&format!("--unit={name}"), lines, after).await?
            }
            (LogSource::Service(name), Init::OpenRc) => {
                self.file_log(format!("/var/log/{name}.log").into(), bytes, after)?
            }
            (LogSource::Kernel, Init::Systemd) => self.journal("_TRANSPORT=kernel", lines, after).await?,
            (LogSource::Kernel, Init::OpenRc) => self.ring_buffer(after).await?,
            (LogSource::Pod(name), _) => self.file_log(self.pods_log(name)?, bytes, after)?,
            (LogSource::File(path), _) => self.file_log(path.clone(), bytes, after)?,
        };
        let clean = without_secrets(end_of(&text, lines, bytes));
        Ok(Excerpt { text: end_of(&clean, lines, bytes).into(), cursor })
    }

    /// Of earlier boots too, which may say why there was another.
    async fn journal(&self, filter: &str, lines: usize, after: Option<&str>) -> Result<Excerpt> {
        let from = after.filter(|cursor| !cursor.is_empty()).map(|cursor| format!("--after-cursor={cursor}"));
        let count = format!("--lines={lines}");
        let mut args =
            vec!["--quiet", "--no-pager", "--no-hostname", "--all", "--output=short-iso", "--show-cursor"];
        args.extend([filter, &count].into_iter().chain(from.as_deref()));
        let shown = self.call("journalctl", &args).await?;
        let (text, cursor) = shown.rsplit_once("-- cursor: ").unwrap_or((&shown, after.unwrap_or_default()));
        Ok(Excerpt { text: text.into(), cursor: cursor.trim().into() })
    }

    /// The cursor is the last line, which has its time.
    async fn ring_buffer(&self, after: Option<&str>) -> Result<Excerpt> {
        let all = self.call("dmesg", &[]).await?;
        let digest = |line: &str| nodeseed_protocol::sha256_hex(line.trim_end());
        let new = all.split_inclusive('\n').rev().take_while(|line| Some(digest(line).as_str()) != after);
        let start = all.len() - new.map(str::len).sum::<usize>();
        Ok(Excerpt { text: all[start..].into(), cursor: digest(all.lines().last().unwrap_or_default()) })
    }

    /// The cursor is an inode and an offset, so that a rotated file is read from its start.
    fn file_log(&self, path: PathBuf, bytes: usize, after: Option<&str>) -> Result<Excerpt> {
        let missing = || {
            Problem::new(format!("there is no log at {}", path.display()), "that program has not run here")
        };
        let mut file = File::open(self.resolve(&path, LastLink::Follow)?).ok().with_context(missing)?;
        let (inode, length) = file.metadata().map(|it| (it.ino(), it.len()))?;
        let known = after.and_then(|cursor| cursor.strip_prefix(&format!("{inode}:"))?.parse::<u64>().ok());
        let (known, earliest) =
            (known.filter(|offset| *offset <= length).unwrap_or(0), length.saturating_sub(bytes as u64));
        let (start, mut read) = (file.seek(SeekFrom::Start(known.max(earliest)))?, Vec::new());
        file.take(bytes as u64).read_to_end(&mut read)?;
        read.truncate(read.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        // A line that was cut may begin within a secret.
        let text = text::lossy(&read).split_inclusive('\n').skip(usize::from(start > known)).collect();
        Ok(Excerpt { text, cursor: format!("{inode}:{}", start + read.len() as u64) })
    }

    /// That of its latest container.
    fn pods_log(&self, name: &str) -> Result<PathBuf> {
        let pods = self.list(PODS).into_iter().filter(|pod| pod.starts_with(&format!("kube-system_{name}-")));
        let logs = pods.map(|pod| PathBuf::from(format!("{PODS}/{pod}/{name}"))).flat_map(|folder| {
            self.list(&folder)
                .into_iter()
                .filter(|file| file.ends_with(".log"))
                .map(move |file| folder.join(file))
        });
        let newest = logs
            .max_by_key(|log| self.locate(log).ok().and_then(|path| path.metadata().ok()?.modified().ok()));
        Ok(newest.ok_or_else(|| {
            Problem::new(format!("{name} has not run here"), "the unit kubelet may say why")
        })?)
    }
}
