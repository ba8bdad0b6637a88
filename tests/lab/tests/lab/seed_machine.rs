//! A seed booted from `seed.user-data`, and what the operator and a node are told when they cannot use it.

use std::fs;

use anyhow::Result;
use nodeseed_lab::{Cluster, Distribution, Image, Machine, Run, eventually, minutes, repository};

#[test]
#[ignore = "needs the lab"]
fn a_seed_boots_from_its_user_data_and_a_wrong_pin_or_key_is_named() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let cluster = Cluster::init_with_seed_at("10.77.0.11", lab, "booted", Distribution::Kubeadm, "")?;
        let other = Cluster::init_with_seed_at("10.77.0.11", lab, "other", Distribution::Kubeadm, "")?;
        let unit = fs::read(repository().join("images/systemd/nodeseed-server.service"))?;
        let seed = Machine::without_nodeseed("seed")
            .user_data(&cluster.user_data("seed")?)
            .image(Image::Bare)
            .file("/usr/bin/nodeseed-server", 0o755, fs::read(lab.product("nodeseed-server")?.get_program())?)
            .file("/usr/lib/systemd/system/nodeseed-server.service", 0o644, unit);
        let [seed, stranger] = lab.power_on([seed, other.machine("stranger", "agent")?])?;

        assert_eq!(eventually("the seed", minutes(3), || cluster.status())?["state"], "closed");
        assert_ne!(seed.sh("ps -o uid= -C nodeseed-server")?.trim(), "0");
        let up = cluster.command("up", &["--timeout", "5s"])?.outcome()?;
        assert!(up.code == Some(3) && up.stderr.contains("no server has joined"), "{up:?}");
        let replace = cluster.command("open", &["--replace"])?.outcome()?;
        assert!(replace.code == Some(2) && replace.stderr.contains("--yes"), "{replace:?}");

        seed.reboot()?;
        let status = eventually("the seed", minutes(3), || cluster.status())?;
        assert!(status["state"] == "open" && status["era"] == 1, "{status}");
        cluster.nodeseed("open", &["--replace", "--yes"])?;
        assert_eq!(cluster.status()?["era"], 2);

        let names = |words: &str| {
            stranger.wait_for_status(words, |status| status["problem"].to_string().contains(words))
        };
        names("pin")?;
        let pin =
            |user_data: String| user_data[user_data.find("sha256:").unwrap_or_default()..][..71].to_owned();
        let (theirs, ours) = (pin(other.user_data("agent")?), pin(cluster.user_data("agent")?));
        stranger.sh(&format!(
            "sed -i s/{theirs}/{ours}/ /etc/nodeseed/config.yaml; systemctl restart nodeseed"
        ))?;
        names("does not accept this key").map(drop)
    })
}
