//! The one place where bytes become text, for both programs. A byte-order mark is honoured and dropped.

use std::borrow::Cow;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not UTF-8 text")]
pub struct NotText {
    /// That of the first damage.
    pub line: usize,
}

pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, is_damaged) = convert(bytes);
    match text.split_once(char::REPLACEMENT_CHARACTER).filter(|_| is_damaged) {
        Some((before, _)) => Err(NotText { line: before.matches('\n').count() + 1 }),
        None => Ok(text),
    }
}

/// For what is only looked at, such as a program's output: damage becomes a replacement character.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    convert(bytes).0
}

fn convert(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, is_damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_dropped_and_damage_is_located() {
        for saved in [&b"a\n\xc3\xa9"[..], b"\xef\xbb\xbfa\n\xc3\xa9", b"\xff\xfea\0\n\0\xe9\0"] {
            assert_eq!(decode(saved).unwrap(), "a\né");
        }
        assert_eq!(decode(b"a\n\xe9\n"), Err(NotText { line: 2 }));
        assert_eq!(decode("\u{fffd}".as_bytes()).unwrap(), "\u{fffd}");
    }
}
