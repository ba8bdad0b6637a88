//! What tells clones apart, and what an image must lose.

use crate::machine::Machine;
use nodeseed::node::image::reset;

#[test]
fn the_fingerprint_follows_the_board_unless_its_id_is_a_placeholder() {
    let of = |uuid: &str, machine_id: &str| {
        let machine = Machine::new();
        machine.write("/sys/class/dmi/id/product_uuid", uuid);
        machine.write("/etc/machine-id", machine_id);
        machine.host.fingerprint()
    };
    let board = "4c4c4544-0042-3510-8051-b7c04f4e3732\n";
    assert_eq!(of(board, "a"), of(&board.to_uppercase(), "b"));
    assert_ne!(of(board, "a"), of(&board.replace('2', "3"), "a"));
    for unset in ["", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", "03000200-0400-0500-0006-000700080009"] {
        assert_ne!(of(unset, "a"), of(unset, "b"), "{unset}");
    }
}

#[test]
fn only_lasting_addresses_of_cards_count() {
    let machine = Machine::new();
    for (name, address, files) in [
        ("eno1", "02:00:00:00:00:01", &[("device", "")][..]),
        (
            "eno2",
            "02:00:00:00:00:01",
            &[("device", ""), ("bonding_slave/perm_hwaddr", "02:00:00:00:00:02\n")],
        ),
        ("usb0", "02:00:00:00:00:03", &[("device", ""), ("addr_assign_type", "1\n")]),
        ("cali1", "ee:ee:ee:ee:ee:ee", &[]),
        ("can0", "00:00:00:00:00:00", &[("device", "")]),
    ] {
        for (file, text) in files.iter().chain(&[("address", address)]) {
            machine.write(&format!("/sys/class/net/{name}/{file}"), text);
        }
    }
    assert_eq!(machine.host.fingerprint()[64..], *" 02:00:00:00:00:01 02:00:00:00:00:02");
}

#[tokio::test]
async fn an_image_loses_its_ids_and_user_data_and_nothing_else() {
    let machine = Machine::new();
    let copies = ["/etc/nodeseed/config.d/10-key.yaml", "/var/lib/cloud/instances/i-1/user-data.txt.i"];
    let traces =
        ["/etc/ssh/ssh_host_rsa_key", "/var/lib/cloud/instances/i-1/sem/users", "/var/log/journal/a/b"];
    let kept =
        ["/etc/ssh/sshd_config", "/var/lib/cloud/scripts/per-boot/a", "/var/log/dpkg.log", "/etc/machine-id"];
    copies.iter().chain(&traces).chain(&kept).for_each(|path| machine.write(path, "text"));
    let there = |paths: &[&str]| paths.iter().filter(|path| machine.host.exists(path)).count();

    machine.converges(&reset::document_removal(&machine.host)).await;
    assert_eq!((there(&copies), there(&traces)), (0, traces.len()));
    machine.converges(&machine.host.anonymity_steps()).await;
    assert_eq!((there(&traces), there(&kept)), (0, kept.len()));
    assert_eq!(machine.read("/etc/machine-id"), "");

    machine.write("/etc/.ignition-result.json", "{}");
    machine.converges(&machine.host.anonymity_steps()).await;
    assert!(!machine.host.exists("/etc/machine-id"));
}
