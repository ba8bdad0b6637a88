//! The INI form of an inventory.

use super::{Fault, Listing, Variable, Variables, values};
use nodeseed_core::spec::Mistake;
use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::Value;

enum Section {
    Hosts,
    Variables,
    Children,
}

pub(crate) fn read(file: &str, text: &str, listing: &mut Listing) -> Result<(), Mistake> {
    let mut place = ("ungrouped".to_owned(), Section::Hosts);
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).map(str::trim).enumerate() {
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            let variable =
                |text: &str| Variable { value: literal(text), file: file.into(), line: Some(index + 1) };
            read_line(line, &mut place, listing, variable)
                .map_err(|(cause, fix)| Mistake::new(file, Some(index + 1), cause, fix))?;
        }
    }
    Ok(())
}

fn read_line(
    line: &str,
    (group, section): &mut (String, Section),
    listing: &mut Listing,
    variable: impl Fn(&str) -> Variable,
) -> Result<(), Fault> {
    let bare = line.split('#').next().unwrap_or_default().trim();
    let assignment = |text: &str| {
        let pair = text.split_once('=').filter(|(name, _)| !name.trim().contains([' ', ':']));
        let (name, value) =
            pair.ok_or(("a variable with no `=`".to_owned(), "write key=value, in quotes if it has spaces"))?;
        Ok::<_, Fault>((name.trim().to_owned(), variable(value.trim())))
    };
    if let Some(header) = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let (name, kind) = header.split_once(':').unwrap_or((header, "hosts"));
        let bad = || ("not a section".to_owned(), "write [GROUP], [GROUP:vars] or [GROUP:children]");
        *section = match kind.trim().to_ascii_lowercase().as_str() {
            "hosts" => Section::Hosts,
            "vars" => Section::Variables,
            "children" => Section::Children,
            _ => return Err(bad()),
        };
        *group = name.trim().into();
        listing.group(group);
        return Ok(());
    }
    match section {
        Section::Variables => listing.group(group).variables.extend([assignment(line)?]),
        Section::Children => listing.add_child(group, bare),
        Section::Hosts => {
            let words = shlex::split(line).ok_or(("a quote is not closed".to_owned(), "close it"))?;
            let variables =
                words.iter().skip(1).map(|word| assignment(word)).collect::<Result<Variables, _>>()?;
            listing.add_hosts(group, words.first().map_or("", String::as_str), &variables)?;
        }
    }
    Ok(())
}

/// Ansible reads a value as a literal of Python's if it is one, and otherwise as text.
fn literal(text: &str) -> Value {
    let bare = text.split('#').next().unwrap_or_default().trim();
    let is_structured =
        text.starts_with(['"', '\'']) || (text.starts_with(['[', '{']) && has_only_literals(text));
    match bare {
        "True" => true.into(),
        "False" => false.into(),
        "None" => Value::Null,
        _ if is_structured => values::from_yaml(text).unwrap_or_else(|_| unquoted(text).into()),
        _ => values::integer(bare).unwrap_or_else(|| text.into()),
    }
}

/// YAML takes a bare word for text, as in `{abc}`. For Python that is a name, and so the whole is no literal.
fn has_only_literals(text: &str) -> bool {
    let is_literal = |word: &str| {
        matches!(word, "True" | "False" | "None") || word.parse::<f64>().is_ok_and(f64::is_finite)
    };
    !text.starts_with("{{")
        && Parser::new_from_str(text).all(|event| match event {
            Ok((Event::Scalar(word, ScalarStyle::Plain, ..), _)) => is_literal(&word),
            other => other.is_ok(),
        })
}

/// Python bears escapes that YAML refuses.
fn unquoted(text: &str) -> &str {
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote));
    inside('"').unwrap_or(text)
}
