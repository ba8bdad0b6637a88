//! Whoever has an agent's key can report anything. None of it may drive a terminal or a browser.

use nodeseed::operator::overview::{Overview, page};
use nodeseed_protocol::*;
use serde_json::{Value, json};
use std::process::Command;

const HOSTILE: &str = "\"'></div></pre></title><script>document.title='owned'</script><img src=x>\
                       \u{1b}[2J\u{9b}2J\u{202e}\r\nFORGED {{ 7 * 7 }}";

fn overview(reports: &[Value]) -> Overview {
    let keys = RootKey::from_bytes([1; 32]).keyring(0, 0);
    let heard = |report: &Value| Heard {
        status: Statement::seal(
            &keys.agent,
            &NodeKey::generate(),
            Purpose::Status,
            report.to_string().as_bytes(),
        ),
        age_ms: 2_000,
    };
    let view = json!({"tag": "", "storeId": "", "state": "open", "era": 1, "records": []});
    let nodes = Nodes { nodes: reports.iter().map(heard).collect() };
    Overview::new("demo", &keys, &serde_json::from_value(view).unwrap(), nodes).unwrap()
}

fn hostile() -> Overview {
    overview(&[json!({
        "name": HOSTILE, "pool": HOSTILE, "version": HOSTILE, "source": HOSTILE, "waitingFor": HOSTILE,
        "task": {"what": HOSTILE}, "problem": {"cause": HOSTILE, "fix": HOSTILE},
        "trail": {
            "sentAtMs": u64::MAX, "log": [{"text": HOSTILE}],
            "timeline": {"stints": [{"step": HOSTILE, "detail": HOSTILE}, {"fromMs": u64::MAX, "toMs": 1}]},
        },
    })])
}

#[test]
fn a_report_cannot_drive_a_terminal_or_forge_a_row() {
    let overview = hostile();
    for shown in [overview.to_string(), overview.nodes[0].to_string(), format!("{:#}", json!(overview))] {
        assert!(shown.contains("FORGED") && !shown.contains("\nFORGED"), "{shown}");
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{shown}");
    }
}

fn working(name: &str, began_ms: u64) -> Value {
    let period = |step, detail: Option<&str>, from: u64, to: Option<u64>| json!({"step": step, "detail": detail, "fromMs": began_ms + from, "toMs": to.map(|to| began_ms + to)});
    let periods = [
        period("waiting", Some("waiting for the founder"), 0, Some(50_000)),
        period("preparing", Some("downloading kubelet"), 50_000, Some(90_000)),
        period("joining", None, 90_000, Some(100_000)),
        period("joined", None, 100_000, None),
    ];
    let timeline = json!({"stepSinceMs": began_ms + 100_000, "stints": periods});
    json!({"name": name, "step": "joined", "trail": {"sentAtMs": 9_000_000, "timeline": timeline}})
}

#[test]
fn time_in_a_step_runs_on_since_the_report_and_an_older_node_has_none() {
    let table = overview(&[working("new", 8_773_000), json!({"name": "old", "step": "joined"})]).to_string();
    let times: Vec<_> =
        table.lines().skip(2).map(|row| row.split_whitespace().rev().nth(1).unwrap()).collect();
    assert_eq!(times, ["2m09s", "-"], "{table}");
}

#[test]
fn the_timeline_shares_an_axis_only_among_nodes_that_started_together() {
    let page = |second| page::render(&overview(&[working("a", 0), working("b", second)])).unwrap();
    let together = page(100_000);
    assert!(
        together.contains("left: 25.00%; width: 20.00%") && together.contains("left: 75.00%; width: 20.00%")
    );
    assert_eq!(page(8_000_000).matches("left: 50.00%; width: 40.00%").count(), 2);
    assert!(together.contains("<b>40s</b> of 1m40s<br><small>preparing: downloading kubelet"), "{together}");
}

#[test]
fn a_browser_finds_no_markup_of_a_nodes_in_the_page() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("page.html");
    std::fs::write(&file, page::render(&hostile()).unwrap()).unwrap();
    let mut browser = Command::new("chromium");
    browser.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                  --disable-component-update --disable-sync --dump-dom"
            .split_whitespace(),
    );
    browser
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!("--user-data-dir={}", dir.path().display()));
    browser.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox")).arg(&file);
    let Ok(output) = browser.output() else {
        assert!(std::env::var_os("NODESEED_SKIP_NOTHING").is_none(), "chromium is not installed");
        return eprintln!("SKIPPED: chromium is not installed");
    };
    let dom = String::from_utf8(output.stdout).unwrap();
    // A browser writes `<` as it is only where it begins an element.
    assert!(dom.contains("&lt;script&gt;") && dom.contains("<title>cluster demo"), "{dom}");
    assert!(!dom.contains("<script") && !dom.contains("<img") && !dom.contains(" 49"), "{dom}");
}
