//! After `render --merge`, in every format, the user's part does what it did alone, and ours is there too.

use std::fs;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nodeseed_lab::{Cluster, Node, Run};
use serde_json::{Value, json};

const CASES: usize = 210;
const DOCUMENT: &str = "/etc/nodeseed/config.yaml";
const FORMATS: [(&str, &str); 7] = [
    ("", "user-data"),
    ("cloud-config", "user-data"),
    ("mime", "mime"),
    ("nocloud-iso", "iso"),
    ("ignition", "ign"),
    ("butane", "bu"),
    ("ipxe", "ipxe"),
];
/// Each list has ways to write one key, not all of them right.
const CLOUD_CONFIG: [&[&str]; 4] = [
    &[
        "write_files:\n- path: /a\n  content: |\n    x\n",
        "write_files:\n  - content: >\n      grüß\n      dich\n    path: /a\n    permissions: 0644\n",
        "write_files:\n- path: /a\n  content: |+ # kept\n    a\tb\n\n",
        "write_files:\n- path: /a\n  content: |2\n      deep\n    # in the file\n",
        "write_files: [{path: /a, content: 'x'}]\n",
        "write_files:\n",
    ],
    &[
        "runcmd:\n- echo 1.30\n",
        "runcmd: &all\n  - [a, b]\nbootcmd: *all\n",
        "runcmd: []\n",
        "runcmd:\n- |\n  one\n  two\n",
        "runcmd: a\n",
    ],
    &[
        "ssh_pwauth: no\n",
        "# A comment\n\nfqdn: \"a\tb\"\n",
        "final_message: |\n  done\n",
        "users:\n\t- name: pi\n",
        "fqdn:\ta\n",
    ],
    &["packages: [a]\n", "timezone: UTC\n", "merge_how: list(replace)+dict(replace)\n"],
];
const BUTANE: [&[&str]; 3] = [
    &[
        "storage:\n  files:\n    - path: /a\n      contents:\n        inline: |\n          x\n",
        "storage:\n  directories:\n  - path: /d\n",
        "storage:\n  links:\n  - {path: /etc/nodeseed/config.yaml, target: /a}\n",
    ],
    &[
        "systemd:\n  units:\n  - name: a.service\n    enabled: true\n",
        "systemd:\n  units:\n    - name: nodeseed.service\n      dropins:\n        - name: a.conf\n",
        "systemd:\n  units:\n    - name: nodeseed.service\n      mask: true\n",
    ],
    &["passwd:\n  users:\n  - name: core\n    gecos: 😀\n"],
];
const IPXE: [&[&str]; 2] =
    [&["kernel vmlinuz quiet\n", "kernel vmlinuz \\\n  console=ttyS0 || shell\n"], &["initrd initrd.img\n"]];

fn keys(random: &mut Rng, ways: &[&[&str]]) -> String {
    let mut chosen = Vec::from_iter(ways.iter().filter_map(|ways| random.choice(ways.iter().copied())));
    random.shuffle(&mut chosen);
    let text = chosen[..random.usize(1..=chosen.len())].concat();
    if random.bool() { text.trim_end().into() } else { text }
}

fn own_part(random: &mut Rng, ending: &str) -> Result<String> {
    Ok(match ending {
        "bu" => format!("variant: fcos\nversion: 1.4.0\n{}", keys(random, &BUTANE)),
        "ign" => {
            let text = format!("ignition: {{version: 3.2.0}}\n{}", keys(random, &BUTANE));
            serde_yaml::from_str::<Value>(&text.replace("inline: |\n          x", "source: data:,x"))?
                .to_string()
        }
        "ipxe" => format!("#!ipxe\n{}", keys(random, &IPXE)),
        _ => match (random.usize(..8), format!("#cloud-config\n{}", keys(random, &CLOUD_CONFIG))) {
            (0, _) => "#!/bin/sh\necho grüß".into(),
            (1, config) if config.is_ascii() => format!("#cloud-config-archive\n- {}\n", json!(config)),
            (2, config) if config.is_ascii() => format!(
                "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\nContent-Type: text/cloud-config\n\n{config}\n--b--\n"
            ),
            (_, config) => config,
        },
    })
}

