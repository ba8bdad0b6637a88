//! The commands in the README and the manual, run as a new user would: unprivileged, and far from the checkout.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nodeseed_lab::{
    Distribution, Image, KUBERNETES_VERSION, Lab, Machine, Node, Run, product_dir, repository,
};

#[path = "../../src/git.rs"]
mod git;

/// These make the cluster, and those take it apart. The other pages go between.
const FIRST: [&str; 2] = ["README.md", "docs/quick-start.md"];
const LAST: &str = "docs/day-two.md";
const SEED: &str = "10.0.0.5";
/// How the commands begin that cannot run in a lab node, and what runs them instead.
const ELSEWHERE: [(&str, &str); 13] = [
    ("sudo tests/run", "CI"),
    ("sudo tests/demo", "end_to_end"),
    ("sudo tests/bench", "itself"),
    ("images/build-static", "tests/run"),
    ("images/build-packages", "images::packages"),
    ("cargo install", "manual::long"),
    ("cargo test", "tests/run"),
    ("cargo run -p nodeseed-simulation", "the simulation's tests"),
    ("sudo images/build-debian", "images::long"),
    ("nodeseed render demo --format ipxe --url http://192.0.2.1", "images::long"),
    ("(cd out/pxe", "images::long"),
    ("sudo dnsmasq", "images::long"),
    ("nodeseed artifacts demo --out", "images"),
];

#[derive(PartialEq)]
enum Line {
    Operators(String),
    OnANode(String),
    Seed(String),
    Boot,
}

/// The lines of every `console` block. A command that two pages share runs once.
fn script() -> Result<Vec<Line>> {
    let mut others = BTreeSet::new();
    for entry in fs::read_dir(repository().join("docs"))? {
        others.insert(format!("docs/{}", entry?.file_name().display()));
    }
    others.retain(|page| page.ends_with(".md") && !FIRST.contains(&page.as_str()) && page != LAST);
    let mut script = Vec::new();
    for page in FIRST.into_iter().chain(others.iter().map(String::as_str)).chain([LAST]) {
        let text = fs::read_to_string(repository().join(page)).context(page.to_owned())?;
        let blocks = text.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
        for typed in blocks.flat_map(str::lines) {
            let command = typed.strip_prefix("$ ").and_then(|rest| rest.split(" #").next()).map(str::trim);
            let line = match command {
                None if typed.trim().starts_with("... boot") => Line::Boot,
                None => continue,
                Some(command) if ELSEWHERE.iter().any(|(start, _)| command.starts_with(start)) => continue,
                Some(command) if command.starts_with("nodeseed-server ") => Line::Seed(command.into()),
                Some(command) if command.starts_with("sudo nodeseed node ") => {
                    Line::OnANode(command[5..].into())
                }
                Some(command) if ["nodeseed ", "kubectl "].iter().any(|it| command.starts_with(it)) => {
                    Line::Operators(command.into())
                }
                Some(command) => bail!("{page}: no test runs `{command}`"),
            };
            if !script.contains(&line) {
                script.push(line);
            }
        }
    }
    Ok(script)
}

#[test]
fn a_test_runs_each_command_of_the_manual() -> Result<()> {
    assert!(script()?.contains(&Line::Operators("nodeseed up demo".into())));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_manual_holds_with_nodeseed_from_the_deb() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let laptop = boot_laptop(lab)?;
        let mut build = lab.command(repository().join("images/build-packages"));
        build
            .args(["--fast", "deb", "--from"])
            .arg(product_dir())
            .arg("--out")
            .arg(laptop.disk_path("/srv"))
            .run()?;
        laptop.sh("dpkg --force-unsafe-io --install /srv/*.deb")?;
        follow_the_manual(lab, &laptop)
    })
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn the_manual_holds_with_nodeseed_installed_by_cargo() -> Result<()> {
        nodeseed_lab::test(|lab| {
            let installed =
                std::env::var_os("NODESEED_INSTALLED").context("tests/run sets NODESEED_INSTALLED")?;
            let laptop = boot_laptop(lab)?;
            for name in ["nodeseed", "nodeseed-server"] {
                let program = fs::read(Path::new(&installed).join("bin").join(name))?;
                laptop.write(&format!("/home/pi/.cargo/bin/{name}"), 0o755, program)?;
            }
            follow_the_manual(lab, &laptop)
        })
    }
}

