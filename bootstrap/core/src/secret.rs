//! Keeps secrets out of everything that people read.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// Stands in a plan for a secret; so does the next, where the shape of a bootstrap token matters.
pub const PLACEHOLDER: &str = "<secret>";
pub const TOKEN_PLACEHOLDER: &str = "secret.0000000000000000";
const HIDDEN: &str = "[secret]";
/// Anything shorter would blank out ordinary words.
const SHORTEST: usize = 6;

static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// From now on `scrub` removes this value. Programs that we run may echo their configuration.
pub fn conceal(secret: &str) {
    let is_secret = |line: &&str| {
        let is_placeholder = *line == PLACEHOLDER || TOKEN_PLACEHOLDER.ends_with(line);
        line.len() >= SHORTEST && !line.starts_with("-----") && !is_placeholder
    };
    let lines = secret.lines().map(str::trim).filter(is_secret);
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner).extend(lines.map(str::to_owned));
}

/// By its last word, so that `token-file` and `secrets-encryption` are ordinary.
pub fn looks_secret(name: &str) -> bool {
    const ENDINGS: &str = "token secret password passwd pass passphrase key auth credentials key_id";
    let name = name.to_ascii_lowercase();
    ENDINGS.split(' ').any(|ending| name.ends_with(ending))
}

/// The text without concealed values, and `printable`.
pub fn scrub(text: &str) -> String {
    let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut present: Vec<&String> = known.iter().filter(|secret| text.contains(*secret)).collect();
    present.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let clean = present.iter().fold(text.to_owned(), |text, secret| text.replace(*secret, HIDDEN));
    printable(&clean)
}

/// The text without characters that could drive a terminal or reorder it.
pub fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| (c.is_control() && c != '\n') || reorders(c), " ")
}

/// The URL as it may be shown: a mirror's can hold a password, or a signature in its query.
pub fn without_credentials(text: &str) -> String {
    match url::Url::parse(text) {
        Ok(url) if url.authority().contains('@') || url.query().is_some() => {
            format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
        }
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_contains_another_is_removed_whole() {
        conceal("inner-part");
        conceal("inner-part-and-more");
        assert_eq!(scrub("x inner-part-and-more \x1b[2Jy"), "x [secret]  [2Jy");
    }
}
