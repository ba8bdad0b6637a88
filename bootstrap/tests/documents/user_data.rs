use crate::wrap::*;
use crate::{JOIN, node};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed::userdata;
use nodeseed::userdata::unwrap::unwrap;
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::NodeDocument;
use serde_json::json;

pub fn load(bytes: impl AsRef<[u8]>) -> anyhow::Result<Option<NodeDocument>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    userdata::load(file.path())
}

fn warnings(bytes: impl AsRef<[u8]>) -> String {
    let warnings = unwrap("f", bytes.as_ref()).unwrap().warnings;
    warnings.iter().map(|warning| format!("{warning}\n")).collect()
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
    for text in [
        "",
        SCRIPT,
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
        (format!("{JOIN}{}", " \n".repeat(1 << 19)), "limit of 1 MiB"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.is::<BadInput>() && error.to_string().contains(expected), "{expected}: {error}");
    }
}

#[test]
fn every_form_of_user_data_gives_the_same_document() {
    let ours = cloud_config(&[literal(JOIN)]);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let mime = text(multipart(&[("Content-Type: text/cloud-config", ours.as_bytes())]));
    let indented = |depth: usize| format!("\n{JOIN}").replace('\n', &format!("\n{:depth$}", ""));
    let (head, tail) = JOIN.split_at(100);
    let url = |text| json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(text))});
    let appended = json!({"path": "/etc/nodeseed/config.yaml", "contents": url(head), "append": [url(tail)]});
    let nodeadm = "---\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n---\nkind: NodeConfig\n";
    let forms: [Vec<u8>; _] = [
        format!("#cloud-config\nnodeseed:{}", indented(2)).into(),
        format!("#cloud-config\nwrite_files: []\nnodeseed: |{}", indented(2)).into(),
        format!("#cloud-config-archive\n- {}\n", json!(ours)).into(),
        format!("## template: jinja\n{ours}").into(),
        mime.replace('\n', "\r\n").into(),
        format!("\u{feff}\n{mime}").into(),
        format!("From nobody Fri Aug 31 17:17:00 2012\n{mime}").into(),
        mime[..mime.trim_end().rfind('\n').unwrap()].into(),
        format!("\u{feff}{mime}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("Content-Type: text/cloud-config\nMIME-Version: 1.0\n\n{ours}").into(),
        multipart(&[(
            "Content-Transfer-Encoding: quoted-printable",
            JOIN.replace("role", "r=6F=\nle").as_bytes(),
        )]),
        multipart(&[("Content-Type: application/x-gzip", &gzip(&ours))]),
        multipart(&[
            ("Content-Type: application/node.eks.aws", nodeadm.as_bytes()),
            ("Content-Type: text/x-shellscript", b"echo nodeseed: ["),
            ("Content-Type: application/gzip", &gzip("cut short")[..15]),
            ("Content-Type: application/vnd.nodeseed+yaml", base64(gzip(JOIN)).as_bytes()),
            ("Content-Type: text/cloud-config", b"distribution: debian"),
            ("Content-Type: text/cloud-config", b"a: ["),
        ]),
        [gzip(&ours[..50]), gzip(&ours[50..])].concat(),
        json!({"ignition": {"version": "3.0.0"}, "storage": {"files": [appended]}}).to_string().into(),
        json!({"ignition": {"version": "3.0.0", "config": {"replace": url(JOIN)}}}).to_string().into(),
        format!(
            "variant: fcos\nversion: 1.4.0\nstorage:\n  files:\n  - path: /etc/nodeseed/config.yaml\n    \
             contents:\n      inline: |{}",
            indented(8)
        )
        .into(),
    ];
    for form in forms {
        let shown = String::from_utf8_lossy(&form);
        assert_eq!(load(&form).expect(&shown), Some(node(JOIN, &[]).unwrap()), "{shown}");
    }
}

#[test]
fn a_wrapping_that_only_we_can_read_draws_a_warning() {
    let ours = cloud_config(&[format!("permissions: '0600'\n  {}", literal(JOIN))]);
    let file = json!({"path": "/etc/nodeseed/config.yaml", "mode": 420, "contents": {"inline": JOIN}});
    let no_version = json!({"storage": {"files": [file]}}).to_string();
    for (text, expected) in [
        (&format!("---\n- content: {}\n", json!(ours)), "will not take this for an archive"),
        (&no_version, "Ignition will refuse this"),
        (&no_version, "other users could read"),
        (&format!("#cloud-config\nnodeseed: {}", json!(JOIN)), "degraded"),
    ] {
        assert_eq!(load(text).unwrap(), Some(node(JOIN, &[]).unwrap()));
        assert!(warnings(text).contains(expected), "{expected}: {}", warnings(text));
    }
}

#[test]
fn drop_ins_in_user_data_count() {
    let drop_in = "- {path: /etc/nodeseed/config.d/a.yaml, content: 'node: {name: x}'}\n";
    assert_eq!(load(cloud_config(&[literal(JOIN)]) + drop_in).unwrap().unwrap().node.name.unwrap(), "x");
    assert_eq!(load(cloud_config(&[]) + drop_in).unwrap(), None);
}