fn boot_laptop(lab: &Lab) -> Result<Node> {
    let [laptop] = lab.power_on([Machine::without_nodeseed("laptop").image(Image::K3s)])?;
    laptop.wait_for_boot()?;
    laptop.sh(&format!("ip address add {SEED}/32 dev eth0"))?;
    laptop.sh_as("pi", "printf '#cloud-config\\ntimezone: UTC\\n' >mine.yaml")?;
    Ok(laptop)
}

fn follow_the_manual(lab: &Lab, laptop: &Node) -> Result<()> {
    let typed = |command: &str| {
        laptop.sh_as("pi", &format!("PATH=~/.cargo/bin:$PATH:/opt/k3s-double/bin; {command}"))
    };
    // The whole home is one repository, so that it has ~/.kube too. Our own programs have the words that mark keys.
    let home = laptop.disk_path("/home/pi");
    git::git(&home, &["init", "--quiet"]);
    fs::write(home.join(".git/info/exclude"), "/.cargo\n")?;
    let mut nodes = Vec::new();
    for line in script()? {
        match line {
            Line::Seed(command) => {
                drop(typed(&format!("setsid --fork {command} >seed.log 2>&1 </dev/null"))?)
            }
            Line::Boot => {
                for name in ["server-1", "agent-7", "agent-8", "agent-9"] {
                    let pool = name.split('-').next().unwrap_or_default();
                    let user_data = laptop.read(&format!("/home/pi/demo/{pool}.user-data"))?;
                    let route =
                        format!("[Service]\nExecStartPre=-ip route add {SEED} via {}\n", laptop.address());
                    let machine = Distribution::K3s.machine(name, &user_data);
                    nodes.extend(lab.power_on([machine.file(
                        "/etc/systemd/system/nodeseed.service.d/route.conf",
                        0o644,
                        route,
                    )])?);
                }
            }
            Line::OnANode(command) => drop(nodes.last().context("no node is on")?.sh(&command)?),
            Line::Operators(command) if command.contains("--watch") => {
                assert!(
                    typed(&format!("timeout 5 {command} || test $? = 124"))?.contains("joined"),
                    "{command}"
                );
            }
            // The lab may have only cgroup v1, on which the default release does not run.
            Line::Operators(command)
                if command.starts_with("nodeseed init demo ") && !command.contains("--version") =>
            {
                drop(typed(&format!("{command} --version {KUBERNETES_VERSION}+k3s1"))?)
            }
            Line::Operators(command) => {
                lab.note(&format!("$ {command}\n{}", typed(&command)?));
                if command.starts_with("nodeseed up") {
                    nodes.iter().try_for_each(|node| node.wait_until_joined().map(drop))?;
                }
            }
        }
    }
    assert_eq!(typed("kubectl get nodes --output=name")?, "node/server-1\n");
    typed("nodeseed rotate demo agent --timeout 5m")?;
    let staged = git::stage_all(&home);
    assert!(["demo/cluster.yaml", "demo/render.yaml"].iter().all(|path| staged.iter().any(|it| it == path)));
    // Neither `apply` nor `rotate` has dropped the manual's --merge, or left a rendering with an earlier key.
    let rendered = "cat demo/agent.user-data demo/agent.ign demo/www/agent.user-data";
    let before = typed(rendered)?;
    typed("nodeseed render demo")?;
    assert!(before.contains("timezone: UTC") && typed(rendered)? == before);
    Ok(())
}
