//! Keeps the host safe. A lab is this same program, started again in private PID, mount and network
//! namespaces: it sees no host process, leaves no mount behind and has no route out. It is torn down by
//! letting its first process end, and only then are its files deleted.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, panic, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::image::{self, CACHE, Parts};
use crate::{Lab, Run, cgroups, command, eventually, files, minutes};

/// Holds the lab's directory, inside the lab only.
const INSIDE: &str = "NODESEED_LAB_INSIDE";
const TEST_DEADLINE: Duration = minutes(15);

static RUNNING_LABS: AtomicUsize = AtomicUsize::new(0);
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&flag)).expect("these signals can be caught");
    }
    flag
});

/// Runs the body of the calling `#[test]` in a lab of its own. Call it first, and once.
pub fn test(body: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    test_within(TEST_DEADLINE, body)
}

/// As [`test`], with another time limit than 15 minutes. Such a test belongs in a module named `long`.
pub fn test_within(limit: Duration, body: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let name = thread::current().name().context("a lab test must run on the test's own thread")?.to_owned();
    let arguments = ["--exact", &name, "--include-ignored", "--nocapture"].map(str::to_owned);
    run(&name, &arguments, Some(limit), body)
}

/// Runs `body` in a lab, which `arguments` must lead this program back to.
pub fn run(
    name: &str,
    arguments: &[String],
    deadline: Option<Duration>,
    body: impl FnOnce(&Lab) -> Result<()>,
) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    if let Some(dir) = env::var_os(INSIDE) {
        inside(name, Path::new(&dir), deadline, body)?;
        process::exit(0);
    }
    Parts::build()?;
    RUNNING_LABS.fetch_add(1, SeqCst);
    let result = outside(name, arguments);
    let was_last = RUNNING_LABS.fetch_sub(1, SeqCst) == 1;
    while INTERRUPTED.load(SeqCst) {
        if was_last {
            process::exit(130);
        }
        thread::park();
    }
    result
}

fn outside(name: &str, arguments: &[String]) -> Result<()> {
    ensure!(!INTERRUPTED.load(SeqCst), "interrupted");
    let (dir, _claim) = claim_dir()?;
    let (mut words, groups) = cgroups::plan(&id(&dir))?;
    files::write(&dir.join("cgroups"), 0o644, serde_json::to_string(&groups)?)?;
    let confine = "setpriv --bounding-set=-sys_boot,-sys_module,-sys_time,-sys_rawio \
                   unshare --pid --fork --kill-child --mount-proc --net --uts --ipc";
    words.extend(confine.split(' ').map(str::to_owned));

    let mut command = Command::new(&words[0]);
    // The shell stays as PID 1, because it reaps orphans.
    command.args(&words[1..]).args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(env::current_exe()?);
    command.args(arguments).env(INSIDE, &dir).process_group(0);
    let mut lab = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    write_way_in(&dir, lab.id())?;

    let output = BufReader::new(lab.stderr.take().context("no output")?);
    let label = if name.contains("::") { format!("{name}: ") } else { String::new() };
    let relay = thread::spawn(move || {
        output.lines().map_while(Result::ok).for_each(|line| eprintln!("{label}{line}"))
    });
    while lab.try_wait()?.is_none() {
        if INTERRUPTED.load(SeqCst) {
            lab.stdin = None;
        }
        if lab.stdin.is_none() || dir.join("ending").exists() {
            cgroups::thaw(&groups);
        }
        thread::sleep(Duration::from_millis(100));
    }
    let _ = relay.join();
    let passed = dir.join("passed").exists();
    eventually("the lab's removal", minutes(1), || remove(&dir))?;
    ensure!(passed, "{name} failed; the lab's output says why");
    Ok(())
}

fn inside(
    name: &str,
    dir: &Path,
    deadline: Option<Duration>,
    body: impl FnOnce(&Lab) -> Result<()>,
) -> Result<()> {
    ensure!(nix::unistd::getppid().as_raw() == 1, "{INSIDE} is set outside a lab");
    nix::unistd::dup2_stdout(io::stderr())?;
    // Standard input closes when the program outside is interrupted, and also when it is killed.
    let lifeline = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    thread::spawn(move || {
        let _ = io::copy(&mut File::from(lifeline), &mut io::sink());
        process::exit(130);
    });

    let lab = Lab::new(dir, &id(dir)).inspect_err(|error| eprintln!("cannot set up the lab: {error:#}"))?;
    let end = |passed: bool| {
        if !passed {
            lab.report_failure(name);
        }
        let _ = fs::write(dir.join("ending"), "");
        if passed {
            let _ = fs::write(dir.join("passed"), "");
        }
        process::exit(i32::from(!passed))
    };
    thread::scope(|scope| {
        if let Some(deadline) = deadline.filter(|_| !crate::lab::keeps_failures()) {
            scope.spawn(move || {
                thread::sleep(deadline);
                eprintln!("FAILED: not done after {deadline:?}");
                end(false)
            });
        }
        let result = panic::catch_unwind(panic::AssertUnwindSafe(|| body(&lab)));
        if let Ok(Err(error)) = &result {
            eprintln!("FAILED: {error:#}");
        }
        end(matches!(result, Ok(Ok(()))))
    })
}

fn id(dir: &Path) -> String {
    format!("nodeseed-lab-{}", dir.file_name().unwrap_or_default().display())
}

/// A new directory, and the lock that marks it as in use. Removes those that killed runs have left.
fn claim_dir() -> Result<(PathBuf, File)> {
    let _lock = image::lock("runs.lock")?;
    let runs = Path::new(CACHE).join("runs");
    files::make_dir(&runs)?;
    for dir in files::list(&runs)? {
        if File::open(&dir).is_ok_and(|claim| claim.try_lock().is_ok()) {
            let _ = remove(&dir);
        }
    }
    let dir = tempfile::Builder::new().prefix("").tempdir_in(runs)?.keep();
    let claim = File::open(&dir)?;
    claim.lock()?;
    Ok((dir, claim))
}

fn remove(dir: &Path) -> Result<()> {
    if let Ok(listed) = fs::read(dir.join("cgroups")) {
        let groups: Vec<PathBuf> = serde_json::from_slice(&listed)?;
        cgroups::thaw(&groups);
        cgroups::remove(&groups)?;
    }
    Command::new("rm").args(["-rf", "--one-file-system"]).arg(dir).run().map(drop)
}

/// Writes `enter`, which runs a command or a shell on the lab's host, as the operator.
fn write_way_in(dir: &Path, unshare: u32) -> Result<()> {
    let script = format!(
        "#!/bin/bash\nexec nsenter --target {unshare} --mount --net --pid=/proc/{unshare}/ns/pid_for_children \
         env -i -C {dir}/home HOME={dir}/home PATH={dir}/bin:{path} TERM=\"$TERM\" \"${{@:-bash}}\"\n",
        dir = dir.display(),
        path = command::PATH,
    );
    files::write(&dir.join("enter"), 0o755, script)
}
