use crate::{JOIN, SMALL, cluster, node, small};
use nodeseed::documents::ThisMachine;
use nodeseed_core::secret::scrub;

#[tokio::test]
async fn references_become_text_and_only_lines_lose_their_newline() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("token"), "\u{feff}from-a-file\r\n").unwrap();
    let mut spec = small(
        "k3s: {token: {file: token}, agentToken: {exec: \"echo 'two  words;'\"}}\n\
         pools: {server: {env: {A: {env: PATH}}, files: [{path: /a, content: {exec: [echo, body]}}]}}",
    )
    .unwrap();
    spec.anchor_references(dir.path());
    spec.resolve_secrets(&ThisMachine).await.unwrap();
    assert_eq!(spec.k3s.token.unwrap().expose(), "from-a-file");
    assert_eq!(spec.k3s.agent_token.unwrap().expose(), "two  words;");
    assert_eq!(spec.pools["server"].env["A"].expose(), std::env::var("PATH").unwrap());
    assert_eq!(spec.pools["server"].files[0].content.expose(), "body\n");
    assert_eq!(scrub("from-a-file, two  words;"), "[secret], [secret]");
}

#[tokio::test]
async fn a_failure_names_the_key_and_shows_no_output() {
    for (source, cause) in [
        ("{env: NODESEED_NEVER_SET}", "NODESEED_NEVER_SET is not set"),
        ("{file: /nonexistent/token}", "cannot read /nonexistent/token"),
        ("{file: /dev/null}", "is empty"),
        ("{exec: [sh, -c, 'echo hunter2; echo hunter2 >&2; exit 4']}", "exit status: 4"),
        ("{exec: [printf, 'hunter2\\nmore']}", "several lines"),
        ("{exec: [echo, K10hunter2]}", "starts with K10"),
    ] {
        let mut spec = cluster(SMALL, &[&format!("k3s.token={source}")]).unwrap();
        let shown = format!("{:#}", spec.resolve_secrets(&ThisMachine).await.unwrap_err());
        assert!(
            shown.starts_with("k3s.token: ") && shown.contains(cause) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_fetched_token_must_pin_the_cluster() {
    let sets = ["distribution=k3s", "version=stable", "join.caHash=", "join.token.exec=echo no-hash-in-here"];
    let error = node(JOIN, &sets).unwrap().resolve_secrets(&ThisMachine).await.unwrap_err();
    assert!(error.to_string().starts_with("join.caHash: missing"), "{error}");
}

#[test]
fn secrets_are_concealed_and_settings_are_not() {
    let spec = small(
        "datastore: {endpoint: 'mysql://u:db%2Fsecret@tcp(db:3306)/k3s'}\n\
         registries: {configs: {r.example: {username: plain-user, password: registry-secret}}}\n\
         k3s: {config: {etcd-s3-secret-key: bucket-secret, etcd-s3-bucket: plain-bucket}}\n\
         pools: {server: {env: {HTTPS_PROXY: 'http://u:proxy-secret@plain-proxy', NO_PROXY: plain-hosts,\n  \
         API_TOKEN: variable-secret}}}",
    );
    spec.unwrap().conceal_secrets();
    for secret in
        ["db%2Fsecret", "db/secret", "registry-secret", "bucket-secret", "proxy-secret", "variable-secret"]
    {
        assert_eq!(scrub(secret), "[secret]");
    }
    let ordinary = "plain-user plain-bucket plain-proxy plain-hosts";
    assert_eq!(scrub(ordinary), ordinary);
}

#[tokio::test]
async fn a_node_learns_from_the_spec_which_values_came_by_reference() {
    let mut spec = small(
        "pools: {server: {env: {DSN: {exec: [echo, x]}, ZONE: y}, files: [{path: /a, content: {exec: [echo, z]}}]}}",
    )
    .unwrap();
    spec.resolve_secrets(&ThisMachine).await.unwrap();
    // Other values, which this process has never seen.
    let mut sent = serde_json::json!(spec);
    sent["pools"]["server"]["env"] = serde_json::json!({"DSN": "fetched-variable", "ZONE": "written-out"});
    sent["pools"]["server"]["files"][0]["content"] = "fetched-file\n".into();
    serde_json::from_value::<nodeseed_core::spec::Spec>(sent).unwrap().conceal_secrets();
    assert_eq!(scrub("fetched-variable fetched-file written-out"), "[secret] [secret] written-out");
    assert!(small("fetched: []").is_err());
}
