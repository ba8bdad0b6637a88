//! The guard of a node's data, on a fake root. Its script must say what nodeseed says.

use crate::machine::Machine;
use nodeseed::distro::Setup;
use nodeseed::node::{disks, set_aside};
use nodeseed_core::model::guard::SCRIPT_PATH;
use nodeseed_core::spec::Spec;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;
use std::process::Command;

const ROOT: &str = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n";
/// Awkward for a shell, and for the kernel's table.
const DISK: &str = "/srv/it's a $disk";

fn server(distribution: &str, settings: Value) -> Setup {
    let mut spec = json!({"name": "c", "distribution": distribution, "version": "v1.34.3"});
    nodeseed_core::spec::yaml::merge(&mut spec, &settings);
    Setup::of_pool(&serde_json::from_value::<Spec>(spec).unwrap(), "server")
}

fn mount(machine: &Machine, lines: &str) {
    machine.write("/proc/self/mountinfo", format!("{ROOT}{lines}"));
}

fn mount_disk(machine: &Machine) {
    mount(machine, &format!("2 1 8:16 / {} rw - ext4 /dev/sdb rw\n", DISK.replace(' ', r"\040")));
}

/// Why nothing may start, by nodeseed's own look and by the script's, whose paths are moved under the fake root.
fn objection(machine: &Machine) -> Option<String> {
    let root = machine.path("").display().to_string();
    let move_paths = |line: &str| match line.split_once(" || refuse ") {
        Some((test, cause)) if !test.starts_with("is_mounted") => {
            format!("{} || refuse {cause}\n", test.replace("/srv/", &format!("{root}srv/")))
        }
        _ => line.replace("/proc/", &format!("{root}proc/")) + "\n",
    };
    let script = String::from_iter(machine.read(SCRIPT_PATH).lines().map(move_paths));
    let ran = Command::new("sh").args(["-c", &script, "guard", "echo", "started"]).output().unwrap();
    let cause = disks::objection(&machine.host).unwrap().map(|problem| problem.cause);
    let said = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
    assert_eq!(said, cause.as_ref().map_or("started\n".into(), |cause| format!("nodeseed: {cause}\n")));
    assert_eq!(ran.status.success(), cause.is_none());
    cause
}

fn guarded_k3s() -> (Machine, Setup) {
    let (machine, setup) = (Machine::new(), server("k3s", json!({"k3s": {"config": {"data-dir": DISK}}})));
    mount_disk(&machine);
    machine.write(&format!("{DISK}/server/db/etcd/member/wal/0-0.wal"), "entries");
    disks::protect(&machine.host, &setup).unwrap();
    (machine, setup)
}

#[test]
fn a_missing_mount_missing_data_and_other_data_are_each_named() {
    let (machine, _) = guarded_k3s();
    assert_eq!(objection(&machine), None);
    mount(&machine, "");
    assert!(objection(&machine).unwrap().starts_with(&format!("{DISK} is not mounted")));

    mount_disk(&machine);
    fs::remove_dir_all(machine.path(DISK)).unwrap();
    machine.write(&format!("{DISK}/server/db/etcd/member/wal/0.tmp"), "");
    assert!(objection(&machine).unwrap().contains(&format!("{DISK}/server/db/etcd/member/wal is missing")));
    assert!(disks::accept(&machine.host).is_err());

    machine.write(&format!("{DISK}/server/db/etcd/member/wal/0-0.wal"), "another's");
    assert!(objection(&machine).unwrap().contains("holds other data"));
    disks::accept(&machine.host).unwrap();
    assert_eq!(objection(&machine), None);
}

#[test]
fn data_that_was_missing_when_the_guard_came_is_marked_once_it_is_back() {
    let (machine, setup) = (Machine::new(), server("k3s", json!({"k3s": {"config": {"data-dir": DISK}}})));
    mount(&machine, "");
    disks::protect(&machine.host, &setup).unwrap();
    assert!(objection(&machine).unwrap().contains("is missing"));
    mount_disk(&machine);
    machine.write(&format!("{DISK}/server/db/etcd/member/wal/0-0.wal"), "entries");
    disks::protect(&machine.host, &setup).unwrap();
    assert_eq!(objection(&machine), None);
    mount(&machine, "");
    assert!(objection(&machine).unwrap().contains("is not mounted"));
}

#[test]
fn settings_that_move_the_datastore_and_a_lost_journal_are_refused() {
    let (machine, setup) = guarded_k3s();
    disks::check_location(&machine.host, &setup).unwrap();
    for moved in
        [json!({}), json!({"k3s": {"config": {"data-dir": DISK}}, "datastore": {"endpoint": "https://db"}})]
    {
        let refusal = disks::check_location(&machine.host, &server("k3s", moved)).unwrap_err();
        assert!(refusal.to_string().contains("now put it elsewhere"), "{refusal}");
    }
    assert!(
        disks::check_without_journal(&machine.host)
            .unwrap_err()
            .to_string()
            .contains("journal.json is missing")
    );
}

