use crate::{JOIN, node};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed::config::NodeDocument;
use nodeseed::problem::BadInput;
use nodeseed::userdata;
use serde_json::json;
use std::io::Write;

fn load(bytes: impl AsRef<[u8]>) -> anyhow::Result<Option<NodeDocument>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    userdata::load(file.path())
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn cloud_config(entries: &[String]) -> String {
    let ours: String =
        entries.iter().map(|entry| format!("- path: /etc/nodeseed/config.yaml\n  {entry}\n")).collect();
    format!("#cloud-config\nwrite_files:\n- {{path: /etc/other, encoding: b64, content: '!'}}\n{ours}")
}

fn literal(text: &str) -> String {
    format!("content: |\n    {}", text.replace('\n', "\n    "))
}

#[test]
fn every_carrier_gives_the_same_document() {
    let expected = Some(node(JOIN, &[]).unwrap());
    let (plain, packed) = (BASE64_STANDARD.encode(JOIN), BASE64_STANDARD.encode(gzip(JOIN)));
    let (head, tail) = JOIN.split_at(100);
    for entries in [
        vec![literal(JOIN)],
        vec![format!("encoding: B64\n  content: |\n    {}\n    {}", &plain[..76], &plain[76..])],
        vec![format!("content: !!binary {plain}")],
        vec![format!("encoding: gzip\n  content: !!binary {packed}")],
        vec![format!("encoding: gz+base64\n  content: {packed}")],
        vec![literal("overwritten"), literal(JOIN)],
        vec![format!("content: {}", json!(head)), format!("append: yes\n  content: {}", json!(tail))],
    ] {
        assert_eq!(load(cloud_config(&entries)).unwrap(), expected, "{entries:?}");
    }
    assert_eq!(load(JOIN).unwrap(), expected);
    assert_eq!(load(gzip(cloud_config(&[literal(JOIN)]))).unwrap(), expected);
}

#[test]
fn what_is_meant_for_others_is_passed_over() {
    let script = "#!/bin/sh\ncat /etc/nodeseed/config.yaml: [\n";
    for text in [
        "",
        script,
        "#cloud-config\npackages: [a]\n",
        &cloud_config(&[]),
        "a: [",
        "apiVersion: v1\nkind: Node",
    ] {
        assert_eq!(load(text).unwrap(), None, "{text}");
    }
    assert_eq!(userdata::load(&tempfile::tempdir().unwrap().path().join("missing")).unwrap(), None);
}

#[test]
fn mistakes_are_bad_input_with_the_line_of_the_outer_file() {
    let bomb = BASE64_STANDARD.encode(gzip(vec![b' '; 2 << 20]));
    let mistyped = JOIN.replace("role: agent", "role: worker");
    for (text, expected) in [
        (cloud_config(&[literal(&mistyped)]), ":8: role: not a known value"),
        (cloud_config(&[literal(&format!("\n\n{mistyped}"))]), ":10: role: not a known value"),
        (cloud_config(&["encoding: b64\n  content: '?'".into()]), ":6: write_files.content: not base64"),
        (cloud_config(&[format!("encoding: gz+b64\n  content: {bomb}")]), "limit of 1 MiB"),
        (cloud_config(&["content: [".into()]), "broken YAML"),
        (JOIN.replace("apiVersion: nodeseed/v1\n", ""), "apiVersion: missing"),
        (format!("{JOIN}{}", "#\n".repeat(1 << 19)), "limit of 1 MiB"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.is::<BadInput>() && error.to_string().contains(expected), "{expected}: {error}");
    }
}
