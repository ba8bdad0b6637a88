use crate::machine::{Machine, assert_has, is_root};
use nodeseed::host::{write_atomically, write_under};
use nodeseed_core::model::step::{Artifact, Command, Content, Placement, Step};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};

pub fn block(path: &str, text: &str) -> Step {
    Step::Block { path: path.into(), owner: None, text: text.into() }
}

fn steps_in_home() -> [Step; 3] {
    let owner = || Some("pi".to_owned());
    let body = Content::Private("key".into());
    [
        Step::File { path: "/home/pi/.kube/config".into(), mode: 0o600, owner: owner(), body },
        Step::Directory { path: "/home/pi/.kube".into(), mode: 0o700, owner: owner() },
        Step::Block { path: "/home/pi/.bashrc".into(), owner: owner(), text: "ours".into() },
    ]
}

fn machine_with_user() -> Machine {
    let machine = Machine::new();
    machine.write("/etc/passwd", "pit:x:7:7::/:/bin/sh\npi:x:1000:1001::/home/pi:/bin/bash\n");
    machine.write("/home/pi/dotfiles/bashrc", "theirs\n");
    for path in ["/home/pi", "/home/pi/dotfiles/bashrc"] {
        lchown(machine.path(path), Some(1000), Some(1001)).unwrap();
    }
    machine
}

fn users_link(machine: &Machine, path: &str, target: &str) {
    machine.link(path, target);
    lchown(machine.path(path), Some(1000), Some(1001)).unwrap();
}

#[tokio::test]
async fn steps_converge_and_put_right_what_drifted() {
    let machine = Machine::new();
    machine.write("/old/deep/file", "");
    let steps = [
        Step::private_file("/etc/a/b/secret", "one"),
        Step::Directory { path: "/var/lib/x".into(), mode: 0o750, owner: None },
        block("/etc/hosts", "10.0.0.1 api"),
        block("/etc/absent", ""),
        Step::Link { path: "/usr/local/bin/kubectl".into(), target: "k3s".into() },
        Step::remove("/old"),
    ];
    machine.converges(&steps).await;
    assert_eq!(["/etc/a", "/etc/a/b/secret", "/var/lib/x"].map(|it| machine.mode(it)), [0o755, 0o600, 0o750]);
    assert_eq!(machine.host.list("/"), ["etc", "usr", "var"]);
    assert_eq!(machine.host.list("/etc"), ["a", "hosts"]);

    std::fs::set_permissions(machine.path("/etc/a/b/secret"), PermissionsExt::from_mode(0o644)).unwrap();
    machine.converges(&steps).await;
    assert_eq!(machine.mode("/etc/a/b/secret"), 0o600);
    machine.write("/etc/a/b/secret", "two");
    machine.converges(&steps).await;
    assert_eq!(machine.read("/etc/a/b/secret"), "one");
}

#[tokio::test]
async fn a_block_goes_through_a_link_and_keeps_the_mode_and_other_bytes() {
    let machine = Machine::new();
    machine.write("/run/hosts", b"# caf\xe9\n");
    std::fs::set_permissions(machine.path("/run/hosts"), PermissionsExt::from_mode(0o664)).unwrap();
    machine.link("/etc/hosts", "/run/hosts");
    machine.converges(&[block("/etc/hosts", "10.0.0.1 api")]).await;
    assert_has(&String::from_utf8_lossy(&std::fs::read(machine.path("/run/hosts")).unwrap()), "10.0.0.1 api");
    machine.converges(&[block("/etc/hosts", "")]).await;
    assert_eq!(std::fs::read(machine.path("/run/hosts")).unwrap(), b"# caf\xe9\n");
    assert_eq!(machine.mode("/run/hosts"), 0o664);
}

#[tokio::test]
async fn files_and_removals_leave_a_links_target_alone() {
    let machine = Machine::new();
    machine.write("/data/keep", "precious");
    machine.link("/etc/file", "../data/keep");
    machine.link("/tree/inner", "../data");
    machine.link("/outer", "data");
    machine
        .converges(&[Step::file("/etc/file", 0o644, "x"), Step::remove("/tree"), Step::remove("/outer")])
        .await;
    for path in ["/", "/etc/..", "data", ""] {
        machine.refuses(Step::remove(path)).await;
    }
    assert_eq!(machine.read("/data/keep"), "precious");
}

