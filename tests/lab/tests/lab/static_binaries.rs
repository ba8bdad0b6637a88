//! A static program crashes if glibc loads an NSS module for it, so these must never ask for one.

use std::fs;

use anyhow::Result;
use nodeseed_lab::{Image, Machine, Run, eventually, minutes};

#[test]
#[ignore = "needs the lab"]
fn an_unlisted_user_with_no_home_reaches_a_seed_by_name() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let mut machine = Machine::without_nodeseed("seed-host").image(Image::Bare);
        for name in ["nodeseed", "nodeseed-server"] {
            machine =
                machine.file(&format!("/usr/bin/{name}"), 0o755, fs::read(lab.product(name)?.get_program())?);
        }
        let [node] = lab.power_on([machine])?;
        node.wait_for_boot()?;
        node.sh("grep '^passwd: *files systemd' /etc/nsswitch.conf; test -z \"$(getent passwd 4242)\"")?;

        let stranger = |words: &str| {
            let start = "setpriv --reuid=4242 --regid=4242 --clear-groups env -i -C /tmp PATH=/usr/bin";
            node.command(&start.split(' ').chain(words.split(' ')).collect::<Vec<_>>())
        };
        stranger("nodeseed init named --seed https://seed-host:9443 --distribution kubeadm")?.run()?;
        let _seed = lab.spawn("seed", &mut stranger("nodeseed-server --config named/seed.yaml")?)?;
        let state = || anyhow::Ok(stranger("nodeseed status named --json")?.json()?["state"].take());
        assert_eq!(eventually("the seed", minutes(1), state)?, "closed");
        stranger("nodeseed open named")?.run()?;
        assert_eq!(state()?, "open");

        // These have to fail, but with a message and not a signal.
        stranger("nodeseed init unknown --seed https://nowhere.lab.test:9443 --distribution k3s")?.run()?;
        for words in ["nodeseed status unknown", "nodeseed kubeconfig named"] {
            let outcome = stranger(words)?.outcome()?;
            assert!(
                matches!(outcome.code, Some(1..=3)) && !outcome.stderr.is_empty(),
                "{words}: {outcome:?}"
            );
        }
        Ok(())
    })
}
