use super::*;

pub fn load(role: Role, contents: &[(&str, &str)], command_line: &str) -> Result<Config> {
    let directory = tempfile::tempdir()?;
    for (name, content) in contents {
        files::write(directory.path().join(name), content)?;
    }
    let variables = [
        ("K3S_CONFIG_FILE".into(), directory.path().join("config.yaml").display().to_string()),
        ("K3S_NODE_NAME".into(), "from-variable".into()),
    ];
    let args: Vec<_> = command_line.split_whitespace().map(str::to_owned).collect();
    Config::load(role, &args, &variables.into())
}

#[test]
fn later_files_replace_or_append_and_the_command_line_comes_last() {
    let contents = [
        ("config.yaml", "token: a\ntls-san: one\nnode-label: [a=1]\ndisable: [traefik]\nnode-name: main"),
        ("config.yaml.d/20.yml", "tls-san+: [\"three,four\"]\ndisable: [coredns]"),
        ("config.yaml.d/10.yaml", "tls-san+: two\nnode-label: [b=2]\ndisable+: [servicelb]"),
        ("config.yaml.d/30.txt", "node-label: [ignored=1]"),
    ];
    let config = load(Role::Server, &contents, "-t b --cluster-init --node-label=c=3").unwrap();
    assert_eq!(config.split_list("tls-san"), ["one", "two", "three", "four"]);
    assert_eq!(config.list("node-label"), ["b=2", "c=3"]);
    assert_eq!(config.list("disable"), ["coredns"]);
    assert_eq!(config.text("token"), Some("b"));
    assert_eq!(config.text("node-name"), Some("main"));
    assert!(config.is_on("cluster-init"));
    assert_eq!(Config::of("").text("node-name"), Some("from-variable"));
}

#[test]
fn a_server_skips_an_unknown_key_and_an_agent_refuses_it() {
    let contents = [("config.yaml", "tls-san: [a]\ntoke: x")];
    assert_eq!(load(Role::Server, &contents, "").unwrap().skipped, ["toke"]);
    let refusal = |role, contents, line| load(role, contents, line).unwrap_err().to_string();
    assert_eq!(refusal(Role::Agent, &contents, ""), "flag provided but not defined: -tls-san");
    assert_eq!(refusal(Role::Server, &[], "--toke x"), "flag provided but not defined: -toke");
}

#[test]
fn values_must_fit_the_type_of_their_flag() {
    for content in ["cluster-init: \"yes\"", "https-listen-port: high", "etcd-s3-timeout: 5"] {
        let refusal = load(Role::Server, &[("config.yaml", content)], "").unwrap_err();
        assert!(refusal.to_string().starts_with("invalid value"), "{content}");
    }
    load(Role::Server, &[("config.yaml", "cluster-init: yes\netcd-s3-timeout: 5m0s")], "").unwrap();
}

#[tokio::test]
async fn a_token_file_is_waited_for_and_outranks_the_token_even_when_empty() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("token");
    let config = Config::of(&format!("--token inline --token-file {}", path.display()));
    let (token, ()) =
        tokio::join!(biased; config.secret("token"), async { files::write(&path, "late\n").unwrap() });
    assert_eq!(token.unwrap().as_deref(), Some("late"));
    files::write(&path, "\n").unwrap();
    assert_eq!(config.secret("token").await.unwrap(), None);
}
