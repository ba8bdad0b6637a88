use crate::machine::{Machine, assert_has, env};
use nodeseed::host::units::{shell_env_file, systemd_env_file};
use nodeseed_core::model::step::Command;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::time::Duration;

async fn eventually(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn a_fake_root_never_runs_this_machines_programs() {
    let machine = Machine::new();
    machine.link("/usr/bin/true", "/bin/true");
    for program in ["true", "/bin/true", "../../../../bin/true"] {
        let error = machine.host.run(&Command::new(program, &[])).await.unwrap_err();
        assert_has(&error.to_string(), "is not installed");
    }
}

#[tokio::test]
async fn a_program_gets_its_words_variables_and_name_but_no_input() {
    let machine = Machine::new();
    machine.program("k3s", r#"read -r line; echo "${0##*/}|$1|$POOL|$OWN|${NOTIFY_SOCKET-unset}|$line""#);
    machine.link("/opt/bin/kubectl", "../../usr/bin/k3s");
    let host = machine.host.with_env(env(&[("POOL", "p"), ("OWN", "pool's"), ("NOTIFY_SOCKET", "x")]));
    let command = Command { env: env(&[("OWN", "o")]), ..Command::new("kubectl", &["a $b"]) };
    assert_eq!(host.run(&command).await.unwrap(), "kubectl|a $b|p|o|unset|\n");
}

#[tokio::test]
async fn a_failure_shows_a_short_clean_tail_and_a_success_all_output() {
    nodeseed_core::secret::conceal("the-join-token");
    let machine = Machine::new();
    machine.program(
        "loud",
        "/usr/bin/seq 100000; /usr/bin/seq 100000 >&2; echo bad the-join-token >&2; exit $1",
    );
    let error = machine.host.run(&Command::new("loud", &["3"])).await.unwrap_err().to_string();
    assert!(error.starts_with("`loud 3` failed (exit status: 3):\n999") && error.len() < 500, "{error}");
    assert!(error.ends_with("100000\nbad [secret]"), "{error}");
    assert_eq!(machine.host.run(&Command::new("loud", &["0"])).await.unwrap().lines().count(), 100_000);
}

#[tokio::test]
async fn a_daemon_neither_holds_up_its_starter_nor_dies_with_it() {
    let machine = Machine::new();
    let wait = "while [ -f script ] && [ ! -f go ]; do /bin/sleep 0.05; done";
    machine.program("start", &format!("({wait}; echo more && : >alive) & echo started"));
    let command = Command::new("start", &[]);
    let output = tokio::time::timeout(Duration::from_secs(60), machine.host.run(&command)).await;
    assert_eq!(output.unwrap().unwrap(), "started\n");
    machine.write("/go", "");
    eventually(|| machine.host.exists("/alive")).await;
}

#[tokio::test]
async fn dropping_a_run_kills_the_programs_children_too() {
    let machine = Machine::new();
    machine.program("slow", "/bin/sleep 120 & echo $! >new; /bin/mv new pid; wait");
    let command = Command::new("slow", &[]);
    tokio::select! {
        ended = machine.host.run(&command) => panic!("{ended:?}"),
        () = eventually(|| machine.host.exists("/pid")) => {}
    }
    let stat = format!("/proc/{}/stat", machine.read("/pid").trim());
    eventually(|| std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))).await;
}

#[test]
fn systemd_gets_quoted_values_and_only_real_names() {
    let file = systemd_env_file(&env(&[("A", "a \"b\" $c\\\nd"), ("B\nC", "x"), ("1", "x"), ("", "x")]));
    assert_eq!(file, "A=\"a \\\"b\\\" \\$c\\\\\nd\"\n");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_shell_reads_back_any_value(value in "[a é#%'\"$`\\\\\n\r!{}]{0,12}") {
        let script = shell_env_file(&env(&[("VALUE", &value)])) + "printenv VALUE";
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), value + "\n");
    }
}
