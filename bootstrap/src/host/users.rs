//! Users, found without glibc.

use super::Host;
use anyhow::Result;
use nodeseed_core::model::step::Command;
use nodeseed_core::problem::Problem;
use nodeseed_protocol::text;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
}

impl Host {
    pub fn user(&self, name: &str) -> Result<User> {
        let from_directory_service = || {
            let mut getent = self.process(&Command::new("getent", &["--", "passwd", name])).ok()?;
            entry(&text::lossy(&getent.output().ok()?.stdout), name)
        };
        let missing = || {
            Problem::new(
                format!("there is no user {name}"),
                "create the user, or correct the name in the pool",
            )
        };
        Ok(entry(&self.text("/etc/passwd"), name).or_else(from_directory_service).ok_or_else(missing)?)
    }

    pub(super) async fn add_system_user(&self, name: &str) -> Result<bool> {
        if self.user(name).is_ok() {
            return Ok(false);
        }
        let shell = self.which("nologin").unwrap_or("/bin/false".into());
        let shell = &shell.to_string_lossy();
        if self.which("useradd").is_some() {
            let has_group = self.text("/etc/group").lines().any(|line| line.split(':').next() == Some(name));
            let group = if has_group { format!("--gid={name}") } else { "--user-group".into() };
            self.call("useradd", &["--system", "--no-create-home", &group, "--shell", shell, "--", name])
                .await?;
        } else {
            // BusyBox.
            self.call("adduser", &["-S", "-D", "-H", "-s", shell, "--", name]).await?;
        }
        Ok(true)
    }
}

fn entry(passwd: &str, name: &str) -> Option<User> {
    passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [user, _, uid, gid, _, home, shell] if user == name => Some(User {
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            home: home.into(),
            shell: shell.into(),
        }),
        _ => None,
    })
}
