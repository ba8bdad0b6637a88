//! `node backup` and `node restore`, on a server with no seed.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodeseed_lab::{Distribution, Kubectl, Lab, Run};

use super::{secrets, write_secret};

const KEY: &str = "/var/lib/nodeseed/backup.key";

pub fn goes_back(lab: &Lab, distribution: Distribution) -> Result<()> {
    let [server] =
        &lab.power_on([distribution.machine("solo", &distribution.standalone_user_data("home", "")?)])?;
    let restore = |arguments: &[&str]| {
        server
            .command(&[&["nodeseed", "node", "restore", "--yes", "--timeout=5m"], arguments].concat())?
            .outcome()
    };
    server.wait_until_joined()?;
    write_secret(server, "before")?;
    let identity = Kubectl::on(server).cluster_uid()?;
    server.wait_for_status("backed up unasked", |status| status["backups"][0]["newest"].is_string())?;
    // The double's SQLite file is a moment behind.
    sleep(Duration::from_secs(3));
    let file = server.exec(&["nodeseed", "node", "backup"])?.trim().to_owned();
    write_secret(server, "after")?;

    server.sh(&format!("head --bytes=-2000 {file} >/root/short"))?;
    let refused = restore(&["/root/short"])?;
    ensure!(refused.code == Some(1) && refused.stderr.contains("is cut short"), "{refused:?}");
    assert_eq!(secrets(server)?, ["after", "before"]);
    let restored = restore(&[&file])?;
    ensure!(restored.code == Some(0), "{restored:?}");
    assert_eq!(secrets(server)?, ["before"]);

    lab.note("on a new machine, which has made a cluster of its own");
    let (copy, key) = (fs::read(server.disk_path(&file))?, server.read(KEY)?);
    server.reimage()?;
    server.wait_until_joined()?;
    fs::write(server.disk_path("/root/copy"), copy)?;
    server.write("/root/key", 0o600, format!("\u{feff}{}\r\n", key.trim()))?;
    let refused = restore(&["/root/copy"])?;
    ensure!(refused.code == Some(1) && refused.stderr.contains("`--key`"), "{refused:?}");
    let restored = restore(&["/root/copy", "--key=/root/key"])?;
    ensure!(restored.code == Some(0), "{restored:?}");
    server.reboot()?;
    server.wait_until_joined()?;
    assert_eq!((secrets(server)?, Kubectl::on(server).cluster_uid()?), (vec!["before".into()], identity));
    Kubectl::on(server).wait_for_ready_nodes(&["solo"])
}
