//! With no SSH, each fault must be named by `status`, or on the console where the seed is out of reach.
//! How long each took is printed. The deadline here only sees to it that none waits for kubeadm to give up.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{
    Cluster, Distribution, HOST, Image, Lab, Machine, Node, Run, debug_program, eventually, minutes,
};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(28);
const PASSWORD: &str = "hunter2-of-the-disk";
const SETTINGS: &str = r#"
endpoint: "10.77.0.1:7443"
artifacts: {mirror: "http://10.77.0.1:8080"}
pools:
  server: {count: 1}
  agent: {}
  hooked:
    env: {PASSWORD: {file: password}}
    hooks: {preJoin: ['test -e /root/mounted || { printf "%s \033[2J<b>is not mounted\n" "$PASSWORD" >&2; exit 3; }']}
"#;
const FORWARDER: &str = "defaults\n mode tcp\n timeout connect 2s\n timeout client 1h\n timeout server 1h\n\
                         listen api\n bind 10.77.0.1:7443\n server s1 10.77.0.11:6443\n";

#[test]
#[ignore = "needs the lab"]
fn status_names_each_fault_with_its_remedy() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let cluster = Cluster::init(lab, "seen", Distribution::Kubeadm, SETTINGS)?;
        fs::write(cluster.dir().join("password"), PASSWORD)?;
        cluster.start_seed()?;
        let go_on = serve_a_damaged_download()?;
        let [server, agent, bare, late] = lab.power_on([
            cluster.machine("s1", "server")?,
            cluster.machine("a1", "hooked")?,
            cluster.machine("bare", "agent")?.image(Image::Bare),
            with_a_clock_ahead(cluster.machine("late", "agent")?)?,
        ])?;
        let plain = lab.spawn("plain", &mut cluster.command("status", &["--watch"])?)?;
        let json = lab.spawn("json", &mut cluster.command("status", &["--watch", "--json"])?)?;
        let terminal = Terminal::watching(&cluster)?;
        lab.nodes().iter().try_for_each(Node::wait_for_boot)?;
        names(&cluster, "s1", &["waiting for the cluster to be opened (`nodeseed up`)"])?;

        cluster.nodeseed("open", &[])?;
        names(
            &cluster,
            "a1",
            &["a preJoin hook failed", "exit status: 3", "is not mounted", "fix: provide what it needs"],
        )?;
        names(&cluster, "late", &["the clock says", "but the seed's says", "fix: let NTP"])?;
        terminal.shows("preparing: downloading runc.amd64, 12 of 30 MiB")?;
        drop(go_on);
        names(&cluster, "bare", &["but the published checksum is", "fix: replace the damaged file"])?;
        terminal.shows("a preJoin hook failed")?;
        [bare, late].iter().try_for_each(Node::power_cut)?;
        the_log_is_shown_without_secrets_or_escapes(&cluster)?;

        eventually("the founder's API", minutes(4), || server.sh("curl -sk https://localhost:6443"))?;
        let silent_endpoint = ["the API endpoint 10.77.0.1:7443 does not answer", "fix: check `endpoint`"];
        names(&cluster, "s1", &silent_endpoint)?;
        fs::write(lab.dir().join("haproxy.cfg"), FORWARDER)?;
        let forward =
            || lab.spawn("haproxy", lab.command("haproxy").arg("-f").arg(lab.dir().join("haproxy.cfg")));
        let forwarder = forward()?;
        cluster.wait_for_state("established")?;
        server.wait_until_joined()?;
        let up = cluster.command("up", &["--json", "--timeout=5s"])?.outcome()?;
        assert!(up.code == Some(3) && up.stderr.contains("a1: a preJoin hook failed"), "{up:?}");
        assert_eq!(parse(&up.stdout)?.last().context("it printed nothing")?["state"], "established");

        drop(forwarder);
        assert!(
            cluster.nodeseed("status", &[])?.contains("warning: the API endpoint 10.77.0.1:7443 does not")
        );
        agent.sh("touch /root/mounted")?;
        agent.wait_for_status("joining", |status| status["step"] == "joining")?;
        names(&cluster, "a1", &silent_endpoint)?;
        let _forwarder = forward()?;
        agent.wait_until_joined()?;

        let [twin] = lab.power_on([cluster.machine("a1", "agent")?])?;
        twin.wait_for_boot()?;
        names(&cluster, "a1", &["another running node is named a1", "fix: give each machine its own"])?;
        twin.power_cut()?;

        agent.sh("echo KUBELET_EXTRA_ARGS=--oops >/etc/default/kubelet; systemctl restart kubelet")?;
        names(&cluster, "a1", &["the kubelet keeps exiting", "unknown flag: --oops", "fix: correct"])?;
        comes_to_hold("Status: \"joined; problem: the kubelet keeps", || {
            agent.sh("systemctl status nodeseed")
        })?;
        comes_to_hold("the kubelet keeps exiting", || agent.console())?;
        agent.sh("rm /etc/default/kubelet; systemctl restart kubelet")?;
        agent.wait_until_joined()?;

        let (plain, states) = (plain.log()?, parse(&json.log()?)?);
        assert!(plain.contains("s1: founding: running kubeadm init") && !plain.contains('\x1b'), "{plain}");
        assert!(
            ["closed", "founding", "established"]
                .iter()
                .all(|state| states.iter().any(|it| it["state"] == *state))
        );
        cluster.nodeseed("status", &["--html=page.html"])?;
        let page = fs::read_to_string(lab.home().join("page.html"))?;
        assert!(
            page.contains("founding: running kubeadm init")
                && !page.contains("<b>is not")
                && !page.contains(PASSWORD)
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn the_console_names_what_keeps_a_node_from_its_seed() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let [cluster, other] = ["ours", "other"].map(|name| Cluster::init(lab, name, Distribution::K3s, ""));
        let (cluster, other) = (cluster?, other?);
        cluster.start_seed()?;
        let [ours, theirs] = [cluster.user_data("agent")?, other.user_data("agent")?];
        let with_their = |start: &str| {
            let word =
                |text: &str| text.split_whitespace().find(|word| word.contains(start)).map(str::to_owned);
            anyhow::Ok(ours.replace(&word(&ours).context("none")?, &word(&theirs).context("none")?))
        };
        let faults = [
            (with_their("nsk1-")?, "the seed does not accept this key"),
            (with_their("sha256:")?, "add the new pin"),
            (
                ours.replace(":9443", ":9444"),
                "cannot reach the seed at https://10.77.0.1:9444: the connection was refused",
            ),
        ];
        let nodes =
            lab.power_on(faults.each_ref().map(|(text, _)| Machine::new("lost", text).image(Image::Bare)))?;
        for (node, (_, words)) in nodes.iter().zip(faults) {
            node.wait_for_boot()?;
            timed(lab, words, || {
                let console = node.console()?;
                ensure!(console.contains(words) && console.contains("fix: "), "the console has: {console}");
                Ok(())
            })?;
            comes_to_hold(words, || node.sh("systemctl show --property=StatusText nodeseed"))?;
        }
        Ok(())
    })
}

