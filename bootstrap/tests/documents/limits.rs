//! What user-data may not exceed, and properties of unwrapping.

use crate::commands::{command, run};
use crate::user_data::load;
use crate::wrap::{Wrapping, base64, cloud_config, gzip, literal, multipart};
use crate::{JOIN, node, seeded};
use nodeseed::userdata::unwrap::{MAX_LEVELS, unwrap};
use nodeseed_core::spec::MAX_USER_DATA;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::ops::RangeInclusive;
use std::process::Command;

fn wrappings(levels: RangeInclusive<usize>) -> impl Strategy<Value = Vec<Wrapping>> {
    proptest::collection::vec(select(&Wrapping::ALL[..]), levels)
}

fn wrapped(bytes: &[u8], wrappings: &[Wrapping]) -> Vec<u8> {
    wrappings.iter().fold(bytes.to_vec(), |bytes, wrapping| wrapping.around(&bytes))
}

fn refusal(bytes: &[u8]) -> String {
    unwrap("f", bytes).err().map(|mistake| mistake.cause).unwrap_or_default()
}

/// Each line names the one before it `width` times.
fn laughs(width: usize, depth: usize) -> String {
    let line = |level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(width));
    format!("#cloud-config\na0: &a0 lol\n{}", (1..=depth).map(line).collect::<String>())
}

/// Many times the limit, once unpacked.
fn gzip_bomb() -> Vec<u8> {
    let member = gzip(vec![b' '; 1 << 20]);
    member.repeat(100_000 / member.len())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn any_wrapping_within_the_limit_gives_the_same_document(wrappings in wrappings(0..=MAX_LEVELS)) {
        prop_assert_eq!(load(wrapped(JOIN.as_bytes(), &wrappings)).unwrap(), Some(node(JOIN, &[]).unwrap()));
    }

    #[test]
    fn one_level_more_is_refused(wrappings in wrappings(MAX_LEVELS + 1..=MAX_LEVELS + 1)) {
        prop_assert!(refusal(&wrapped(JOIN.as_bytes(), &wrappings)).contains("limit of 8 levels"));
    }

    #[test]
    fn damage_never_panics_or_shows_the_token(
        wrappings in wrappings(0..=3),
        damage in proptest::collection::vec((any::<Index>(), any::<u8>()), 1..4),
        kept in any::<Index>(),
    ) {
        let mut bytes = wrapped(JOIN.as_bytes(), &wrappings);
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        for bytes in [&bytes[..], &bytes[..kept.index(bytes.len())]] {
            let said = load(bytes).err().map(|error| error.to_string()).unwrap_or_default();
            prop_assert!(!said.contains("0123456789abcdef"), "{said}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, ..seeded() })]

    #[test]
    fn no_wrapping_hides_a_gzip_bomb(wrappings in wrappings(0..=3)) {
        prop_assert!(refusal(&wrapped(&gzip_bomb(), &wrappings)).contains("limit of 4 MiB"));
    }

    #[test]
    fn no_wrapping_hides_an_alias_bomb(wrappings in wrappings(0..=3), width in 4..30_usize, depth in 9..20_usize) {
        prop_assert!(refusal(&wrapped(laughs(width, depth).as_bytes(), &wrappings)).contains("with aliases expanded"));
    }
}

#[test]
fn the_size_limit_is_exact_and_is_for_all_parts_together() {
    let ours = cloud_config(&[literal(JOIN)]);
    let padded = |size: usize| format!("{ours}#{}", "x".repeat(size - ours.len() - 1));
    assert!(load(base64(gzip(padded(MAX_USER_DATA)))).unwrap().is_some());
    assert!(refusal(&gzip(padded(MAX_USER_DATA + 1))).contains("limit of 4 MiB"));
    let half = gzip(format!("#!{}", " ".repeat(MAX_USER_DATA / 2)));
    assert_eq!(refusal(&multipart(&[("A: b", &half)])), "");
    assert!(refusal(&multipart(&[("A: b", &half), ("A: b", &half)])).contains("limit of 4 MiB"));
}

#[test]
fn the_limit_on_parts_is_exact() {
    let parts = |count| multipart(&vec![("A: b", &b"#!/bin/sh"[..]); count]);
    assert_eq!(refusal(&parts(1000)), "");
    assert!(refusal(&parts(1001)).contains("limit of 1000 parts"));
}

#[test]
fn the_program_refuses_each_excess_within_64_mib() {
    let dir = tempfile::tempdir().unwrap();
    let filled = |start: &str, unit: &str| {
        format!("{start}{}", unit.repeat((MAX_USER_DATA - 100) / unit.len())).into_bytes()
    };
    let in_archive =
        |text: String, _| format!("#cloud-config-archive\n- |\n {}\n", text.replace('\n', "\n "));
    let archives = (0..8).fold("x".repeat(MAX_USER_DATA - 1000), in_archive);
    let mild = laughs(5, 5);
    let mime = "Content-Type: multipart/mixed; boundary=b\n\n";
    for (bytes, expected) in [
        (gzip_bomb(), "limit of 4 MiB"),
        (vec![b'#'; 80 << 20], "limit of 4 MiB"),
        (wrapped(&vec![b'#'; MAX_USER_DATA - 100], &[Wrapping::Gzip; 9]), "limit of 8 levels"),
        (laughs(9, 20).into(), "with aliases expanded"),
        (multipart(&vec![("A: b", mild.as_bytes()); 400]), "with aliases expanded"),
        (filled("[", "a,"), "punctuation"),
        (format!("[{}]", "a: a,".repeat(29_990)).into(), "limit of 50000"),
        (format!("[{}]", "a: ".repeat(59_990)).into(), "no nodeseed document"),
        (filled("", "- a\n"), "limit of 50000"),
        (archives.into(), "limit of 10 MiB"),
        (filled(mime, "--b\n"), "limit of 1000 parts"),
        (filled("MIME-Version: 1.0\n", "a:\n"), "limit of 4 KiB"),
    ] {
        std::fs::write(dir.path().join("f"), bytes).unwrap();
        let mut limited = Command::new("prlimit");
        limited.arg(format!("--data={}", 64 << 20)).arg(command(&dir, "").get_program());
        let (_, said) = run(limited.arg("validate").arg(dir.path().join("f")), 2);
        assert!(said.contains(expected), "{expected}: {said}");
    }
}
