//! Reads the latest revision from etcd's database, a bbolt file, with no etcd running.

use anyhow::{Context, Result, bail};
use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: u64 = 0xED0C_DAED;
/// A page's head, and each of its elements.
const HEAD: u64 = 16;
const ELEMENT: u64 = 16;
const BRANCH: u64 = 1;
const DEEPEST: usize = 64;

pub(super) fn revision(file: &File) -> Result<u64> {
    let first = Meta::read(file, 0);
    // Pages are as large as those of the machine's memory.
    let second = [4 << 10, 16 << 10, 64 << 10].into_iter().find_map(|page_size| Meta::read(file, page_size));
    let meta =
        first.into_iter().chain(second).max_by_key(|meta| meta.transaction).context("it is no database")?;

    let buckets = meta.root * meta.page_size;
    for index in 0..number(file, buckets + 10, 2)? {
        let (key, length) = leaf_key(file, buckets, index)?;
        if length == 3 && read::<3>(file, key)? == *b"key" {
            // A small bucket has its page right behind its own head.
            let page = match number(file, key + length, 8)? {
                0 => key + length + HEAD,
                root => root.saturating_mul(meta.page_size),
            };
            return last_key(file, page, meta.page_size);
        }
    }
    bail!("it is not etcd's database")
}

fn last_key(file: &File, mut page: u64, page_size: u64) -> Result<u64> {
    for _ in 0..DEEPEST {
        let Some(last) = number(file, page.saturating_add(10), 2)?.checked_sub(1) else { return Ok(0) };
        if number(file, page + 8, 2)? != BRANCH {
            return Ok(u64::from_be_bytes(read(file, leaf_key(file, page, last)?.0)?));
        }
        page = number(file, page + HEAD + last * ELEMENT + 8, 8)?.saturating_mul(page_size);
    }
    bail!("its pages form a loop")
}

/// Its offset in the file, and its length.
fn leaf_key(file: &File, page: u64, index: u64) -> Result<(u64, u64)> {
    let element = page + HEAD + index * ELEMENT;
    Ok((element + number(file, element + 4, 4)?, number(file, element + 8, 4)?))
}

struct Meta {
    page_size: u64,
    root: u64,
    transaction: u64,
}

impl Meta {
    /// None for one that a power cut has torn.
    fn read(file: &File, page: u64) -> Option<Self> {
        let field = |offset, length| number(file, page + HEAD + offset, length).ok();
        let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let sum = read::<56>(file, page + HEAD).ok()?.into_iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        let meta = Self { page_size: field(8, 4)?, root: field(16, 8)?, transaction: field(48, 8)? };
        (field(0, 4)? == MAGIC && field(56, 8)? == sum).then_some(meta)
    }
}

fn read<const N: usize>(file: &File, offset: u64) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).context("it is cut short")?;
    Ok(bytes)
}

fn number(file: &File, offset: u64, length: usize) -> Result<u64> {
    let mut bytes = read::<8>(file, offset)?;
    bytes[length..].fill(0);
    Ok(u64::from_le_bytes(bytes))
}
