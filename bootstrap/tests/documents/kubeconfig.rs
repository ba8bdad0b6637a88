use crate::commands::command;
use crate::examples::{answer, before_the_seed_is_up};
use crate::git::Repository;
use nodeseed::kube::kubeconfig::merged;
use nodeseed::operator::directory::ClusterDir;
use nodeseed::operator::merge::merge_kubeconfig;
use nodeseed::sealing;
use nodeseed_core::model::records::{Access, Ticket};
use nodeseed_core::spec::yaml;
use serde_json::{Value, json};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

const THEIRS: &str = "# mine
kind: Config
current-context: work
unknown: {kept: 1}
clusters:
- {name: work, cluster: {server: 'https://w', insecure-skip-tls-verify: yes, certificate-authority: ca.crt}}
users:
- {name: '007', user: {exec: {command: login, args: ['no', '1.30']}}}
contexts:
- {name: work, context: {cluster: work, user: '007'}}
";

fn ours(authority: &str, certificate: &str) -> Value {
    json!({
        "clusters": [{"name": "demo", "cluster": {"server": "https://d", "certificate-authority-data": authority}}],
        "users": [{"name": "demo", "user": {"client-certificate-data": certificate}}],
        "contexts": [{"name": "demo", "context": {"cluster": "demo", "user": "demo"}}],
    })
}

fn merge(existing: &str, ours: &Value) -> (String, String, Value) {
    let (text, context) = merged(Some(existing.as_bytes()), ours).unwrap();
    let value = yaml::read(text.as_bytes()).unwrap();
    (text, context, value)
}

#[test]
fn every_entry_and_unknown_field_stays() {
    let (text, context, after) = merge(THEIRS, &ours("CA", "one"));
    let before = yaml::read(THEIRS.replace("yes", "true").as_bytes()).unwrap();
    for list in ["clusters", "users", "contexts"] {
        assert_eq!(after[list], json!([before[list][0], ours("CA", "one")[list][0]]));
    }
    assert_eq!((&after["unknown"], &after["current-context"]), (&before["unknown"], &json!(context)));
    let commented = format!("# kept\n{text}");
    assert_eq!(merge(&commented, &ours("CA", "one")).0, commented);
}

#[test]
fn another_cluster_of_the_same_name_is_kept_and_ours_is_renewed_in_place() {
    let (first, _, before) = merge("", &ours("OLD", "old"));
    let (second, ..) = merge(&first, &ours("NEW", "one"));
    let edited = second.replace("user: demo-2", "user: demo-2\n      namespace: mine");
    let (_, context, after) = merge(&edited, &ours("NEW", "two"));
    assert_eq!(context, "demo-2");
    assert_eq!(after["clusters"][0], before["clusters"][0]);
    assert_eq!(
        after["users"],
        json!([before["users"][0], {"name": "demo-2", "user": {"client-certificate-data": "two"}}])
    );
    assert_eq!(
        after["contexts"][1]["context"],
        json!({"cluster": "demo-2", "user": "demo-2", "namespace": "mine"})
    );
}

#[test]
fn a_user_or_context_of_our_name_that_is_not_ours_is_kept() {
    let cluster = "clusters: [{name: demo, cluster: {certificate-authority-data: CA}}]";
    for theirs in [
        "users: [{name: demo, user: {client-certificate-data: theirs}}]".into(),
        "contexts: [{name: a, context: {cluster: b, user: demo}}]".into(),
        format!("{cluster}\nusers: [{{name: demo, user: {{token: theirs}}}}]"),
        format!("{cluster}\ncontexts: [{{name: demo, context: {{cluster: demo, user: sso}}}}]"),
    ] {
        assert_eq!(merge(&theirs, &ours("CA", "one")).1, "demo-2", "{theirs}");
    }
}

#[test]
fn the_file_keeps_its_link_and_owner_becomes_private_and_gets_a_backup() {
    let dir = tempfile::tempdir().unwrap();
    let (link, real) = (dir.path().join("config"), dir.path().join("real"));
    fs::write(&real, THEIRS).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    // Only root can give it away; others test that it stays theirs.
    let _ = chown(&real, Some(1234), Some(1234));
    let owner = real.metadata().unwrap().uid();
    symlink("real", &link).unwrap();
    for _ in 0..2 {
        assert_eq!(merge_kubeconfig(&link, &[], &ours("CA", "one")).unwrap(), "demo");
    }
    let metadata = real.metadata().unwrap();
    assert_eq!((link.is_symlink(), metadata.mode() & 0o777, metadata.uid()), (true, 0o600, owner));
    assert!(fs::read_to_string(&real).unwrap().contains("current-context: demo"));
    assert_eq!(fs::read_to_string(dir.path().join("real.nodeseed-backup")).unwrap(), THEIRS);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
}

