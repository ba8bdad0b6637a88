//! No secret is written anywhere but in a private file.

use super::{assert_yaml, command, import, import_small, run, small_with};
use nodeseed::documents::ThisMachine;
use nodeseed::operator::directory::ClusterDir;
use std::fs;
use std::os::unix::fs::MetadataExt;

const IN_THE_CLEAR: &str = r#"
token: K10abc::server:hush-token
ansible_become_password: hush-sudo
proxy_env: {HTTPS_PROXY: "http://me:hush-proxy@proxy.lan:3128"}
extra_service_envs: [DB_PASSWORD=hush-env, hush-stray]
registries_config_yaml: "configs: {r.lan: {auth: {username: me, password: hush-registry, auth: hush-basic}}}"
server_config_yaml: "{etcd-s3-secret-key: hush-s3, kube-apiserver-arg: [oidc-client-secret=hush-oidc, v=2]}"
extra_server_args: --datastore-endpoint 'mysql://me:hush-db@tcp(db:3306)/k3s' --agent-token=hush-agent hush-word
extra_agent_args: --token hush-token --vpn-auth=name=tailscale,joinKey=hush-vpn --kubelet-arg x=hush-token
"#;

#[tokio::test]
async fn secrets_become_private_files_that_resolve() {
    let imported = import_small(IN_THE_CLEAR);
    let (stdout, stderr) = run(&mut command(&imported.dir, "import hosts.yml again"), 0);
    let shown = format!("{stdout}{stderr}{}{}", imported.text, imported.report);
    assert!(!shown.contains("hush"), "{shown}");
    assert!(
        stdout.contains("placeholder seed.url") && stdout.contains("server.user-data: s1, s2"),
        "{stdout}"
    );
    assert_yaml(&imported.spec["k3s"]["config"], "kube-apiserver-arg: [v=2]");

    let demo = imported.dir.path().join("demo");
    assert!(fs::read_to_string(demo.join(".gitignore")).unwrap().contains("\nsecrets/\n"));
    let modes =
        fs::read_dir(demo.join("secrets")).unwrap().map(|file| file.unwrap().metadata().unwrap().mode());
    assert_eq!(Vec::from_iter(modes.map(|mode| mode & 0o777)), [0o600; 8]);
    let mut spec = ClusterDir::load(&demo, &[]).unwrap().spec;
    spec.resolve_secrets(&ThisMachine).await.unwrap();
    assert_eq!(spec.k3s.token.unwrap().expose(), "hush-token");
    assert_eq!(spec.datastore.unwrap().endpoint.expose(), "mysql://me:hush-db@tcp(db:3306)/k3s");
    assert_eq!(spec.pools["server"].env["AWS_SECRET_ACCESS_KEY"].expose(), "hush-s3");
    assert_eq!(spec.pools["agent"].env["K3S_VPN_AUTH"].expose(), "name=tailscale,joinKey=hush-vpn");
}

#[test]
fn a_variable_of_the_environment_is_secret_unless_it_is_known_not_to_be() {
    let imported = import_small(
        "extra_service_envs: [DB_PWD=hush, DSN=hush, PIN=1234, https_proxy=hush@proxy, FAST=true, GOGC=50, NO_PROXY=.lan]",
    );
    assert_yaml(
        &imported.spec["pools"]["agent"]["env"],
        "{DB_PWD: {file: secrets/db-pwd}, DSN: {file: secrets/dsn}, PIN: {file: secrets/pin}, \
         https_proxy: {file: secrets/https-proxy}, FAST: 'true', GOGC: '50', NO_PROXY: .lan}",
    );
    assert_eq!(fs::read_to_string(imported.dir.path().join("demo/secrets/db-pwd")).unwrap(), "hush\n");
}

#[test]
fn lookups_and_vaults_become_references_and_nothing_is_run() {
    let vault = "$ANSIBLE_VAULT;1.1;AES256\n3132\n";
    for (token, expected, is_noted) in [
        ("\"{{ lookup('env', 'MY_TOKEN') }}\"", "env: MY_TOKEN", false),
        ("\"{{ lookup('ansible.builtin.file', '~/token') | trim }}\"", "file: ~/token", false),
        ("\"{{ lookup('pipe', 'touch ran') }}\"", "env: K3S_TOKEN", true),
        ("!vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  3132", "env: K3S_TOKEN", true),
        ("'{{ vault_token }}'", "env: K3S_TOKEN", true),
    ] {
        let hosts = small_with(&format!("token: {token}"));
        let imported = import(&[("hosts.yml", &hosts), ("group_vars/all/vault.yml", vault)], "hosts.yml");
        assert_yaml(&imported.spec["k3s"]["token"], expected);
        assert_eq!(imported.report["notes"].to_string().contains("as K3S_TOKEN"), is_noted, "{token}");
        assert!(!imported.dir.path().join("ran").exists());
    }
}

#[test]
fn secrets_of_one_name_stay_apart() {
    let hosts = "[server]\ns1 pw=one\ns2 pw=two\n[agent]\na1 pw={{vault_a}}\na2 pw={{vault_b}}\n[all:vars]\n\
                 k3s_version=stable\nextra_service_envs=['PASS={{ pw }}']";
    let pools = &import(&[("hosts", hosts), ("group_vars/all", "$ANSIBLE_VAULT;1.1")], "hosts").spec["pools"];
    assert_yaml(
        &["server", "server-2", "agent", "agent-2"]
            .iter()
            .map(|pool| pools[pool]["env"]["PASS"].clone())
            .collect(),
        "[{file: secrets/pass}, {file: secrets/pass-2}, {env: PASS}, {env: PASS_2}]",
    );
}

#[test]
fn braces_in_an_ini_file_are_text_unless_python_reads_them() {
    let imported = super::import(&[("hosts.ini", &crate::fault("token.ini"))], "hosts.ini");
    assert_eq!(
        std::fs::read_to_string(imported.dir.path().join("demo/secrets/k3s-token")).unwrap(),
        "{abcdef}\n"
    );
}

#[test]
fn an_import_that_was_cut_short_can_be_run_again() {
    let dir = super::import(&[("hosts.ini", &crate::fault("token.ini"))], "hosts.ini").dir;
    let names = std::fs::read_dir(dir.path().join("demo")).unwrap().flatten().map(|entry| entry.path());
    names
        .filter(|path| path.is_file() && !path.ends_with("root.key"))
        .for_each(|path| std::fs::remove_file(path).unwrap());
    crate::commands::run(&mut crate::commands::command(&dir, "import hosts.ini demo"), 0);
}

#[test]
fn what_is_nowhere_in_the_result_is_not_reported_as_carried_over() {
    let imported = super::import_small(
        "manage_firewall: true\nflag: disable-agent\nextra_server_args: --debug --{{ flag }}",
    );
    let section = imported.text.split("# Carried over:").nth(1).unwrap().split(':').next().unwrap();
    assert!(
        section.contains("k3s_version") && !section.contains("manage_firewall") && !section.contains("flag"),
        "{section}"
    );
    assert!(imported.reasons("flag").contains("read only by extra_server_args"));
}
