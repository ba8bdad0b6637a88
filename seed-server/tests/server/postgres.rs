//! A real PostgreSQL in a temporary directory. The lab uses this file too.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    programs: PathBuf,
    pub home: TempDir,
    pub port: u16,
    process: Mutex<Option<Child>>,
}

impl Postgres {
    /// Not yet started. None if it is not installed.
    pub fn create(address: &str) -> Option<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let programs = versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").exists())
            .max()?;
        let port = TcpListener::bind((address, 0)).unwrap().local_addr().unwrap().port();
        let postgres =
            Self { programs, home: TempDir::new_in("/tmp").unwrap(), port, process: Mutex::default() };
        chown(postgres.home.path(), geteuid().is_root().then_some(NOBODY), None).unwrap();
        let options = "-D data -U seed --auth-local=trust --auth-host=scram-sha-256 --no-sync --no-locale -E UTF8 --wal-segsize=1";
        let output = postgres.command("initdb").args(options.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        // A default that loses commits, and one that hides other replicas' writes: the seed must override both.
        postgres.write(
            "data/postgresql.conf",
            &format!(
                "port = {port}\nlisten_addresses = ''\nunix_socket_directories = '{}'\ninclude_if_exists = '../more.conf'\n\
                 synchronous_commit = off\ndefault_transaction_isolation = 'repeatable read'\n",
                postgres.home.path().display()
            ),
        );
        Some(postgres)
    }

    /// A file that the server may read, such as `more.conf`.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.home.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(path, geteuid().is_root().then_some(NOBODY), None).unwrap();
    }

    /// Any program, as the server's user and in its home.
    pub fn as_owner(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", format!("{}:/usr/bin:/bin", self.programs.display()))
            .current_dir(&self.home);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn command(&self, program: &str) -> Command {
        self.as_owner(self.programs.join(program))
    }

    pub fn local_url(&self) -> String {
        format!("postgres://seed@/postgres?host={}&port={}", self.home.path().display(), self.port)
    }

    pub fn start(&self) {
        self.start_as(self.command("postgres").args(["-D", "data"]));
    }

    pub fn start_as(&self, command: &mut Command) {
        let path = self.home.path().join("log");
        let mut process = self.process.lock().unwrap();
        let process = process.insert(command.stderr(File::create(&path).unwrap()).spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.command("pg_isready").args(["-q", "-d", &self.local_url()]).status().unwrap().success() {
            let is_coming = process.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(is_coming, "{}", fs::read_to_string(&path).unwrap());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().as_ref().unwrap().id()
    }

    /// SIGINT is an orderly stop. SIGQUIT is a crash, which loses all that is not in the log on disk.
    pub fn stop(&self, signal: Signal) {
        if let Some(mut process) = self.process.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take()
            && matches!(process.try_wait(), Ok(None))
        {
            let _ = kill(Pid::from_raw(process.id() as i32), signal);
            let _ = process.wait();
        }
    }

    pub fn sql(&self, sql: &str) -> String {
        let mut psql = self.command("psql");
        psql.env("PGOPTIONS", "-c search_path=nodeseed -c synchronous_commit=on");
        let output = psql.args(["-XAtq", "-d", &self.local_url(), "-c", sql]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop(Signal::SIGQUIT);
    }
}
