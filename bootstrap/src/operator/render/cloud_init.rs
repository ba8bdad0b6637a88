//! What cloud-init would make of the user's part. It drops a cloud-config that its YAML reader refuses, and goes on.

use super::payload::Additions;
use crate::userdata::unwrap;
use mailparse::ParsedMail;
use nodeseed_core::spec::Mistake;
use nodeseed_core::spec::tree::{self, Content, Item};
use nodeseed_protocol::text;
use saphyr_parser::{Event, Parser, ScalarStyle};
use std::io::Read;

const TAGS: [&str; 13] = [
    "binary",
    "bool",
    "float",
    "int",
    "map",
    "null",
    "omap",
    "pairs",
    "python/unicode",
    "seq",
    "set",
    "str",
    "timestamp",
];
/// The key of ours that needs a module, that module, and the list which has it unless the user replaces that.
const MODULES: [(&str, &str, &str); 3] = [
    ("write_files", "write_files", "cloud_init_modules"),
    ("runcmd", "runcmd", "cloud_config_modules"),
    ("runcmd", "scripts_user", "cloud_final_modules"),
];
/// Stands in for a tab, so that the tree shows where one is.
const TAB: char = '\u{e009}';

/// Whether cloud-init can tell its type from its first line.
pub(super) fn has_mark(text: &str) -> bool {
    ["#!", "#cloud-", "#include", "#part-handler", "## template:"]
        .iter()
        .any(|mark| text.to_lowercase().starts_with(mark))
}

/// For a part that stays as it is, with ours after it. Limits of size and depth have been checked.
pub(super) fn check_part(file: &str, text: &str, additions: &Additions) -> Result<(), Mistake> {
    if !unwrap::is_mime(text.as_bytes()) {
        return check_typed(file, "text/plain", text, additions);
    }
    let broken =
        |_| Mistake::new(file, None, "broken MIME", "make it again, as with `cloud-init devel make-mime`");
    let message = mailparse::parse_mail(text.as_bytes()).map_err(broken)?;
    for (number, part) in (1..).zip(message.parts().filter(|part: &&ParsedMail| part.subparts.is_empty())) {
        let (mut body, mut kind) = (part.get_body_raw().map_err(broken)?, part.ctype.mimetype.as_str());
        if kind.contains("gzip") {
            let packed = std::mem::take(&mut body);
            let read = flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut body);
            read.map_err(|_| {
                Mistake::new(file, None, format!("part {number} is damaged gzip"), "compress it again")
            })?;
            kind = "text/plain";
        }
        check_typed(&format!("{file} (part {number})"), kind, &text::lossy(&body), additions)?;
    }
    Ok(())
}

fn check_typed(file: &str, kind: &str, text: &str, additions: &Additions) -> Result<(), Mistake> {
    let start = text.trim_start().to_lowercase();
    let is = |name: &str| match kind {
        "text/plain" | "text/x-not-multipart" => start.starts_with(&format!("#{name}")),
        _ => kind == format!("text/{name}"),
    };
    if is("cloud-config-archive") {
        let archive = parse(file, text)?;
        if !matches!(archive.content, Content::List(_)) {
            return Err(Mistake::new(
                file,
                archive.line,
                "an archive that is no list",
                "write one `- ` item for each part",
            ));
        }
        for (number, entry) in (1..).zip(archive.items()) {
            let text = entry.get("content").unwrap_or(entry).text().unwrap_or_default();
            let kind = entry.get("type").and_then(Item::text).unwrap_or(if has_mark(text.trim_start()) {
                "text/plain"
            } else {
                "text/cloud-config"
            });
            check_typed(&format!("{file} (entry {number})"), kind, text, additions)?;
        }
    } else if is("cloud-config") && !is("cloud-config-jsonp") {
        let config = check_config(file, text, additions)?;
        // cloud-init appends a list only to a list, and otherwise keeps the earlier value.
        for (keys, _) in additions {
            if let Some(own) = config.get(keys[0]).filter(|own| !matches!(own.content, Content::List(_))) {
                let mistake = Mistake::new(
                    file,
                    own.line,
                    "not a list, so cloud-init would drop ours",
                    "make it a list, or remove it",
                );
                return Err(Mistake { key: keys[0].into(), ..mistake });
            }
        }
    }
    Ok(())
}