/// The console, systemd and the seed each hear in their own time.
fn comes_to_hold(words: &str, text: impl Fn() -> Result<String>) -> Result<()> {
    eventually(words, PATIENCE, || {
        let text = text()?;
        ensure!(text.contains(words), "it has: {text}");
        Ok(())
    })
}

fn timed(lab: &Lab, what: &str, check: impl FnMut() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    eventually(what, PATIENCE, check)?;
    lab.note(&format!("named after {:.1} s: {what}", began.elapsed().as_secs_f64()));
    Ok(())
}

/// Waits until one row of this node, with the lines below it, has all these words.
fn names(cluster: &Cluster, node: &str, words: &[&str]) -> Result<()> {
    timed(cluster.lab, words[0], || {
        let table = cluster.nodeseed("status", &[])?;
        let rows = table.replace("\n  ", " ");
        let mut own = rows.lines().filter(|row| row.starts_with(&format!("{node} ")));
        ensure!(own.any(|row| words.iter().all(|word| row.contains(word))), "status says:\n{table}");
        Ok(())
    })
}

fn parse(lines: &str) -> Result<Vec<Value>> {
    lines
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| Ok(serde_json::from_str(line)?))
        .collect()
}

fn the_log_is_shown_without_secrets_or_escapes(cluster: &Cluster) -> Result<()> {
    let shown = cluster.nodeseed("status", &["--node=A1"])?;
    let log = shown.split_once("AGO  LOG").context("there is no log")?.1;
    assert!(log.contains("[secret]  [2J<b>is not mounted") && !shown.contains('\x1b'), "{shown}");
    let json = cluster.command("status", &["--node=a1", "--json"])?.json()?;
    assert!(
        json["nodes"][0]["log"].to_string().contains("is not mounted")
            && !json.to_string().contains(PASSWORD)
    );
    assert_eq!(cluster.command("status", &["--node=nobody"])?.outcome()?.code, Some(2));
    let followed = cluster.command("status", &["--node=a1", "--watch", "--timeout=2s"])?.outcome()?;
    assert!(followed.code == Some(3) && followed.stdout.contains("is not mounted"), "{followed:?}");
    let stored =
        cluster.lab.command("grep").args(["-r", "is not mounted"]).arg(cluster.seed_data()).outcome()?;
    assert_eq!(stored.code, Some(1), "the seed cannot read it");
    Ok(())
}

