//! Machines for the double to run on: each has a network namespace, an `/etc` and a `/var/lib` of its own.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

const ROOT: &str = "K3S_DOUBLE_SANDBOX";
pub const DOUBLE: &str = env!("CARGO_BIN_EXE_k3s-double");

/// Runs the calling test again as PID 1 of private namespaces, with no route out. Only there does `body` run.
pub fn isolated(body: fn()) {
    if std::env::var_os(ROOT).is_some() {
        assert_eq!(std::process::id(), 1, "{ROOT} is set outside a sandbox");
        shell("mount -t tmpfs tmpfs /run; ip link add hub type bridge; ip link set hub up");
        return body();
    }
    let root = tempfile::tempdir().unwrap();
    let status = Command::new("unshare")
        .args(["--pid", "--net", "--mount", "--mount-proc", "--kill-child"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env(ROOT, root.path())
        .status()
        .unwrap();
    assert!(status.success());
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !is_so() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
}

pub struct Machine {
    name: String,
    pub root: PathBuf,
    notifications: UnixDatagram,
    service: Option<Child>,
}

impl Machine {
    /// Has the addresses 10.9.0.`number` and fd09::`number`.
    pub fn new(number: u8) -> Self {
        let name = format!("m{number}");
        shell(&format!(
            "ip netns add {name}; ip link add {name} type veth peer name eth0 netns {name}
             ip link set {name} master hub up; ip -n {name} link set lo up; ip -n {name} link set eth0 up
             ip -n {name} addr add 10.9.0.{number}/24 dev eth0; ip -n {name} addr add fd09::{number}/64 dev eth0 nodad
             ip -n {name} route add default dev eth0"
        ));
        let root = PathBuf::from(std::env::var_os(ROOT).unwrap()).join(&name);
        for directory in ["etc/k3s-double", "var/lib", "run"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        let notifications = UnixDatagram::bind(root.join("notify")).unwrap();
        notifications.set_nonblocking(true).unwrap();
        Self { name, root, notifications, service: None }
    }

    pub fn command(&self, program: &str) -> Command {
        let enter = r#"mount --bind "$0/var/lib" /var/lib && mount --bind "$0/etc" /etc &&
            mount --mkdir --bind "$0/run" /run/k3s && exec "$@""#;
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name, "sh", "-c", enter]).arg(&self.root).arg(program);
        command.env("HOME", &self.root).env_remove("KUBECONFIG");
        command
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.root.join(path)).unwrap();
    }

    pub fn start(&mut self, role: &str, config: &str) {
        self.kill();
        self.write("etc/rancher/k3s/config.yaml", config);
        let mut command = self.command(DOUBLE);
        command.arg(role).env("K3S_NODE_NAME", &self.name).env("NOTIFY_SOCKET", self.root.join("notify"));
        self.service = Some(command.stderr(File::create(self.root.join("log")).unwrap()).spawn().unwrap());
    }

    pub fn kill(&mut self) {
        if let Some(mut service) = self.service.take() {
            service.kill().unwrap();
            service.wait().unwrap();
        }
        until("its daemons are gone", || {
            Command::new("ip").args(["netns", "pids", &self.name]).output().unwrap().stdout.is_empty()
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.service.as_mut().unwrap().try_wait().unwrap().is_none()
    }

    pub fn has_notified(&self) -> bool {
        let mut message = [0; 64];
        self.notifications.recv(&mut message).is_ok() && message.starts_with(b"READY=1")
    }

    #[track_caller]
    pub fn becomes_ready(&mut self) {
        until("it is ready", || {
            assert!(self.is_running(), "{} has exited", self.name);
            self.has_notified()
        });
    }

    #[track_caller]
    pub fn keeps_logging(&mut self, message: &str) {
        until(message, || {
            assert!(self.is_running(), "{} has exited", self.name);
            self.read("log").matches(message).count() > 1
        });
    }

    #[track_caller]
    pub fn fails_with(&mut self, message: &str) {
        until(message, || !self.is_running());
        assert!(!self.service.as_mut().unwrap().wait().unwrap().success());
        assert!(self.read("log").lines().last().unwrap().contains(message), "no {message:?}");
    }

    /// What `k3s` with these words prints, errors included.
    pub fn k3s(&self, words: &str) -> String {
        let output = self.command(DOUBLE).args(words.split(' ')).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned()
    }

    /// Waits until a JSONPath expression on an object gives `expected`.
    #[track_caller]
    pub fn sees(&self, object: &str, path: &str, expected: &str) {
        let query = format!("kubectl get {object} --request-timeout=5s -o jsonpath={{{path}}}");
        until(&format!("{object} has {path} = {expected}"), || self.k3s(&query) == expected);
    }

    /// The body, a blank and the status.
    pub fn curl(&self, words: &str) -> String {
        let options = ["-sk", "--noproxy", "*", "-m", "20", "-w", " %{http_code}"];
        let output = self.command("curl").args(options).args(words.split(' ')).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.name, self.read("log"));
        }
    }
}