pub(super) fn check_config(file: &str, text: &str, additions: &Additions) -> Result<Item, Mistake> {
    let config = parse(file, text)?;
    if !config.is_null() && !matches!(config.content, Content::Map(_)) {
        return Err(Mistake::new(
            file,
            config.line,
            "a cloud-config that is no map",
            "write keys such as `runcmd:` at the margin",
        ));
    }
    let listed = MODULES.iter().filter_map(|(.., list)| config.get(list)).flat_map(Item::items);
    let names =
        listed.filter_map(|module| module.get("name").or(module.items().first()).unwrap_or(module).text());
    let names = Vec::from_iter(names.map(|name| name.trim_start_matches("cc_").replace('-', "_")));
    for (key, module, list) in MODULES {
        let is_needed =
            additions.iter().any(|(keys, _)| keys[0] == key) && !names.iter().any(|name| name == module);
        if let Some(own) = config.get(list).filter(|_| is_needed) {
            let mistake = Mistake::new(
                file,
                own.line,
                format!("our part needs the module {module}"),
                "add it to the list",
            );
            return Err(Mistake { key: list.into(), ..mistake });
        }
    }
    Ok(config)
}

/// As strictly as cloud-init does.
fn parse(file: &str, text: &str) -> Result<Item, Mistake> {
    let tree = tree::parse(file, text.as_bytes())?;
    let refuse = |line, cause: &str, fix| {
        Err(Mistake::new(file, line, format!("cloud-init cannot read {cause}"), fix))
    };
    let is_unprintable =
        |c: char| (c.is_control() && !"\t\r\u{85}".contains(c)) || matches!(c, '\u{fffe}' | '\u{ffff}');
    if let Some(above) = text.lines().position(|line| line.contains(is_unprintable)) {
        return refuse(
            Some(above + 1),
            "a control character",
            "remove it, or write it as an escape in double quotes",
        );
    }
    let mut starts = Parser::new_from_str(text)
        .map_while(Result::ok)
        .filter(|(event, _)| matches!(event, Event::DocumentStart(_)));
    if let Some((_, second)) = starts.nth(1) {
        return refuse(Some(second.start.line()), "a second document", "remove the `---`");
    }
    if let Some(line) = find(&tree, &|item| item.tag.as_deref().is_some_and(|tag| !TAGS.contains(&tag))) {
        return refuse(line, "this tag", "remove it, or quote text that starts with `!`");
    }
    let has_tab = |item: &Item| match &item.content {
        Content::Scalar(text, style) => *style == ScalarStyle::Plain && text.contains(TAB),
        Content::Map(entries) => entries.iter().any(|entry| entry.key.contains(TAB)),
        Content::List(_) => false,
    };
    let marked =
        text.contains('\t').then(|| tree::parse(file, text.replace('\t', &TAB.to_string()).as_bytes()));
    match marked
        .and_then(|marked| marked.map_or_else(|mistake| Some(mistake.line), |marked| find(&marked, &has_tab)))
    {
        Some(line) => {
            refuse(line, "a tab outside quotes and blocks, here or nearby", "use spaces, or quote the text")
        }
        None => Ok(tree),
    }
}

/// The line of the first such item.
fn find(item: &Item, is_wanted: &impl Fn(&Item) -> bool) -> Option<Option<usize>> {
    let inside = match &item.content {
        Content::Map(entries) => entries.iter().find_map(|entry| find(&entry.value, is_wanted)),
        _ => item.items().iter().find_map(|item| find(item, is_wanted)),
    };
    inside.or_else(|| is_wanted(item).then_some(item.line))
}
