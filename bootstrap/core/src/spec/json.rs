//! JSON, where it differs from the YAML that it is otherwise read as.

use super::Mistake;
use serde::de::IgnoredAny;

/// What is wrong with a file that must be JSON.
pub fn check(file: &str, text: &str) -> Result<(), Mistake> {
    // With nothing kept, no message quotes a value.
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| {
        let said = error.to_string();
        let cause = match said.split(" at line").next().unwrap_or_default() {
            "key must be a string" | "expected value" if has_stray_comma(text, &error) => "trailing comma",
            cause => cause,
        };
        Mistake::new(
            file,
            Some(error.line()),
            format!("broken JSON: {cause}"),
            "correct it; JSON has no comments, and no comma before } or ]",
        )
    })
}

fn has_stray_comma(text: &str, error: &serde_json::Error) -> bool {
    let above: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let before = text.get(..above + error.column()).unwrap_or_default();
    before.strip_suffix(['}', ']']).is_some_and(|rest| rest.trim_end().ends_with(','))
}

/// The same text, line for line, without what YAML lacks: pairs of escapes for one character, and tabs as indents.
pub(super) fn as_yaml(text: &str) -> Option<String> {
    let is_special = text.contains('\t') || text.contains("\\ud") || text.contains("\\uD");
    (is_special && text.trim_start().starts_with(['{', '[']) && check("", text).is_ok()).then_some(())?;
    let (text, mut yaml) = (text.replace('\t', " "), String::new());
    let mut rest = text.as_str();
    while let Some(at) = rest.find('\\') {
        let pair = rest.get(at..at + 12).filter(|pair| pair[1..].starts_with('u'));
        let joined = pair.and_then(|pair| serde_json::from_str::<char>(&format!("\"{pair}\"")).ok());
        yaml += &rest[..at];
        yaml += &joined.map_or_else(|| rest[at..at + 2].to_owned(), |it| format!("\\U{:08x}", it as u32));
        rest = &rest[at + joined.map_or(2, |_| 12)..];
    }
    Some(yaml + rest)
}
