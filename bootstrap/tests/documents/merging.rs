//! `render --merge` on the files that have gone wrong. The lab has the real programs judge generated ones.

use crate::commands::{command, initialised, run};
use crate::fault;
use crate::rendering::{DOWNLOAD, read};
use crate::wrap::multipart;
use nodeseed_core::spec::yaml;
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

fn merge(dir: &TempDir, own: &str, options: &str, status: i32) -> String {
    fs::write(dir.path().join("own"), own).unwrap();
    run(
        &mut command(dir, format!("render demo --pool agent --out out --merge own {options}").trim_end()),
        status,
    )
    .1
}

fn result(dir: &TempDir, ending: &str) -> Value {
    yaml::read(read(dir, &format!("out/agent.{ending}")).as_bytes()).unwrap()
}

#[test]
fn a_part_that_cloud_init_would_drop_is_refused_in_any_wrapping() {
    let dir = initialised();
    for (own, words) in [
        (fault("tab.cloud-config.yaml"), "indented with a tab"),
        ("#cloud-config\nhostname:\ta\n".into(), "a tab outside quotes"),
        ("#cloud-config\nhostname: !mine a\n".into(), "this tag"),
        ("#cloud-config\n- a\n".into(), "no map"),
        ("#cloud-config\na: b\n---\n".into(), "a second document"),
        ("#cloud-config\nwrite_files: none\n".into(), "would drop ours"),
        ("#cloud-config\ncloud_init_modules: [bootcmd]\n".into(), "needs the module write_files"),
    ] {
        let wrapped =
            String::from_utf8(multipart(&[("Content-Type: text/cloud-config", own.as_bytes())])).unwrap();
        for (own, options) in
            [(&own, ""), (&own, "--format mime"), (&own, "--format nocloud-iso"), (&wrapped, "")]
        {
            let said = merge(&dir, own, options, 2);
            assert!(said.contains(words) && !dir.path().join("out").exists(), "{own} {options}: {said}");
        }
    }
}

#[test]
fn a_last_block_without_a_newline_keeps_its_text() {
    let dir = initialised();
    merge(&dir, &fault("no-final-newline.cloud-config.yaml"), "--format cloud-config", 0);
    let files = result(&dir, "user-data")["write_files"].take();
    assert_eq!((&files[0]["content"], &files[1]["path"]), (&json!("x"), &json!("/etc/nodeseed/config.yaml")));
}

#[test]
fn json_is_read_as_json() {
    let dir = initialised();
    assert!(merge(&dir, &fault("comma.ign"), "--format ignition", 2).contains("broken JSON: trailing comma"));
    merge(&dir, &fault("surrogate.ign"), "--format ignition", 0);
    assert_eq!(result(&dir, "ign")["passwd"]["users"][0]["gecos"], "😀");
    fs::write(
        dir.path().join("bad.ign"),
        read(&dir, "out/agent.ign").trim_end().trim_end_matches('}').to_owned() + ",}",
    )
    .unwrap();
    assert!(run(&mut command(&dir, "validate bad.ign"), 2).1.contains("trailing comma"));
    let refusal =
        nodeseed::kube::kubeconfig::merged(Some(fault("dup.kubeconfig").as_bytes()), &json!({})).unwrap_err();
    assert!(refusal.to_string().contains("line 5 is given twice"), "{refusal}");
}

#[test]
fn a_unit_with_the_users_drop_ins_is_still_enabled() {
    let dir = initialised();
    let unit =
        "systemd:\n  units:\n    - name: nodeseed.service\n      dropins: [{name: a.conf, contents: b}]\n";
    let mut ignition = yaml::read(unit.as_bytes()).unwrap();
    ignition["ignition"]["version"] = json!("3.4.0");
    for (own, format, ending) in [
        (ignition.to_string(), "ignition", "ign"),
        (format!("variant: flatcar\nversion: 1.0.0\n{unit}"), "butane", "bu"),
    ] {
        merge(&dir, &own, &format!("--format {format}"), 0);
        let expected = json!([{"name": "nodeseed.service", "enabled": true, "dropins": [{"name": "a.conf", "contents": "b"}]}]);
        assert_eq!(result(&dir, ending)["systemd"]["units"], expected);
    }
    ignition["systemd"]["units"][0]["mask"] = json!(true);
    assert!(merge(&dir, &ignition.to_string(), "--format ignition", 2).contains("would never start"));
}

#[test]
fn a_download_has_a_butane_version_that_knows_its_hash_and_a_unit_that_any_systemd_loads() {
    let dir = initialised();
    merge(&dir, "variant: fcos\nversion: 1.0.0\n", &format!("--format butane {DOWNLOAD}"), 0);
    let config = result(&dir, "bu");
    assert_eq!(config["version"], "1.1.0");
    let unit = config["systemd"]["units"][0]["contents"].as_str().unwrap();
    assert_eq!(
        Vec::from_iter(unit.lines().filter(|line| line.starts_with("ExecStart"))),
        ["ExecStart=/opt/bin/nodeseed node run"]
    );
}

#[test]
fn a_drive_validates_and_a_dropped_pools_files_go() {
    let dir = initialised();
    run(&mut command(&dir, "render demo --format nocloud-iso --out drives"), 0);
    assert!(run(&mut command(&dir, "validate drives/agent.iso"), 0).0.contains("a valid Node document"));
    fs::write(dir.path().join("demo/mine.user-data"), read(&dir, "demo/server.user-data")).unwrap();
    fs::write(
        dir.path().join("demo/cluster.yaml"),
        read(&dir, "demo/cluster.yaml").replace("  agent:\n", "  worker:\n"),
    )
    .unwrap();
    run(&mut command(&dir, "render demo"), 0);
    let exist = ["demo/agent.user-data", "drives/agent.iso", "drives/worker.iso", "demo/mine.user-data"]
        .map(|name| dir.path().join(name).exists());
    assert_eq!(exist, [false, false, true, true]);
}
