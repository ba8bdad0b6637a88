//! Records what a command shows in a terminal, as an SVG that plays it back.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Lab, Run, minutes};

const COLUMNS: usize = 110;
const ROWS: usize = 11;
const LOOK_EVERY: Duration = Duration::from_secs(2);
const SHOWN_MS: usize = 500;
/// The last screen stays for this many frames more.
const PAUSE: usize = 10;
const DONE: &str = "done";

pub fn record(lab: &Lab, command: &str) -> Result<String> {
    let tmux = |words: &[&str]| lab.command("tmux").args(["-u", "-S", "tmux.sock"]).args(words).run();
    let script = format!("echo '$ {command}'; {command} && touch {DONE}; read _");
    tmux(&["new-session", "-d", "-x", &COLUMNS.to_string(), "-y", &ROWS.to_string(), &script])?;
    let (began, mut screens) = (Instant::now(), Vec::new());
    loop {
        std::thread::sleep(LOOK_EVERY);
        let is_done = lab.home().join(DONE).exists();
        let screen = tmux(&["capture-pane", "-p"])?;
        ensure!(began.elapsed() < minutes(8), "`{command}` did not succeed:\n{screen}");
        screens.push(screen.replace(&lab.home().display().to_string(), "~"));
        if is_done {
            return Ok(svg(&screens));
        }
    }
}

/// The screens lie on top of one another. Where nothing is animated, the last one shows.
fn svg(screens: &[String]) -> String {
    let (width, height, frames) = (COLUMNS * 8 + 24, ROWS * 18 + 20, screens.len() + PAUSE);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace' style='white-space:pre' font-size='13' fill='#e6edf3'>\n\
         <rect width='100%' height='100%' rx='6' fill='#161b22'/>\n"
    );
    for (index, screen) in screens.iter().enumerate() {
        let is_last = index + 1 == screens.len();
        let (still, end) = if is_last { ("visible", frames) } else { ("hidden", index + 1) };
        let [from, to] = [index, end].map(|frame| frame as f64 / frames as f64);
        svg += &format!(
            "<g visibility='{still}'><animate attributeName='visibility' values='hidden;visible;hidden' \
             keyTimes='0;{from:.3};{to:.3}' calcMode='discrete' dur='{}ms' repeatCount='indefinite'/>\n",
            frames * SHOWN_MS
        );
        for (row, line) in screen.lines().enumerate().filter(|(_, line)| !line.is_empty()) {
            let text = line.replace('&', "&amp;").replace('<', "&lt;");
            svg += &format!("<text xml:space='preserve' x='12' y='{}'>{text}</text>\n", 24 + row * 18);
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