/// Nodes share the machine's clock, so only nodeseed's own is moved, which takes the build that is not static.
fn with_a_clock_ahead(machine: Machine) -> Result<Machine> {
    let unit = "[Service]\nEnvironment=LD_PRELOAD=/opt/faketime.so FAKETIME=+3d DONT_FAKE_MONOTONIC=1\n";
    Ok(machine
        .file("/opt/faketime.so", 0o644, fs::read("/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1")?)
        .file("/usr/local/bin/nodeseed", 0o755, fs::read(debug_program("nodeseed"))?)
        .file("/etc/systemd/system/nodeseed.service.d/clock.conf", 0o644, unit))
}

/// A mirror whose files do not fit their checksums. The first creeps on from 12 MiB until the sender is dropped.
fn serve_a_damaged_download() -> Result<mpsc::Sender<()>> {
    let (listener, (go_on, hold)) = (TcpListener::bind((HOST, 8080))?, mpsc::channel());
    let answer = move |mut stream: std::net::TcpStream| -> std::io::Result<()> {
        let head: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let body = if head.concat().contains(".sha256") { vec![b'0'; 64] } else { vec![0; 30 << 20] };
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())?;
        let (first, mut rest) = body.split_at(body.len().min(12 << 20));
        stream.write_all(first)?;
        while !rest.is_empty()
            && hold.recv_timeout(Duration::from_millis(200)) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            rest = &rest[stream.write(&rest[..1])?..];
        }
        stream.write_all(rest)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(stream))));
    Ok(go_on)
}

/// `status --watch` in two real terminals, one of them with `NO_COLOR`.
struct Terminal<'lab>(&'lab Lab);

impl<'lab> Terminal<'lab> {
    fn watching(cluster: &Cluster<'lab>) -> Result<Self> {
        let terminal = Self(cluster.lab);
        for (name, variable) in [("colour", "A=1"), ("plain", "NO_COLOR=1")] {
            let watch = format!("{variable} nodeseed status {} --watch", cluster.name);
            terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "40", "-s", name, &watch])?;
        }
        Ok(terminal)
    }

    fn tmux(&self, arguments: &[&str]) -> Result<String> {
        self.0.command("tmux").args(["-S", "tmux.sock"]).args(arguments).run()
    }

    /// The table must have been drawn over its earlier selves, with none scrolled away.
    fn shows(&self, words: &str) -> Result<()> {
        for name in ["colour", "plain"] {
            // A capture may fall in the middle of a drawing.
            eventually(words, minutes(1), || {
                let screen = self.tmux(&["capture-pane", "-p", "-e", "-J", "-S", "-", "-t", name])?;
                ensure!(screen.contains(words), "the terminal shows:\n{screen}");
                ensure!(screen.matches("cluster seen:").count() == 1, "not one table:\n{screen}");
                ensure!(screen.contains('\x1b') == (name == "colour"), "wrong colours:\n{screen}");
                Ok(())
            })?;
        }
        Ok(())
    }
}
