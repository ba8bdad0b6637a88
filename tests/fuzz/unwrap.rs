//! The product's own unwrapping, without the rest of its dependencies, which would take minutes to instrument.

#![no_main]
#![allow(dead_code)]

#[path = "../../bootstrap/src/userdata/unwrap/mod.rs"]
mod unwrap;

use flate2::{Compression, write::GzEncoder};
use std::io::Write;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(plain) = unwrap::unwrap("f", bytes) else { return };
    // A wrapping changes nothing in what is found, though it may pass a limit.
    let mut packed = GzEncoder::new(Vec::new(), Compression::none());
    let Some(document) = plain.document else { return };
    packed.write_all(bytes).unwrap();
    match unwrap::unwrap("f", &packed.finish().unwrap()) {
        Ok(again) => {
            assert_eq!(format!("{:?}", again.document.unwrap().tree), format!("{:?}", document.tree))
        }
        Err(mistake) => assert!(mistake.cause.contains("limit"), "{mistake}"),
    }
    plain.drop_ins.into_values().fold(document.tree, |mut tree, drop_in| {
        tree.overlay(drop_in.tree);
        tree
    });
});