pub fn take_effect(cluster: &Cluster, judge: &Node) -> Result<()> {
    let (home, mut random, mut cases, sum) =
        (cluster.lab.home(), Rng::with_seed(1), Vec::new(), "0".repeat(64));
    for (number, (format, ending)) in FORMATS.into_iter().cycle().take(CASES).enumerate() {
        let (own, downloads, out) =
            (own_part(&mut random, ending)?, random.bool() && ending != "ipxe", format!("--out=out{number}"));
        fs::write(home.join("own"), &own)?;
        let mut options = vec!["--pool=agent", "--merge=own", &out];
        options.extend(["--format", format].into_iter().filter(|_| !format.is_empty()));
        options.extend(
            ["--download=https://mirror/nodeseed", "--sha256", &sum].into_iter().filter(|_| downloads),
        );
        options.extend((ending == "ipxe").then_some("--url=http://boot"));
        let outcome = cluster.command("render", &options)?.outcome()?;
        if outcome.code == Some(2) {
            continue;
        }
        ensure!(outcome.code == Some(0), "{outcome:?}");
        let merged = fs::read(home.join(format!("out{number}/agent.{ending}")))?;
        cases.push((number, format, ending, own.clone(), downloads));
        judge.write(&format!("/cases/own{number}.{ending}"), 0o600, own)?;
        judge.write(&format!("/cases/merged{number}.{ending}"), 0o600, merged)?;
    }
    judge.sh("export LD_LIBRARY_PATH=/opt/debian12/usr/lib/x86_64-linux-gnu; cd /cases
        for drive in merged*.iso; do /opt/debian12/usr/bin/isoinfo -J -i $drive -x /user-data >/file; mv /file $drive; done
        for config in merged*.ign; do /opt/debian12/usr/bin/ignition-validate $config || exit; done")?;
    judge.write("/effects.py", 0o600, include_str!("../../../files/effects.py"))?;
    let effects = judge.command(&["python3", "/effects.py", "/cases"])?.json()?;
    for (format, _) in FORMATS {
        let count = cases.iter().filter(|case| case.1 == format).count();
        ensure!(count >= 8, "only {count} files were merged with --format {format}");
    }
    for (number, format, ending, own, downloads) in cases {
        let [alone, merged] = ["own", "merged"].map(|name| &effects[format!("{name}{number}.{ending}")]);
        let text = judge.read(&format!("/cases/merged{number}.{ending}"))?;
        let holds = match ending {
            "ipxe" => {
                own.split_whitespace().all(|word| word == "\\" || text.contains(word))
                    && text.split("||").next().is_some_and(|it| it.contains(" nodeseed.url="))
            }
            "bu" | "ign" => {
                let (files, units) =
                    (&merged["config"]["storage"]["files"], &merged["config"]["systemd"]["units"]);
                includes(merged, alone)
                    && has(files, &json!({"path": DOCUMENT}))
                    && has(units, &json!({"name": "nodeseed.service", "enabled": true}))
            }
            _ => {
                let mut alone = alone.clone();
                // It is a rule for its own part, and cloud-init keeps none.
                alone["config"].as_object_mut().context("no map")?.remove("merge_how");
                let starts = json!(["systemctl", "enable", "--now", "--no-block", "nodeseed.service"]);
                merged["warnings"] == json!([])
                    && includes(merged, &alone)
                    && merged["config"]["bootcmd"] == alone["config"]["bootcmd"]
                    && has(&merged["config"]["write_files"], &json!({"path": DOCUMENT}))
                    && has(&merged["config"]["runcmd"], &starts) == downloads
            }
        };
        ensure!(holds, "with --format {format}:\n{own}\nalone: {alone}\nmerged: {merged}");
    }
    Ok(())
}

/// Maps may have more keys, and lists more items at their end.
fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(map) => map.iter().all(|(key, value)| includes(&whole[key], value)),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| includes(&whole[at], item)),
        _ => whole == part,
    }
}

fn has(list: &Value, item: &Value) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(|own| includes(own, item)))
}