#[test]
fn what_may_be_ours_but_cannot_be_read_is_reported() {
    let ours = cloud_config(&[literal(JOIN)]);
    let typed = "Content-Type: text/cloud-config";
    let mistyped = ours.replace("role: agent", "role: worker");
    let other_boundary =
        String::from_utf8(multipart(&[(typed, ours.as_bytes())])).unwrap().replace("=\"b", "=\"c");
    for (bytes, expected) in [
        (gzip(&ours)[..100].to_vec(), "damaged gzip"),
        (
            multipart(&[(typed, b"a: b"), (typed, mistyped.as_bytes())]),
            " (part 2):8: role: not a known value",
        ),
        (multipart(&[(typed, ours.as_bytes()), (typed, b"nodeseed: [")]), "broken YAML"),
        (multipart(&[("Launch-Index: 1", ours.as_bytes())]), "launch index"),
        (multipart(&[("Content-Transfer-Encoding: base64", ours.as_bytes())]), "not encoded as"),
        (other_boundary.into(), "no line of this multipart is the boundary"),
    ] {
        let error = load(bytes).unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_write_files_that_replaces_another_draws_a_warning() {
    let ours = cloud_config(&[format!("permissions: '0600'\n  {}", literal(JOIN))]);
    let typed = "Content-Type: text/cloud-config";
    let then = |headers: &str, rule: &str| {
        let later = format!("{rule}\nwrite_files: [{{path: /a}}]\n");
        let bytes = multipart(&[(typed, ours.as_bytes()), (&format!("{typed}{headers}"), later.as_bytes())]);
        assert!(load(&bytes).unwrap().is_some());
        warnings(bytes)
    };
    let expected =
        "f (part 2):2: cloud-init lets this `write_files` replace the earlier one, which holds the node";
    for rule in
        ["", "merge_how: dict(replace,recurse_list)+list(append)", "merge_type: dict(recurse_array)+list()"]
    {
        assert!(then("", rule).starts_with(expected), "{rule}");
    }
    assert_eq!(then("\nMerge-Type: list(append)+dict(no_replace,recurse_list)", ""), "");
    let long_form = "merge_how: [{name: list, settings: [append]}, {name: dict, settings: [recurse_list]}]";
    assert_eq!(then("", long_form), "");
    let ours_last = multipart(&[(typed, cloud_config(&[]).as_bytes()), (typed, ours.as_bytes())]);
    assert!(warnings(ours_last).contains("whose files are then lost"));
}

#[test]
fn of_two_documents_the_one_that_a_node_would_read_is_taken() {
    let written = |name: &str| cloud_config(&[literal(&format!("{JOIN}  name: {name}\n"))]);
    let plain = "Content-Type: text/plain";
    let bytes = multipart(&[
        (plain, written("a").as_bytes()),
        (plain, written("b").as_bytes()),
        (plain, JOIN.as_bytes()),
    ]);
    assert_eq!(load(&bytes).unwrap().unwrap().node.name.unwrap(), "b");
    assert_eq!(warnings(bytes).matches("passed over for the one in f (part 2)").count(), 2);
}

#[track_caller]
fn assert_holds_nothing_and_hides_nothing(theirs: &[u8], name: &str) {
    assert_eq!(load(theirs).unwrap(), None, "{name}");
    let both = multipart(&[("X-Part: 1", JOIN.as_bytes()), ("X-Part: 2", theirs)]);
    assert_eq!(load(both).unwrap(), Some(node(JOIN, &[]).unwrap()), "{name}");
}

#[test]
fn user_data_for_other_programs_holds_nothing_for_us_and_hides_nothing() {
    for theirs in [
        SCRIPT,
        "#include\nhttps://example.net/more\n",
        "#cloud-config\nwrite_files:\n- {path: /etc/motd, permissions: 420, content: 'kind: Node'}\n",
        "## template: jinja\n#cloud-config\nfqdn: {{ v1.instance_id }}.example.net\n",
        "apiVersion: example.net/v1\nkind: Node\n",
        r#"{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/etc/motd"}]}}"#,
        "a note to myself",
    ] {
        let as_a_part = multipart(&[("Content-Type: text/plain", theirs.as_bytes())]);
        for form in [theirs.into(), gzip(theirs), as_a_part] {
            assert_holds_nothing_and_hides_nothing(&form, theirs);
        }
    }
}

#[test]
#[ignore = "needs outside files"]
fn outside_user_data_holds_nothing_for_us_and_hides_nothing() {
    let samples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/samples/user-data"));
    let paths: Vec<_> = samples.unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() > 1);
    for path in paths.iter().filter(|path| !path.ends_with("INDEX.tsv")) {
        assert_holds_nothing_and_hides_nothing(&std::fs::read(path).unwrap(), path.to_str().unwrap());
    }
}