#[test]
fn a_new_file_is_private() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(".kube/config");
    merge_kubeconfig(&path, &[], &ours("CA", "one")).unwrap();
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn an_unreadable_or_locked_file_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let (path, lock) = (dir.path().join("config"), dir.path().join("config.lock"));
    let refusal = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let error = merge_kubeconfig(&path, &[], &ours("CA", "one")).unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), bytes);
        format!("{error:#}")
    };
    for bytes in
        [&b"users: ["[..], b"text", b"users: {}", b"users: []\nusers: []", b"a: \xff", b"a: 1\n---\nb: 2"]
    {
        assert!(refusal(bytes).contains("not a kubeconfig"));
    }
    fs::write(&lock, "").unwrap();
    assert!(refusal(THEIRS.as_bytes()).contains("locked"));
    assert!(lock.exists());
}

/// Runs `nodeseed kubeconfig` in `dir` against a double of an established seed. `meanwhile` gets its process id.
async fn fetch_into(
    dir: &std::path::Path,
    listed: &str,
    meanwhile: impl FnOnce(u32) + Send + 'static,
) -> String {
    let (home, port) = before_the_seed_is_up();
    let cluster = ClusterDir::load(&home.path().join("demo"), &[]).unwrap();
    let ticket = || Ticket { cluster: "c".into(), servers: Vec::new(), join_credentials: Value::Null };
    let access = Access { server: ticket(), agent: ticket(), kubeconfig: ours("CA", "hush") };
    let edition = nodeseed_protocol::Edition { era: 1, revision: 1 };
    let records = sealing::seal(&cluster.keyring(), edition, &cluster.spec, Some(&access)).records;
    let view =
        json!({"storeId": "s", "tag": "t", "state": "established", "era": 1, "records": records}).to_string();
    let listener = port.listen(8).unwrap();
    let mut command = tokio::process::Command::from(command(&home, "kubeconfig"));
    command.arg(&cluster.path).current_dir(dir).env("KUBECONFIG", listed);
    let child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let id = child.id().unwrap();
    let meanwhile = tokio::task::spawn_blocking(move || meanwhile(id));
    answer(&home, listener, &[(200, &view)]).await;
    meanwhile.await.unwrap();
    String::from_utf8(child.wait_with_output().await.unwrap().stdout).unwrap()
}

#[tokio::test]
async fn every_listed_file_counts() {
    let dir = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(dir.path().join(name)).unwrap();
    let second = include_str!("samples/second.kubeconfig");
    fs::write(dir.path().join("second"), second).unwrap();
    for _ in 0..2 {
        let said = fetch_into(dir.path(), "first:missing::second:./first", drop).await;
        assert!(said.contains("the context demo-2 in first"), "{said}");
    }
    assert_eq!(read("second"), second);

    // An entry of ours in a later file keeps its name, and what the user gave it.
    let later = read("first").replace("user: demo-2", "user: demo-2\n      namespace: mine");
    fs::write(dir.path().join("first"), later).unwrap();
    assert!(fetch_into(dir.path(), "new:first:second", drop).await.contains("demo-2 in new"));
    assert!(read("new").contains("namespace: mine"));
}

#[tokio::test]
async fn no_backup_is_replaced_and_git_sees_none_of_them() {
    let repository = Repository::new();
    let path = repository.path().join("my [k8s] config");
    let texts = [THEIRS, "# later\n", "# last\n"];
    for text in texts {
        fs::write(&path, text).unwrap();
        fetch_into(repository.path(), "my [k8s] config", drop).await;
    }
    let backups = ["", "-2", "-3"]
        .map(|end| fs::read_to_string(format!("{}.nodeseed-backup{end}", path.display())).ok());
    assert_eq!(backups, texts.map(|text| Some(text.to_owned())));
    assert_eq!(repository.stage_all(), [".gitignore"]);
}

#[tokio::test]
async fn ctrl_c_leaves_no_lock() {
    let dir = tempfile::tempdir().unwrap();
    let (path, lock) = (dir.path().join("config"), dir.path().join("config.lock"));
    // Large, so that the lock is held for long enough to be seen.
    let users: String =
        (0..5000).map(|number| format!("- {{name: u{number}, user: {{token: t}}}}\n")).collect();
    fs::write(&path, format!("users:\n{users}")).unwrap();
    let (held, done) = (lock.clone(), dir.path().join("config.nodeseed-backup"));
    let interrupt = move |id: u32| {
        while !held.exists() {
            assert!(!done.exists(), "the lock was never seen");
            std::thread::yield_now();
        }
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(id as i32), nix::sys::signal::SIGINT).unwrap();
    };
    fetch_into(dir.path(), "config", interrupt).await;
    assert!(!lock.exists());
    assert!(fs::read_to_string(path).unwrap().contains("current-context: demo"));
}
