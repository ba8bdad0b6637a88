//! An iPXE script whose kernel command line points at a pool's user-data.

use super::Own;
use crate::userdata::{SHA256_PARAMETER, URL_PARAMETER};
use nodeseed_core::spec::Mistake;
use nodeseed_protocol::sha256_hex;

const IGNITION_PARAMETER: &str = "ignition.config.url";
const KERNEL_COMMANDS: [&str; 3] = ["kernel", "imgselect", "imgargs"];

/// `base` is where the files will be served from, without a final slash.
pub(super) fn script(own: Option<&Own>, base: &str, name: &str, user_data: &[u8]) -> Result<String, Mistake> {
    let pointer = format!("{URL_PARAMETER}={base}/{name} {SHA256_PARAMETER}={}", sha256_hex(user_data));
    let Some(own) = own else {
        return Ok(format!(
            "#!ipxe\nkernel {base}/vmlinuz initrd=initrd.img {pointer}\ninitrd {base}/initrd.img\nboot\n"
        ));
    };
    with_parameters(own, &pointer, URL_PARAMETER)
}

pub(super) fn ignition_script(own: &Own, base: &str, name: &str) -> Result<String, Mistake> {
    with_parameters(own, &format!("{IGNITION_PARAMETER}={base}/{name}"), IGNITION_PARAMETER)
}

/// `own` with `pointer` on each kernel's command line. It must not set `parameter` itself.
fn with_parameters(own: &Own, pointer: &str, parameter: &str) -> Result<String, Mistake> {
    let mut count = 0;
    let lines = own.text.replace("\\\n", "");
    let lines = lines.lines().map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        if !words.first().is_some_and(|command| KERNEL_COMMANDS.contains(command)) {
            return format!("{line}\n");
        }
        count += 1;
        let end = words
            .iter()
            .position(|word| ["||", "&&", ";", "--", "---"].contains(word) || word.starts_with('#'));
        let (command, rest) = words.split_at(end.unwrap_or(words.len()));
        [command, &[pointer], rest].concat().join(" ") + "\n"
    });
    let script: String = lines.collect();
    if !own.text.starts_with("#!ipxe") || count == 0 {
        return Err(own
            .refuse("not an iPXE script that loads a kernel", "give one with `#!ipxe` and a `kernel` line"));
    }
    if own.text.contains(parameter) {
        return Err(own.refuse(&format!("has {parameter} already"), "take it out"));
    }
    Ok(script)
}
