//! Bad input is named, and nothing is written.

use super::{SMALL, command, import, run, scratch, small_with};
use std::fs;

#[track_caller]
fn assert_refused(name: &str, text: &str, options: &str, expected: &str) {
    let dir = scratch(&[(name, text)]);
    let (stdout, stderr) = run(&mut command(&dir, format!("import {name} demo {options}").trim()), 2);
    assert!(stderr.contains(expected) && stderr.contains("\nfix: ") && !stderr.contains("hush"), "{stderr}");
    assert!(stdout.is_empty() && !dir.path().join("demo").exists());
}

#[test]
fn a_variable_that_must_carry_over_and_cannot_is_fatal() {
    let chain: String = (0..40).map(|at| format!("v{at}: '{{{{ v{} }}}}'\n", at + 1)).collect();
    for (variables, expected) in [
        ("api_endpoint: '{{ lb }}'", "hosts.yml:7: api_endpoint: uses something undefined, probably `lb`"),
        ("extra_agent_args: --a={{ b }}\nb: x{{ c }}", "hosts.yml:8: b: uses something undefined"),
        ("api_endpoint: '{{ hostvars.s1.ansible_default_ipv4.address }}'", "-e api_endpoint=VALUE"),
        ("api_endpoint: not a host", "api_endpoint: not a host name"),
        ("k3s_version: \"{{ lookup('env', 'V') }}\"", "k3s_version: depends on a lookup"),
        ("k3s_version: v1.34.3", "hosts.yml:7: k3s_version: not a release of k3s"),
        ("k3s_version:", "k3s_version: missing"),
        ("extra_agent_args: \"{{ '--a' if ansible_facts.os_family == 'Debian' }}\"", "depends on a fact"),
        ("extra_agent_args: \"{{ '--a' if 'gpu' in ansible_hostname }}\"", "tests ansible_hostname"),
        ("extra_server_args: --token 'hush", "a quote is not closed"),
        ("server_config_yaml: 'token: [hush'", "server_config_yaml: broken YAML"),
        ("token: \"{{ 'hush' | nonsense }}\"", "nonsense"),
        ("token: '{{ a }}'\na: '{{ token }}'", "by way of itself"),
        ("token: \"{{ 'x' * 99999999 }}\"", "limit of work"),
        (
            "token: '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'",
            "limit of work",
        ),
        (&format!("token: '{{{{ v0 }}}}'\n{chain}"), "limit of 32 variables"),
    ] {
        assert_refused("hosts.yml", &small_with(variables), "", expected);
    }
    let files = [("hosts.yml", &*small_with("api_endpoint: '{{ lb }}'")), ("more.yml", "lb: api.lan")];
    assert_eq!(import(&files, "-e @more.yml hosts.yml").spec["endpoint"], "api.lan:6443");
}

#[test]
fn an_essential_setting_is_never_dropped() {
    let address = "{{ ansible_default_ipv4.address }}";
    for (variables, expected) in [
        (
            &*format!("extra_server_args: --datastore-endpoint=mysql://u:hush@{address}/k"),
            "(--datastore-endpoint)",
        ),
        ("extra_server_args: --datastore-endpoint=${DB}", "not filled in"),
        ("extra_server_args: --cluster-cidr=${CIDR}", "(--cluster-cidr)"),
        ("extra_server_args: --service-cidr=10.43.0.0/99", "not a CIDR"),
        (
            "extra_server_args: --cluster-cidr=10.{{ 1 if inventory_hostname == 's1' else 2 }}.0.0/16",
            "(--cluster-cidr)",
        ),
        ("extra_server_args: --https-listen-port=none", "(--https-listen-port)"),
        ("extra_server_args: --flannel-backend=ipsec", "(--flannel-backend)"),
        (&format!("server_config_yaml: 'cluster-dns: {address}'"), "(cluster-dns)"),
        ("extra_server_args: --data-dir=/srv/{{ ansible_hostname }}", "(--data-dir)"),
        ("k3s_server_location: '{{ disk }}/k3s'", "k3s_server_location"),
        ("use_external_database: true", "no flag names the datastore"),
        ("server_init_args: --cluster-init --cluster-cidr={{ pods }}", "server_init_args (--cluster-cidr)"),
    ] {
        assert_refused("hosts.yml", &small_with(variables), "", expected);
    }
}

#[test]
fn what_is_no_inventory_is_refused() {
    for (name, text, expected) in [
        ("hosts", "", "has no servers"),
        ("hosts", "[server]\ns1 hush\n", "hosts:2: a variable with no `=`"),
        ("hosts", "[server:var]\n", "hosts:1: not a section"),
        ("hosts", "[server]\ns[9:1]\n", "not a range"),
        ("hosts", "[server]\ns[0:4000000000]\n", "limit of 1000 hosts"),
        ("hosts", "[a:children]\nb\n[b:children]\na\n", "its own child"),
        ("hosts", "#!/bin/sh\n", "a script"),
        ("hosts.yml", "plugin: aws_ec2\n", "a dynamic inventory"),
        ("hosts.yml", "server:\n  hosts:\n    - s1\n", "hosts.yml:3: not a map of hosts"),
        ("hosts.yml", "server:\n  host: {s1: }\n", "hosts.yml:2: not a key of a group"),
    ] {
        assert_refused(name, text, "", expected);
    }
}

#[test]
fn a_bad_option_is_named() {
    assert_refused("hosts.yml", SMALL, "--seed http://10.0.0.5", "--seed: not an https URL");
    assert_refused("hosts.yml", SMALL, "--name No_Name", "--name: ");
    assert_refused("hosts.yml", SMALL, "-e hush", "-e: not a variable");
}

#[test]
fn nothing_is_overwritten() {
    let dir = scratch(&[("hosts.yml", &small_with("token: new")), ("demo/secrets/k3s-token", "old")]);
    assert!(run(&mut command(&dir, "import hosts.yml demo"), 2).1.contains("never overwrites"));
    assert_eq!(fs::read_to_string(dir.path().join("demo/secrets/k3s-token")).unwrap(), "old");
    assert_eq!(fs::read_dir(dir.path().join("demo")).unwrap().count(), 1);
}
