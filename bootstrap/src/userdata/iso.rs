//! Finds the user-data in a NoCloud drive's image (ECMA-119), without mounting it.

use nodeseed_core::spec::Mistake;

const SECTOR: usize = 2048;
const DESCRIPTOR: usize = 16 * SECTOR;
const ROOT_RECORD: usize = DESCRIPTOR + 156;
const NAME: usize = 33;

/// None if `image` is no ISO image.
pub(super) fn user_data<'a>(file: &str, image: &'a [u8]) -> Result<Option<&'a [u8]>, Mistake> {
    if image.get(DESCRIPTOR..DESCRIPTOR + 6) != Some(b"\x01CD001") {
        return Ok(None);
    }
    let root = image.get(ROOT_RECORD..).and_then(|record| content(image, record)).unwrap_or_default();
    // A plain name has no hyphen, and may be cut to eight letters.
    let is_user_data = |record: &&[u8]| {
        let name = record.get(NAME..NAME + 8).unwrap_or_default();
        name.eq_ignore_ascii_case(b"user_dat") || name.eq_ignore_ascii_case(b"user-dat")
    };
    let found =
        root.chunks(SECTOR).flat_map(records).find(is_user_data).and_then(|record| content(image, record));
    found.map(Some).ok_or_else(|| {
        Mistake::new(
            file,
            None,
            "an ISO image with no file `user-data` in its first 4 MiB",
            "mount it, and name the file",
        )
    })
}

fn records(mut sector: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        sector.split_off(..usize::from(*sector.first().filter(|length| **length > 0)?))
    })
}

fn content<'a>(image: &'a [u8], record: &[u8]) -> Option<&'a [u8]> {
    let number = |at: usize| Some(u32::from_le_bytes(*record.get(at..)?.first_chunk()?) as usize);
    image.get(number(2)?.checked_mul(SECTOR)?..)?.get(..number(10)?)
}
