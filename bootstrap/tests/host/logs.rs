//! Logs in files, and whether the system wants a reboot.

use crate::machine::Machine;
use nodeseed::host::LogSource;

const LOG: &str = "/var/log/a.log";

async fn read(machine: &Machine, lines: usize, bytes: usize, after: Option<&str>) -> (String, String) {
    let log = machine.host.log(&LogSource::File(LOG.into()), lines, bytes, after).await.unwrap();
    (log.text, log.cursor)
}

#[tokio::test]
async fn a_log_is_whole_lines_within_both_limits_and_goes_on_across_a_rotation() {
    let machine = Machine::new();
    machine.write(LOG, "one\ntwo\nthree\nfo");
    assert_eq!(read(&machine, 2, 100, None).await.0, "two\nthree\n");
    let (text, cursor) = read(&machine, 9, 10, None).await;
    assert_eq!(text, "three\n");
    machine.write(LOG, "one\ntwo\nthree\nfour\n");
    let (text, cursor) = read(&machine, 9, 100, Some(&cursor)).await;
    assert_eq!(text, "four\n");
    std::fs::rename(machine.path(LOG), machine.path("/var/log/a.log.1")).unwrap();
    machine.write(LOG, "a new file, which is longer than the old\n");
    assert_eq!(read(&machine, 9, 100, Some(&cursor)).await.0, "a new file, which is longer than the old\n");
}

#[tokio::test]
async fn credentials_and_escapes_are_taken_out_and_digests_are_not() {
    let (machine, digest) = (Machine::new(), "0a".repeat(32));
    for (line, shown) in [
        ("join abcdef.0123456789abcdef now", "join [secret] now"),
        (&format!("K10{digest}::server:hush"), "[secret]"),
        ("postgres://kine:hush@db/k3s", "postgres://kine:[secret]@db/k3s"),
        ("Bearer eyJhbGci.eyJzdWIi.c2ln", "Bearer [secret]"),
        ("PASSWORD=hush&a=b", "PASSWORD=[secret]&a=b"),
        (&"MIIEvQ+/".repeat(8), "[secret]"),
        (&format!("sha256:{digest}"), &format!("sha256:{digest}")),
    ] {
        machine.write(LOG, format!("{line}\n"));
        assert_eq!(read(&machine, 9, 1000, None).await.0, format!("{shown}\n"));
    }
    machine.write(LOG, b"\x1b]0;title\x07\x9b2J\r\xc2\x9b\n");
    assert!(!read(&machine, 9, 1000, None).await.0.trim_end_matches('\n').contains(char::is_control));
}

#[tokio::test]
async fn a_tools_answer_is_told_from_its_error() {
    for (program, script, wants) in [
        ("needs-restarting", "echo 'Reboot is required to fully utilize these updates.'; exit 1", true),
        ("needs-restarting", "echo 'Reboot should not be necessary.'", false),
        ("needs-restarting", "echo 'Error: no such repository'; exit 1", false),
        ("dnf", "echo 'Reboot is required to fully utilize these updates.'; exit 1", true),
        ("update_engine_client", "echo CURRENT_OP=UPDATE_STATUS_UPDATED_NEED_REBOOT", true),
        ("update_engine_client", "echo CURRENT_OP=UPDATE_STATUS_IDLE", false),
    ] {
        let machine = Machine::new();
        machine.program(program, script);
        assert_eq!(
            (machine.host.tools_want_reboot().await, machine.host.has_reboot_flag()),
            (wants, false),
            "{script}"
        );
    }
}
