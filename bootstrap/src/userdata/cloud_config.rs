//! The node document as cloud-init's `write_files` would leave it.

use super::{Found, inflate};
use crate::config::tree::{self, Content, Node};
use crate::config::{Mistake, NODE_DOCUMENT_PATH};
use base64::prelude::{BASE64_STANDARD, Engine};
use saphyr_parser::ScalarStyle;
use std::path::Path;

pub(super) fn find(file: &str, user_data: &[u8], write_files: &Node) -> Result<Option<Found>, Mistake> {
    let Content::List(entries) = &write_files.content else { return Ok(None) };
    let is_ours = |entry: &&Node| {
        let path = entry.get("path").and_then(Node::text);
        path.is_some_and(|path| Path::new("/").join(path) == Path::new(NODE_DOCUMENT_PATH))
    };
    let mut parts: Vec<&Node> = entries.iter().filter(is_ours).collect();
    parts.drain(..parts.iter().rposition(|entry| !is_on(entry, "append")).unwrap_or(0));
    let Some(last) = parts.last() else { return Ok(None) };
    let bytes = parts.iter().map(|entry| content(file, entry)).collect::<Result<Vec<_>, _>>()?.concat();
    let bytes = tree::read_limited(&bytes[..])
        .map_err(|error| Mistake::new(file, last.line, error.to_string(), "make the document smaller"))?;

    let (name, offset) = match lines_above(last).filter(|_| parts.len() == 1) {
        Some(offset) => (file.to_owned(), offset),
        None => (format!("{file} ({NODE_DOCUMENT_PATH})"), 0),
    };
    let mut tree = tree::parse(&name, &bytes)
        .map_err(|mistake| Mistake { line: mistake.line.map(|line| line + offset), ..mistake })?;
    tree.relocate(&|line| Some(line + offset));
    Ok(Some(Found { file: name, tree, carried: true, warnings: warnings(file, user_data, last) }))
}

fn is_on(entry: &Node, key: &str) -> bool {
    entry.get(key).and_then(Node::boolean) == Some(true)
}

/// The line of the content's `|`, if the lines below it are the content as it stands.
fn lines_above(entry: &Node) -> Option<usize> {
    let content = entry.get("content").filter(|content| content.tag.is_none())?;
    let is_verbatim = matches!(content.content, Content::Scalar(_, ScalarStyle::Literal))
        && matches!(encoding(entry).as_str(), "" | "text/plain");
    content.line.filter(|_| is_verbatim)
}

fn encoding(entry: &Node) -> String {
    let given = entry.get("encoding").filter(|encoding| !encoding.is_null());
    given.and_then(Node::text).unwrap_or_default().trim().to_lowercase()
}

fn content(file: &str, entry: &Node) -> Result<Vec<u8>, Mistake> {
    let refuse = |key: &str, cause: &str, fix: &str| Mistake {
        key: format!("write_files.{key}"),
        ..Mistake::new(file, entry.get(key).unwrap_or(entry).line, cause, fix)
    };
    let content = entry.get("content").and_then(|content| Some((content.text()?, content.tag.as_deref())));
    let (text, tag) = content.ok_or_else(|| {
        refuse("content", "missing or not text", "write `content: |` and the document below")
    })?;
    let (is_base64, is_gzip) = match encoding(entry).as_str() {
        "" | "text/plain" => (false, false),
        "b64" | "base64" => (true, false),
        "gz" | "gzip" => (false, true),
        "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => (true, true),
        _ => {
            return Err(refuse(
                "encoding",
                "not a known encoding",
                "write b64, gzip or gz+b64, or remove it",
            ));
        }
    };
    let again = "encode the document again, as `encoding` says";
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..u8::from(tag == Some("binary")) + u8::from(is_base64) {
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        bytes = BASE64_STANDARD.decode(&bytes).map_err(|_| refuse("content", "not base64", again))?;
    }
    if is_gzip {
        bytes = inflate(&bytes)
            .map_err(|error| refuse("content", &format!("cannot be unpacked: {error}"), again))?;
    }
    Ok(bytes)
}

fn warnings(file: &str, user_data: &[u8], entry: &Node) -> Vec<Mistake> {
    let start = user_data.trim_ascii_start().to_ascii_lowercase();
    let has_header = start.starts_with(b"#cloud-config") || start.starts_with(b"## template:");
    // cloud-init reads a bare number as decimal, so 384 is right and 600 is not.
    let is_private = entry.get("permissions").is_some_and(|mode| match &mode.content {
        Content::Scalar(text, ScalarStyle::Plain) if !text.starts_with('0') => text == "384" || text == "256",
        _ => mode.text().is_some_and(|text| text.ends_with("00")),
    });
    let header_fix = "save it as UTF-8 without a byte-order mark, with `#cloud-config` as its first line";
    [
        (!has_header, Some(1), "cloud-init will not take this for a cloud-config", header_fix),
        (!is_private, entry.line, "other users could read the node's key", "write `permissions: \"0600\"`"),
        (is_on(entry, "defer"), entry.line, "the file is written after nodeseed starts", "remove `defer`"),
    ]
    .into_iter()
    .filter(|(applies, ..)| *applies)
    .map(|(_, line, cause, fix)| Mistake::new(file, line, cause, fix))
    .collect()
}
