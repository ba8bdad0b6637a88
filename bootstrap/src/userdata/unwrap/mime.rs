//! MIME. Parts are cut out here, one at a time: mailparse would build them all before any limit applied.

use super::{Place, Search, Slot, from_base64, starts_with};
use mailparse::body::Body;
use mailparse::{MailHeader, MailHeaderMap, parse_content_type, parse_headers};
use nodeseed_core::spec::Mistake;
use std::borrow::Cow;

const MAX_HEADER_BYTES: usize = 4096;

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

pub(crate) fn is_mime(bytes: &[u8]) -> bool {
    let mut header = lines(&bytes[..bytes.len().min(MAX_HEADER_BYTES)]).take_while(|line| !is_blank(line));
    !bytes.starts_with(b"#")
        && header.any(|line| starts_with(line, "mime-version:") || starts_with(line, "content-type:"))
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

/// The headers and the body. As for cloud-init, the first line that is no header begins the body.
fn split(message: &[u8]) -> Option<(Vec<MailHeader<'_>>, &[u8])> {
    let is_header = |line: &&[u8]| {
        let name = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-').count();
        let continues = matches!(line.first(), Some(b' ' | b'\t')) || line.starts_with(b"From ");
        !is_blank(line) && (continues || line.get(name) == Some(&b':'))
    };
    let (head, rest) = message.split_at(lines(message).take_while(is_header).map(<[u8]>::len).sum());
    let gap = lines(rest).next().filter(|line| is_blank(line)).map_or(0, <[u8]>::len);
    let (headers, _) = (head.len() <= MAX_HEADER_BYTES).then(|| parse_headers(head).ok())??;
    Some((headers, &rest[gap..]))
}

/// What lies between the boundaries. The closing one may be missing.
fn parts<'a>(body: &'a [u8], boundary: &str) -> impl Iterator<Item = &'a [u8]> {
    let (mut lines, mut end, mut start, mut closed) = (lines(body), 0, None, false);
    std::iter::from_fn(move || {
        while let Some(line) = lines.next().filter(|_| !closed) {
            end += line.len();
            let after = line.strip_prefix(b"--").and_then(|rest| rest.strip_prefix(boundary.as_bytes()));
            let Some(after @ (b"" | b"--")) = after.map(<[u8]>::trim_ascii_end) else { continue };
            closed = !after.is_empty();
            if let Some(start) = std::mem::replace(&mut start, (!closed).then_some(end)) {
                // The line break before a boundary belongs to the boundary.
                let part = &body[start..end - line.len()];
                return Some(part.strip_suffix(b"\r\n").or(part.strip_suffix(b"\n")).unwrap_or(part));
            }
        }
        start.take().map(|start| &body[start..])
    })
}

impl Search {
    pub(super) fn mime(&mut self, place: &Place, message: &[u8]) -> Result<(), Mistake> {
        self.entity(&place.deeper()?, message, false)
    }

    /// `place` is one level inside the message that this is, or is a part of.
    fn entity(&mut self, place: &Place, message: &[u8], is_part: bool) -> Result<(), Mistake> {
        let again = "make the MIME again, as with `nodeseed render --format mime`";
        let Some((headers, body)) = split(message) else {
            return self.damaged(place, "MIME headers that are broken, or past the limit of 4 KiB", again);
        };
        let header = |name| headers.get_first_value(name).map(|value| value.trim().to_owned());
        let kind = parse_content_type(&header("Content-Type").unwrap_or("text/plain".into()));
        if header("Launch-Index").is_some() {
            self.for_one_of_a_batch(place, from_base64(body).as_deref().unwrap_or(body));
            return Ok(());
        }
        if kind.mimetype.starts_with("multipart/") {
            let place = if is_part { place.deeper()? } else { place.clone() };
            let boundary = kind.params.get("boundary").map_or("", String::as_str);
            let mut count = 0;
            for part in parts(body, boundary) {
                count += 1;
                self.count_part(&place)?;
                self.entity(&place.clone().named(&format!("part {count}")), part, true)?;
            }
            if count == 0 {
                self.damaged(
                    &place,
                    "no line of this multipart is the boundary that its header names",
                    again,
                )?;
            }
            return Ok(());
        }
        let slot = kind.mimetype.contains("nodeseed").then_some(Slot::Named);
        let place = Place { declared: kind.mimetype.clone(), slot, ..place.clone() };
        let place = if is_part { place } else { place.named("body") };
        let encoding = header("Content-Transfer-Encoding").map(|name| name.to_lowercase());
        let content = match Body::new(body, &kind, &encoding) {
            Body::Base64(encoded) | Body::QuotedPrintable(encoded) => encoded.get_decoded().map(Cow::Owned),
            _ => Ok(Cow::Borrowed(body)),
        };
        let Ok(content) = content else {
            return self.damaged(&place, "not encoded as its Content-Transfer-Encoding says", again);
        };
        self.resize(&place, body.len(), content.len())?;
        self.writers.rule = header("Merge-Type").or_else(|| header("X-Merge-Type"));
        self.open(&place, &content)
    }
}
