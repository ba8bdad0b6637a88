//! Ansible's formats, precedence and templates.

use super::{assert_yaml, import, import_small};

const LAYERED: &str = r#"
; each variable is named after the layer that should win
[boss]
s[08:09].lan:2222 inline=host hostfile=host note="two words" # a comment
[node]
w-[a:e:2]
[cluster:children]
boss
node
[all:vars]
k3s_version = "v1.34.3+k3s1"  # a comment
server_group=boss
parent=all
off=False
extra_server_args=--node-label v={{ [parent, child, allfile, groupfile, inline, hostfile, extra, off] | join('.') }}
[cluster:vars]
parent=cluster
child=cluster
[boss:vars]
child=boss
allfile=boss
[other]
printer
"#;

#[test]
fn variables_have_ansibles_precedence() {
    let saved_on_windows = format!("\u{feff}{}", LAYERED.replace('\n', "\r\n"));
    let with_bare_returns = LAYERED.replace('\n', "\r");
    for (text, argument) in [(LAYERED, "inv/hosts"), (&saved_on_windows, "inv"), (&with_bare_returns, "inv")]
    {
        let files = [
            ("inv/hosts", text),
            ("inv/README.md", "Not an inventory."),
            ("inv/group_vars/all", "{allfile: all, groupfile: all}"),
            ("inv/group_vars/boss/1.yml", "{groupfile: early, inline: boss}"),
            ("inv/group_vars/boss/2.json", r#"{"groupfile": "late"}"#),
            ("inv/host_vars/s09.lan.yaml", "{hostfile: file, extra: file}"),
        ];
        let imported = import(&files, &format!("-e extra=e {argument}"));
        assert_yaml(
            &imported.report["pools"],
            "{server: [s08.lan], server-2: [s09.lan], agent: [w-a, w-c, w-e]}",
        );
        let label = |pool: &str| imported.spec["pools"][pool]["labels"]["v"].clone();
        assert_eq!(label("server"), "cluster.boss.all.late.host.host.e.False");
        assert_eq!(label("server-2"), "cluster.boss.all.late.host.file.e.False");
        assert!(imported.report["notes"][0].as_str().unwrap().contains("printer"));
        assert!(imported.reasons("note").contains("no setting"));
        assert!(imported.dir.path().join("demo/server-2.user-data").exists());
    }
}

#[test]
fn templates_have_ansibles_filters() {
    let cases = [
        ("'yes' | bool | ternary('a', 'b')", "a"),
        ("'fd00::1' | ansible.utils.ipwrap", "[fd00::1]"),
        (r"'v1.34' | regex_replace('^v(\d+)\.(\d+)', '\2-\1$')", "34-1$"),
        ("{'a': {'b': 1}} | combine({'a': {'c': 2}}, recursive=true) | to_json", r#"{"a":{"b":1,"c":2}}"#),
        ("('a: [x]' | from_yaml).a | to_yaml | trim", "- x"),
        ("groups.server | map('extract', hostvars, 'inventory_hostname') | join('+')", "s1+s2"),
        ("missing.deep.down | default('d')", "d"),
        ("broken | default('d')", "d"),
        ("'a,b'.split(',')[1] | b64encode | b64decode", "b"),
        ("group_names | first if inventory_hostname is match('a') else 'no'", "agent"),
    ];
    let variables =
        cases.iter().enumerate().map(|(at, (case, _))| format!("  V{at}: |-\n    ={{{{ {case} }}}}\n"));
    let imported = import_small(&format!(
        "broken: '{{{{ missing }}}}'\nnever_read: '{{{{ 1 | nonsense'\nproxy_env:\n  RAW: !unsafe '{{{{ x }}}}'\n{}",
        variables.collect::<String>()
    ));
    let env = |name: &str| {
        let file = imported.spec["pools"]["agent"]["env"][name]["file"].as_str().unwrap();
        std::fs::read_to_string(imported.dir.path().join("demo").join(file)).unwrap()
    };
    for (at, (case, expected)) in cases.iter().enumerate() {
        assert_eq!(env(&format!("V{at}")), format!("={expected}\n"), "{case}");
    }
    assert_eq!(env("RAW"), "{{ x }}\n");
}

#[test]
fn facts_become_the_pools_address_and_name() {
    let agent = |arguments: &str| {
        let imported = import_small(&format!("disable_swap: true\nextra_agent_args: {arguments}"));
        (imported.spec["pools"]["agent"].clone(), imported.reasons("extra_agent_args"))
    };
    for (arguments, expected) in [
        ("--node-ip {{ ansible_default_ipv4.address }} --node-name {{ ansible_hostname }}", ""),
        ("--node-ip={{ ansible_facts['eth1'].ipv4.address }} --flannel-iface eth1", "address: eth1"),
        (
            "--flannel-iface wg0 --node-name x-{{ ansible_facts.hostname }}",
            "address: wg0, name: 'x-{hostname}'",
        ),
        ("--node-ip 10.0.0.7 --flannel-iface wg0", "address: 10.0.0.7, k3s: {config: {flannel-iface: wg0}}"),
    ] {
        let (pool, reasons) = agent(arguments);
        assert_yaml(&pool, &format!("{{role: agent, count: 1, {expected}}}"));
        assert_eq!(reasons, "");
    }
    let (pool, reasons) = agent(
        "--node-label h={{ ansible_hostname | upper }} --node-ip {{ hostvars.s1.ansible_eth0.ipv4.address }}",
    );
    assert_yaml(&pool, "{role: agent, count: 1}");
    assert!(
        reasons.contains("--node-label \"depends on") && reasons.contains("--node-ip \"depends on a fact"),
        "{reasons}"
    );
}

#[test]
fn hosts_that_differ_only_by_address_share_a_pool() {
    let hosts = "[server]\n10.1.0.1\n[agent]\n10.1.2.[7:8]\n10.1.3.9\n192.168.0.[1:2]\n[all:vars]\nk3s_version=stable\n\
                 extra_agent_args=--node-ip={{ inventory_hostname }}";
    let pools = &import(&[("hosts.ini", hosts)], "hosts.ini").spec["pools"];
    assert_eq!([&pools["agent"]["address"], &pools["agent-2"]["address"]], ["10.1.2.0/23", "192.168.0.0/24"]);
    assert_eq!(pools["agent"]["count"], 3);
}

#[test]
fn the_cluster_has_one_value_where_hosts_disagree() {
    let hosts = "[server]\ns1 extra_server_args='--cluster-cidr 10.8.0.0/16 --disable traefik'\n\
                 s2 k3s_version=v1.33.0+k3s1 extra_server_args='--cluster-cidr 10.8.0.0/16'\n[all:vars]\nk3s_version=1.30";
    let imported = import(&[("hosts", hosts)], "hosts");
    assert_eq!(imported.spec["version"], "1.30");
    assert!(imported.reasons("k3s_version").contains("s2 has another value than s1"));
    assert_yaml(&imported.spec["podCidrs"], "[10.8.0.0/16]");
    assert!(imported.spec["k3s"].is_null());
    assert_yaml(&imported.spec["pools"]["server"]["k3s"], "config: {disable: [traefik]}");
}
