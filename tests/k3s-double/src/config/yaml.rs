//! Reads a config file as k3s does: typed by YAML 1.1, then printed back to text.

use std::collections::HashMap;
use std::str::Chars;

use anyhow::{Result, bail};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

#[derive(Clone)]
enum Node {
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// The keys of the first document in order, each with one value or with the items of its list.
pub fn entries(text: &str) -> Result<Vec<(String, Vec<String>)>> {
    let mut parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let pairs = match next_node(&mut parser, &mut HashMap::new())? {
        Some(Node::Map(pairs)) => pairs,
        Some(Node::Text(text)) if text.is_empty() => Vec::new(),
        None => Vec::new(),
        Some(_) => bail!("yaml: unmarshal errors: the document is not a mapping"),
    };
    let values = |node: &Node| match node {
        Node::List(items) => items.iter().map(print).collect(),
        other => vec![print(other)],
    };
    Ok(pairs.iter().map(|(key, value)| (print(key), values(value))).collect())
}

/// `None` at the end of a collection or of the stream.
fn next_node(parser: &mut Parser<Chars>, anchors: &mut HashMap<usize, Node>) -> Result<Option<Node>> {
    let (anchor, node) = match parser.next_token()?.0 {
        Event::StreamStart | Event::DocumentStart => return next_node(parser, anchors),
        Event::Alias(anchor) => return Ok(anchors.get(&anchor).cloned()),
        Event::Scalar(text, TScalarStyle::Plain, anchor, None) => (anchor, Node::Text(retype(&text))),
        Event::Scalar(text, _, anchor, _) => (anchor, Node::Text(text)),
        Event::SequenceStart(anchor, _) => (anchor, Node::List(children(parser, anchors)?)),
        Event::MappingStart(anchor, _) => {
            let nodes = children(parser, anchors)?;
            (
                anchor,
                Node::Map(nodes.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()),
            )
        }
        _ => return Ok(None),
    };
    anchors.insert(anchor, node.clone());
    Ok(Some(node))
}

fn children(parser: &mut Parser<Chars>, anchors: &mut HashMap<usize, Node>) -> Result<Vec<Node>> {
    std::iter::from_fn(|| next_node(parser, anchors).transpose()).collect()
}

/// Nested values come out as Go prints them, which no flag understands.
fn print(node: &Node) -> String {
    let parts: Vec<_> = match node {
        Node::Text(text) => return text.trim().to_owned(),
        Node::List(items) => items.iter().map(print).collect(),
        Node::Map(pairs) => {
            pairs.iter().map(|(key, value)| format!("{{{} {}}}", print(key), print(value))).collect()
        }
    };
    format!("[{}]", parts.join(" "))
}

fn retype(plain: &str) -> String {
    match plain {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "True" | "TRUE" => "true".into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "False" | "FALSE" => "false".into(),
        "~" | "null" | "Null" | "NULL" => String::new(),
        _ if plain.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = plain.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).unwrap_or_else(|| plain.to_owned())
        }
        _ => plain.to_owned(),
    }
}

fn integer(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))
        .unwrap_or((unsigned, 10));
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') { -magnitude } else { magnitude }.to_string())
}

fn float(text: &str) -> Option<String> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    Some(if (-4..21).contains(&exponent) { number.to_string() } else { format!("{mantissa}e{exponent:+03}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unquoted_values_are_retyped() {
        let cases = [
            ("0644", "420"),
            ("\"0644\"", "0644"),
            ("no", "false"),
            ("'no'", "no"),
            ("1.10", "1.1"),
            ("null", ""),
            ("", ""),
            ("1_000", "1000"),
            ("123e45", "1.23e+47"),
            ("10.0.0.1", "10.0.0.1"),
            ("\" padded \"", "padded"),
            ("{a: b}", "[{a b}]"),
        ];
        for (written, read) in cases {
            assert_eq!(entries(&format!("key: {written}\n")).unwrap()[0].1, [read], "{written}");
        }
    }

    #[test]
    fn a_document_is_a_mapping_or_empty() {
        assert!(entries("# nothing\n").unwrap().is_empty());
        assert!(entries("- item\n").is_err());
        assert!(entries("key: [open\n").is_err());
    }
}
