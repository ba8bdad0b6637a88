//! `docs/reference.md` is made from the JSON Schemas, and so from the types' doc comments.

use nodeseed_core::spec::schema::Kind;
use regex_lite::Regex;
use serde_json::Value;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");
const REWRITE: &str = "NODESEED_REWRITE_REFERENCE=1 cargo test --workspace --test documents reference";
const INTRODUCTION: &str = "# Reference

Every key of [`cluster.yaml`](#clusteryaml) and of [the node document](#the-node-document). [Configuration](configuration.md)
says how they are read and laid over one another. A *duration* is `90s`, `5m`, `1h30m`, `7d` or `never`.
[Concepts](concepts.md) explains the [seed](concepts.md#seed), the [spec](concepts.md#spec) and [pools](concepts.md#pool).
";

/// The keys of one map.
struct Table {
    heading: String,
    keys: Value,
    rows: String,
}

#[derive(Default)]
struct Reference {
    tables: Vec<Table>,
    undescribed: Vec<String>,
}

impl Reference {
    fn new() -> Self {
        let mut reference = Self::default();
        for kind in [Kind::Cluster, Kind::Node] {
            reference.table_of(kind, "", &kind.schema());
        }
        reference
    }

    /// Returns a link to the table. A map that occurs in several places has one, where it is first met.
    fn table_of(&mut self, kind: Kind, path: &str, map: &Value) -> String {
        let mut keys = map["properties"].clone();
        // A spec inside a node document has no such header, and is the same map.
        keys.as_object_mut().unwrap().retain(|_, key| key.get("const").is_none());
        let index = self.tables.iter().position(|table| table.keys == keys).unwrap_or(self.tables.len());
        if index == self.tables.len() {
            let heading = match (kind, path) {
                (Kind::Cluster, "") => "## cluster.yaml".into(),
                (Kind::Node, "") => "## The node document".into(),
                (Kind::Cluster, _) => format!("### `{path}`"),
                (Kind::Node, _) => format!("### A node's `{path}`"),
            };
            self.tables.push(Table { heading, keys, rows: String::new() });
            let required = map["required"].as_array().cloned().unwrap_or_default();
            let is_required = |name: &str| required.contains(&name.into());
            let mut keys = Vec::from_iter(map["properties"].as_object().unwrap());
            keys.sort_by_key(|(name, key)| (key.get("const").is_none(), !is_required(name), *name));
            self.tables[index].rows =
                keys.iter().map(|(name, key)| self.row(kind, path, name, key, is_required(name))).collect();
        }
        let heading = self.tables[index].heading.trim_start_matches(['#', ' ']).to_lowercase();
        let anchor = heading.replace(|c: char| !c.is_alphanumeric() && c != ' ', "").replace(' ', "-");
        format!("[keys](#{anchor})")
    }

    fn row(&mut self, kind: Kind, parent: &str, name: &str, key: &Value, is_required: bool) -> String {
        let path = format!("{parent}.{name}").trim_start_matches('.').to_owned();
        let description = key["description"].as_str().unwrap_or_default().replace('\n', " ");
        let description = Regex::new(r"docs/(([a-z0-9-]+)\.md(#[a-z0-9-]+)?)")
            .unwrap()
            .replace_all(&description, "[$2]($1)")
            .replace('|', "\\|");
        let (meaning, default) = description.split_once("Default: ").unwrap_or((&description, ""));
        if meaning.is_empty() && key.get("const").is_none() {
            self.undescribed.push(path.clone());
        }
        let default = if is_required { "required" } else { default.trim_end_matches('.') };
        let value = self.value_of(kind, &path, key);
        format!("| `{name}` | {value} | {default} | {} |\n", meaning.trim()).replace("|  |", "| |")
    }

    fn value_of(&mut self, kind: Kind, path: &str, schema: &Value) -> String {
        // An optional value is `anyOf` itself and null.
        let schema = schema["anyOf"].get(0).unwrap_or(schema);
        let words = words(schema);
        let own_type = schema["type"].get(0).unwrap_or(&schema["type"]).as_str().unwrap_or_default();
        match (schema["title"].as_str().unwrap_or_default(), own_type) {
            ("Secret", _) => "[secret](configuration.md#secrets)".into(),
            ("Span", _) => "duration".into(),
            ("ServerList", _) => format!("list of text, or {}", self.table_of(kind, path, schema)),
            ("Cni" | "Backup" | "Admit", _) => format!("text, or {}", self.table_of(kind, path, schema)),
            _ if !words.is_empty() => words.join(", "),
            (_, "string") => "text".into(),
            (_, "integer") => "number".into(),
            (_, "boolean") => "boolean".into(),
            (_, "array") => {
                format!("list of {}", self.value_of(kind, &format!("{path}[]"), &schema["items"]))
            }
            (_, "object") if schema.get("properties").is_some() => self.table_of(kind, path, schema),
            (_, "object") if schema["additionalProperties"] == true => "passed through".into(),
            (_, "object") => {
                let entry = self.value_of(kind, &format!("{path}.NAME"), &schema["additionalProperties"]);
                format!("map of {entry}")
            }
            _ => panic!("the reference has no word for {path}: {schema}"),
        }
    }

    fn page(&self) -> String {
        let head = "| Key | Value | Default | Meaning |\n| --- | --- | --- | --- |";
        let tables = self.tables.iter().map(|table| format!("\n{}\n\n{head}\n{}", table.heading, table.rows));
        let notice = format!("<!-- Made from the doc comments in bootstrap/src/config by: {REWRITE} -->");
        format!("{INTRODUCTION}{}\n{notice}\n", tables.collect::<String>())
    }
}

fn words(schema: &Value) -> Vec<String> {
    let list = |key| schema[key].as_array().into_iter().flatten();
    let own = list("enum").chain(schema.get("const")).filter_map(Value::as_str);
    own.map(|word| format!("`{word}`")).chain(list("oneOf").flat_map(words)).collect()
}

#[test]
fn every_key_is_described() {
    let undescribed = Reference::new().undescribed;
    assert!(
        undescribed.is_empty(),
        "these need a doc comment that says more than the default: {undescribed:?}"
    );
}

#[test]
fn the_page_is_what_the_types_say() {
    let page = Reference::new().page();
    if std::env::var_os("NODESEED_REWRITE_REFERENCE").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let kept = std::fs::read_to_string(PAGE).unwrap();
    let first = page.lines().zip(kept.lines()).find(|(made, kept)| made != kept);
    assert!(page == kept, "docs/reference.md has drifted, first at {first:#?}\nrun: {REWRITE}");
}