#[tokio::test]
async fn a_link_yields_to_an_installed_program() {
    let machine = Machine::new();
    machine.program("kubectl", "");
    let link = Step::Link { path: "/usr/local/bin/kubectl".into(), target: "k3s".into() };
    assert!(!machine.host.apply(&[link]).await.unwrap());
}

#[tokio::test]
async fn what_is_written_in_a_home_belongs_to_its_user() {
    if !is_root() {
        return;
    }
    let machine = machine_with_user();
    users_link(&machine, "/home/pi/.bashrc", "dotfiles/bashrc");
    let [file, _, profile] = steps_in_home();
    machine.converges(&[file, profile]).await;
    for path in ["/home/pi/.kube", "/home/pi/.kube/config", "/home/pi/dotfiles/bashrc"] {
        let found = machine.path(path).metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), (1000, 1001), "{path}");
    }
    assert_has(&machine.read("/home/pi/dotfiles/bashrc"), "theirs\n# BEGIN nodeseed\nours\n");
}

#[tokio::test]
async fn a_users_link_to_what_is_not_theirs_is_refused() {
    if !is_root() {
        return;
    }
    let machine = machine_with_user();
    users_link(&machine, "/home/pi/.kube", "/etc");
    users_link(&machine, "/home/pi/.bashrc", "../../etc/passwd");
    let before = machine.snapshot();
    for step in steps_in_home() {
        assert_has(&machine.refuses(step).await.cause, "which is not theirs");
    }
    assert!(machine.host.read("/home/pi/.bashrc").is_err());
    assert_eq!(machine.snapshot(), before);
}

#[tokio::test]
async fn users_come_from_passwd_or_getent_and_are_added_once() {
    let machine = Machine::new();
    machine.program("getent", r#"[ "$3" = ldap ] && echo 'ldap:*:5000:50::/home/ldap:/bin/zsh'"#);
    machine.program("useradd", r#"log "$@"; echo kube:x:900:900::/:/bin/false >>etc/passwd"#);
    machine.write("/etc/passwd", "");
    assert_eq!(machine.host.user("ldap").unwrap().home.to_str(), Some("/home/ldap"));
    assert_has(&machine.host.user("kube").unwrap_err().to_string(), "there is no user kube");
    machine.converges(&[Step::SystemUser { name: "kube".into() }]).await;
    assert_eq!(
        machine.calls(),
        ["useradd --system --no-create-home --user-group --shell /bin/false -- kube"]
    );
}

#[test]
fn a_plan_is_written_inside_its_directory_and_runs_nothing() {
    let machine = Machine::new();
    let mut steps = steps_in_home().to_vec();
    steps.extend([Step::file("/../../up", 0o644, ""), Step::Run(Command::new("absent", &[]))]);
    write_under(&machine.path("a/out"), &steps).unwrap();
    assert_eq!(machine.host.list("/a/out"), ["home", "up"]);
    assert_eq!(machine.host.list("/a/out/home/pi"), [".bashrc", ".kube"]);
    assert_eq!(machine.mode("/a/out/home/pi/.kube/config"), 0o600);
}

#[test]
fn a_step_is_one_line_with_no_secret() {
    nodeseed_core::secret::conceal("hooks-own-password");
    let placement = Placement::File { path: "/bin/k3s".into(), mode: 0o755 };
    let source = "https://me:pw@mirror.test/k3s?sig=abc".into();
    let steps = [
        Step::private_file("/etc/token", "hidden"),
        Step::Install(Artifact { source, checksums: String::new(), placement }),
        Step::Run(Command::new("sh", &["-c", "a hooks-own-password\nb"])),
    ];
    assert_eq!(
        steps.map(|step| step.to_string()),
        [
            "write /etc/token (0600)",
            "install https://mirror.test/k3s as /bin/k3s",
            r"run sh -c 'a [secret]\nb'"
        ]
    );
}

#[test]
fn an_atomic_write_replaces_the_file_and_leaves_nothing_else() {
    let machine = Machine::new();
    machine.write("/d/file", "old");
    let reader = std::fs::File::open(machine.path("/d/file")).unwrap();
    write_atomically(&machine.path("/d/file"), 0o640, b"new").unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!((machine.read("/d/file"), machine.mode("/d/file")), ("new".into(), 0o640));
    assert_eq!(machine.host.list("/d"), ["file"]);
}
