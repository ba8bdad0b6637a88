//! Single values of `seed.yaml`, checked while the parser still knows their line.

use super::{OTHER_FILE, RENDER};
use crate::limits::LONGEST_LEASE_SECONDS;
use nodeseed_protocol::Verifier;
use serde::de::{Deserializer, Error, Visitor};
use std::fmt;
use std::net::SocketAddr;

/// Hands `parse` the scalar as written, so that hex of digits alone needs no quotes.
pub fn checked<'de, D: Deserializer<'de>, T>(
    source: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Text<T>(fn(&str) -> Result<T, String>);
    impl<T> Visitor<'_> for Text<T> {
        type Value = T;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text; put the value in quotes")
        }
        fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
            self.0(text.trim()).map_err(E::custom)
        }
    }
    source.deserialize_str(Text(parse))
}

pub fn api_version<'de, D: Deserializer<'de>>(source: D) -> Result<(), D::Error> {
    checked(source, |text| {
        let known = text.eq_ignore_ascii_case("nodeseed/v1");
        known.then_some(()).ok_or("is not nodeseed/v1; correct it, or use a newer nodeseed-server".into())
    })
}

pub fn kind<'de, D: Deserializer<'de>>(source: D) -> Result<(), D::Error> {
    checked(source, |text| {
        text.eq_ignore_ascii_case("Seed").then_some(()).ok_or(format!("is not Seed; {OTHER_FILE}"))
    })
}

pub fn address<'de, D: Deserializer<'de>>(source: D) -> Result<SocketAddr, D::Error> {
    checked(source, |text| {
        text.parse()
            .or(Err("is not an IP address and port; write one like '[::]:9443' or 10.0.0.5:9443".into()))
    })
}

pub fn some_address<'de, D: Deserializer<'de>>(source: D) -> Result<Option<SocketAddr>, D::Error> {
    address(source).map(Some)
}

pub fn connections<'de, D: Deserializer<'de>>(source: D) -> Result<Option<usize>, D::Error> {
    checked(source, |text| match text.parse() {
        Ok(connections @ 10..) => Ok(Some(connections)),
        _ => Err("is not a whole number of 10 or more; allow about three for each node".into()),
    })
}

pub fn mib<'de, D: Deserializer<'de>>(source: D) -> Result<Option<u64>, D::Error> {
    checked(source, |text| match text.parse::<u32>() {
        Ok(mib) => Ok(Some(mib.into())),
        _ => Err("is not a whole number of MiB; write one like 20480".into()),
    })
}

pub fn switch<'de, D: Deserializer<'de>>(source: D) -> Result<bool, D::Error> {
    checked(source, |text| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is neither true nor false; write one of the two".into()),
    })
}

pub fn lease_seconds<'de, D: Deserializer<'de>>(source: D) -> Result<Option<u64>, D::Error> {
    checked(source, |text| match text.parse() {
        Ok(seconds @ 1..=LONGEST_LEASE_SECONDS) => Ok(Some(seconds)),
        _ => Err(format!("is not a number of seconds in range; give 1 to {LONGEST_LEASE_SECONDS}")),
    })
}

pub fn name<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    checked(source, |text| match text {
        "" => Err("is empty; give the cluster's name".into()),
        name => Ok(name.into()),
    })
}

pub fn hex<'de, D: Deserializer<'de>, const DIGITS: usize>(source: D) -> Result<String, D::Error> {
    checked(source, |text| {
        let sound = text.len() == DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        sound.then(|| text.to_ascii_lowercase()).ok_or(format!("is not {DIGITS} hex digits; {RENDER}"))
    })
}

pub fn verifier<'de, D: Deserializer<'de>>(source: D) -> Result<Verifier, D::Error> {
    checked(source, |text| text.parse().map_err(|error| format!("{error}; {RENDER}")))
}
