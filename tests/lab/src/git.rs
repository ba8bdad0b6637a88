//! What real git would commit. The documents' tests use this file too.

use std::path::Path;
use std::process::Command;

/// Keys of ours, private keys as they are and in base64, a SQLite database and its log, and tests' own secrets.
const SECRETS: [&[u8]; 10] = [
    b"nsk1-root-",
    b"nsk1-server-",
    b"nsk1-agent-",
    b"PRIVATE KEY-----",
    b"client-key-data",
    b"data:;base64,",
    b"SQLite format 3",
    b"\x37\x7f\x06\x82",
    b"\x37\x7f\x06\x83",
    b"hush",
];

/// Runs git with none of this machine's settings, which could ignore files too.
pub fn git(dir: &Path, arguments: &[&str]) -> Vec<u8> {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "safe.directory=*", "-c", "user.name=test", "-c", "user.email=test@example.net"]);
    let output = git.arg("-C").arg(dir).args(arguments).output().expect("git is installed");
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Runs `git add -A`, checks that nothing staged holds a secret, and returns the paths.
pub fn stage_all(dir: &Path) -> Vec<String> {
    git(dir, &["add", "-A"]);
    let listed = String::from_utf8_lossy(&git(dir, &["ls-files", "-z"])).into_owned();
    let paths: Vec<String> = listed.split_terminator('\0').map(Into::into).collect();
    for path in &paths {
        let content = git(dir, &["cat-file", "blob", &format!(":0:{path}")]);
        let found = SECRETS.iter().find(|secret| content.windows(secret.len()).any(|part| part == **secret));
        assert!(found.is_none(), "git staged {path}, which holds {}", found.unwrap().escape_ascii());
        let is_named_by_token = path.split('.').any(|part| part.len() == 32 && !part.contains('/'));
        assert!(!is_named_by_token && !path.contains("seed.db"), "git staged {path}");
    }
    paths
}
