//! Compresses what is sealed. Only its key's holders can have written that, so unpacking has no limit.

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use std::io::Read;

pub fn pack(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(plain, Compression::fast()).read_to_end(&mut packed).expect("memory can be read");
    packed
}

pub fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    unpack_within(packed, u64::MAX)
}

/// For what a stranger may have packed. What is past the limit is cut off.
pub fn unpack_within(packed: &[u8], limit: u64) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    GzDecoder::new(packed).take(limit).read_to_end(&mut plain).ok().map(|_| plain)
}
