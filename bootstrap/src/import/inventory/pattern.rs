//! Host names with ranges and ports, such as `pi[01:04].lan:2222`.

use super::{Fault, MOST_HOSTS, too_many_hosts};

const LONGEST: usize = 255;

pub(crate) fn expand(pattern: &str) -> Result<Vec<String>, Fault> {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.:[]%@".contains(c);
    if pattern.is_empty()
        || pattern.len() > LONGEST
        || pattern.ends_with(':')
        || !pattern.chars().all(is_allowed)
    {
        return Err(("not a host's name".into(), "write a name or an address, with any variables after it"));
    }
    let pattern = without_port(pattern);
    let bare = pattern.trim_start_matches('[').trim_end_matches(']');
    if bare.parse::<std::net::Ipv6Addr>().is_ok() {
        return Ok(vec![bare.into()]);
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((head, tail)) = rest.split_once('[') {
        let bad = || ("not a range of hosts".into(), "write one like node[01:09] or node[a:f]");
        let (range, tail) = tail.split_once(']').ok_or_else(bad)?;
        let steps = steps(range).ok_or_else(bad)?;
        if names.len() * steps.len() > MOST_HOSTS {
            return Err(too_many_hosts());
        }
        names = names
            .iter()
            .flat_map(|name| steps.iter().map(move |step| format!("{name}{head}{step}")))
            .collect();
        rest = tail;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn without_port(pattern: &str) -> &str {
    // A bare IPv6 address has colons of its own.
    let ends_the_host = |host: &str| !host.rsplit(']').next().unwrap_or(host).contains(':');
    let split =
        pattern.rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && ends_the_host(host));
    split.map_or(pattern, |(host, _)| host)
}

/// At most one more than the limit.
fn steps(range: &str) -> Option<Vec<String>> {
    let (first, last, stride) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, stride] => (first, last, stride.parse().ok().filter(|stride| *stride > 0)?),
        _ => return None,
    };
    let letter = |text: &str| text.parse().ok().filter(char::is_ascii_alphabetic);
    let steps: Vec<String> = if let Some((first, last)) = letter(first).zip(letter(last)) {
        (first..=last).filter(char::is_ascii_alphabetic).step_by(stride).map(String::from).collect()
    } else {
        let width = if first.starts_with('0') { first.len() } else { 0 };
        let numbers = if first.is_empty() { 0 } else { first.parse::<u32>().ok()? }..=last.parse().ok()?;
        numbers.step_by(stride).take(MOST_HOSTS + 1).map(|number| format!("{number:0width$}")).collect()
    };
    (!steps.is_empty()).then_some(steps)
}