#[tokio::test]
async fn etcds_certificate_is_there_only_with_its_data() {
    const CERTIFICATE: &str = "/etc/kubernetes/pki/etcd/peer.crt";
    let (machine, setup) = (Machine::new(), server("kubeadm", json!({})));
    let read = || machine.host.read(CERTIFICATE).unwrap();
    machine.write(CERTIFICATE, "ours");
    machine.write("/var/lib/etcd/member/wal/0-0.wal", "entries");
    disks::protect(&machine.host, &setup).unwrap();
    assert_eq!(read().as_deref(), Some("ours"));
    fs::rename(machine.path("/var/lib/etcd"), machine.path("/var/lib/away")).unwrap();
    assert_eq!(read(), None);
    disks::forget(&machine.host).await.unwrap();
    assert_eq!(machine.host.list("/etc/kubernetes/pki/etcd"), ["peer.crt"]);
    assert_eq!(machine.read(CERTIFICATE), "ours");
}

#[test]
fn a_folder_mounted_on_itself_is_no_disk() {
    let machine = Machine::new();
    let holding = |lines: &str| {
        mount(&machine, lines);
        machine.host.mount_holding(Path::new("/var/lib/kubelet")).unwrap()
    };
    let var = "2 1 8:16 / /var rw - ext4 /dev/sdb rw\n";
    assert_eq!(holding("3 1 8:1 /var/lib/kubelet /var/lib/kubelet rw - ext4 /dev/sda1 rw\n"), None);
    assert_eq!(
        holding(&format!("{var}3 2 8:16 /lib/kubelet /var/lib/kubelet rw - ext4 /dev/sdb rw\n")),
        Some("/var".into())
    );
    assert_eq!(
        holding("3 1 8:1 /srv/kubelet /var/lib/kubelet rw - ext4 /dev/sda1 rw\n"),
        Some("/var/lib/kubelet".into())
    );
}

#[test]
fn fstab_promises_only_what_it_mounts_at_boot() {
    let machine = Machine::new();
    let lines = "/dev/a / ext4 defaults\n#/dev/b /var ext4 defaults\n/dev/c /var/lib ext4 noauto\n\
                 /dev/d /mnt auto nofail\nLABEL=etcd\t/var/lib/etcd/ ext4 defaults,nofail 0 2\n";
    machine.write("/etc/fstab", lines);
    assert_eq!(
        machine.host.fstab_mounts_above(Path::new("/var/lib/etcd/member/wal")),
        [Path::new("/var/lib/etcd")]
    );
}

#[tokio::test]
async fn a_servers_data_is_set_aside_once_and_the_latest_two_copies_stay() {
    let (machine, setup) = (Machine::new(), server("k3s", json!({"k3s": {"config": {"data-dir": DISK}}})));
    mount_disk(&machine);
    let files = ["db/etcd/member/wal/0-0.wal", "db/snapshots/daily", "token", "cred/encryption-config.json"];
    let keep = async |day: i64| {
        let now = jiff::Timestamp::from_second(day * 86_400).unwrap();
        set_aside::keep_datastore(&machine.host, &setup, now).await.unwrap();
    };
    let kept = || {
        let texts =
            |copy: &String| files.map(|file| machine.read(&format!("{copy}{DISK}/server/{file}"))).concat();
        Vec::from_iter(set_aside::list(&machine.host).iter().map(texts))
    };
    keep(1).await;
    assert_eq!(kept(), [""; 0], "a blank server has nothing to keep");
    // The last has a clock that is behind.
    for (life, day, expected) in
        [("a", 5, &["aaaa"][..]), ("b", 6, &["aaaa", "bbbb"]), ("c", 2, &["cccc", "bbbb"])]
    {
        files.iter().for_each(|file| machine.write(&format!("{DISK}/server/{file}"), life));
        disks::protect(&machine.host, &setup).unwrap();
        machine.write("/var/lib/nodeseed/set-aside/.unfinished/srv", "of a copy that was cut short");
        keep(day).await;
        fs::remove_dir_all(machine.path(&format!("{DISK}/server"))).unwrap();
        keep(day + 10).await;
        disks::forget(&machine.host).await.unwrap();
        assert_eq!(kept(), expected);
    }
    let folder = fs::metadata(machine.path("/var/lib/nodeseed/set-aside")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&folder) & 0o777, 0o700);
}

#[test]
fn a_k3s_server_that_has_been_removed_does_not_start_again() {
    let (machine, _) = guarded_k3s();
    let tombstone = format!("{DISK}/server/db/etcd/tombstone");
    machine.write(&tombstone, "");
    let line = machine.read(SCRIPT_PATH).lines().find(|line| line.contains("tombstone")).unwrap().to_owned();
    let script = format!(
        "refuse() {{ exit 7; }}; {}",
        line.replace("/srv/", &machine.path("srv/").display().to_string())
    );
    let status = || Command::new("sh").args(["-c", &script]).status().unwrap().code();
    assert_eq!(status(), Some(7));
    fs::remove_file(machine.path(&tombstone)).unwrap();
    assert_eq!(status(), Some(0));
}
