use crate::machine::{Machine, SYSTEMCTL};
use nodeseed::host::ServiceHealth;
use nodeseed_core::model::step::ServiceState::*;
use nodeseed_core::model::step::{Command, Step};

fn k3s(unit_path: &str, config: &str) -> Vec<Step> {
    vec![
        Step::file(unit_path, 0o644, "unit"),
        Step::private_file("/etc/k3s.yaml", config),
        Step::service("k3s", Enabled),
        Step::service("k3s", Current),
    ]
}

#[tokio::test]
async fn systemd_is_asked_only_for_what_is_missing() {
    let (machine, unit) = (Machine::new(), "/etc/systemd/system/k3s.service");
    machine.program("systemctl", SYSTEMCTL);
    assert!(
        !machine.host.apply(&[Step::service("k3s", Stopped), Step::service("k3s", Disabled)]).await.unwrap()
    );
    assert!(!machine.host.has_service("k3s"));

    machine.converges(&k3s(unit, "one")).await;
    let first =
        ["systemctl daemon-reload", "systemctl enable k3s.service", "systemctl start --no-block k3s.service"];
    assert_eq!(machine.calls(), first);
    assert!(machine.host.has_service("k3s"));

    machine.converges(&k3s(unit, "two")).await;
    assert_eq!(machine.calls(), ["systemctl restart --no-block k3s.service"]);

    machine
        .converges(&[Step::service("k3s", Disabled), Step::service("k3s", Stopped), Step::remove(unit)])
        .await;
    let last = ["systemctl disable k3s.service", "systemctl stop k3s.service", "systemctl daemon-reload"];
    assert_eq!(machine.calls(), last);

    machine.write("k3s.service.state", "failed\n");
    machine.converges(&[Step::service("k3s", Running)]).await;
    assert_eq!(
        machine.calls(),
        ["systemctl reset-failed k3s.service", "systemctl start --no-block k3s.service"]
    );
}

#[tokio::test]
async fn a_reload_and_a_restart_survive_a_run_that_died() {
    let machine = Machine::new();
    machine.program("systemctl", SYSTEMCTL);
    machine.write("k3s.service.state", "active\n");
    let drop_in = Step::file("/etc/systemd/system/k3s.service.d/10.conf", 0o644, "new");
    let failing = Step::file("/script/under-a-file", 0o644, "");
    machine.host.apply(&[drop_in.clone(), failing, Step::service("k3s", Current)]).await.unwrap_err();
    assert!(machine.calls().is_empty());

    machine.converges(&[drop_in, Step::service("k3s", Current)]).await;
    assert_eq!(machine.calls(), ["systemctl daemon-reload", "systemctl restart --no-block k3s.service"]);
}

#[tokio::test]
async fn a_command_always_runs_and_sees_the_new_units() {
    let machine = Machine::new();
    machine.program("systemctl", SYSTEMCTL);
    machine.program("kubeadm", r#"log "$@""#);
    let steps =
        [Step::file("/etc/systemd/system/a.service", 0o644, ""), Step::Run(Command::new("kubeadm", &[]))];
    assert!(machine.host.apply(&steps).await.unwrap());
    assert!(!machine.host.apply(&steps).await.unwrap());
    assert_eq!(machine.calls(), ["systemctl daemon-reload", "kubeadm", "kubeadm"]);
}

#[tokio::test]
async fn health_tells_starting_from_crashing() {
    let machine = Machine::new();
    for (shown, running, restarts) in [
        ("ActiveState=activating SubState=start NRestarts=0 Job=7", true, 0),
        ("ActiveState=inactive SubState=dead Job=7", true, 0),
        ("ActiveState=activating SubState=auto-restart NRestarts=4 Job=", false, 4),
        ("ActiveState=failed SubState=failed NRestarts=5 Job=", false, 5),
    ] {
        machine.program("systemctl", &format!(r"printf '%s\n' {shown}"));
        let health = machine.host.service_health("k3s").await.unwrap();
        assert_eq!((health.running, health.restarts), (running, restarts));
    }
}

#[tokio::test]
async fn openrc_services_are_enabled_started_and_read() {
    let machine = Machine::new();
    machine.write("/run/openrc/options/k3s/start_count", "2");
    machine.write("/etc/runlevels/default/other", "");
    machine.write("/etc/runlevels/boot/other", "");
    machine.program(
        "rc-update",
        r#"log "$@"; if [ "$1" = add ]; then : >etc/runlevels/default/k3s; else /bin/rm etc/runlevels/*/k3s; fi"#,
    );
    machine.program(
        "rc-service",
        r#"case $2 in status) [ -s up ] || exit 3; exit ;; stop) : >up ;; *) echo >up ;; esac; log "$@""#,
    );
    assert!(
        !machine.host.apply(&[Step::service("k3s", Stopped), Step::service("k3s", Disabled)]).await.unwrap()
    );
    machine.converges(&k3s("/etc/init.d/k3s", "one")).await;
    machine.converges(&k3s("/etc/init.d/k3s", "two")).await;
    assert_eq!(
        machine.calls(),
        ["rc-update add k3s default", "rc-service k3s start", "rc-service k3s restart"]
    );
    assert_eq!(
        machine.host.service_health("k3s").await.unwrap(),
        ServiceHealth { running: true, restarts: 2, ..ServiceHealth::default() }
    );
    machine.converges(&[Step::service("k3s", Disabled), Step::service("k3s", Stopped)]).await;
    assert_eq!(machine.calls(), ["rc-update del k3s default", "rc-service k3s stop"]);

    nodeseed_core::secret::conceal("logged-password");
    machine.write("/var/log/k3s.log", "one\ntwo\nbad logged-password\n");
    assert_eq!(machine.host.service_log("k3s", 2).await, "two\nbad [secret]");
}
