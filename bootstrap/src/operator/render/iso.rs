//! A NoCloud drive: ISO 9660 (ECMA-119) with one directory, and Joliet names since a plain one has no hyphen.

const SECTOR: usize = 2048;
/// After 16 empty sectors: three descriptors, two path tables for each set of names, and a directory for each.
const PATH_TABLES: u32 = 19;
const DIRECTORIES: u32 = 23;
const FILES: u32 = 25;
/// 1 January 1970, so that equal files give an equal image.
const RECORDED: [u8; 7] = [70, 1, 1, 0, 0, 0, 0];

#[derive(Clone, Copy, PartialEq)]
enum Names {
    Plain,
    Joliet,
}

/// `files` are few, and in the order of their names.
pub(super) fn image(label: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let (mut placed, mut end) = (Vec::new(), FILES);
    for (name, bytes) in files {
        placed.push((*name, end, bytes.len() as u32));
        end += bytes.len().div_ceil(SECTOR) as u32;
    }
    // Some readers look ahead past the last file.
    let end = end + 16;
    let mut image = vec![0; end as usize * SECTOR];
    let mut put =
        |sector: u32, bytes: &[u8]| image[sector as usize * SECTOR..][..bytes.len()].copy_from_slice(bytes);
    for names in [Names::Plain, Names::Joliet] {
        let (tables, directory) = (PATH_TABLES + 2 * names as u32, DIRECTORIES + names as u32);
        put(16 + names as u32, &descriptor(names, label, end, tables, directory));
        put(tables, &[&[1, 0][..], &directory.to_le_bytes(), &[1, 0, 0, 0]].concat());
        put(tables + 1, &[&[1, 0][..], &directory.to_be_bytes(), &[0, 1, 0, 0]].concat());
        let dots = [0, 1].map(|name| record(&[name], directory, SECTOR as u32, true));
        let listed = placed.iter().map(|(name, sector, size)| {
            let plain = format!("{}.;1", name.to_uppercase().replace('-', "_"));
            record(&encoded(names, if names == Names::Plain { &plain } else { name }), *sector, *size, false)
        });
        put(directory, &dots.into_iter().chain(listed).collect::<Vec<_>>().concat());
    }
    put(18, b"\xffCD001\x01");
    files.iter().zip(&placed).for_each(|((_, bytes), (_, sector, _))| put(*sector, bytes));
    image
}

fn descriptor(names: Names, label: &str, sectors: u32, tables: u32, directory: u32) -> Vec<u8> {
    let mut bytes = vec![0; SECTOR];
    let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
    let padded = |text: &str, size: usize| encoded(names, &format!("{text:size$}"))[..size].to_vec();
    put(0, &[names as u8 + 1]);
    put(1, b"CD001\x01");
    put(8, &padded("", 32));
    put(40, &padded(label, 32));
    put(80, &both_ways(sectors));
    put(88, if names == Names::Joliet { b"%/E" } else { b"" });
    // One volume in the set, this being the first; and the size of a sector.
    put(120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
    put(132, &both_ways(10));
    put(140, &tables.to_le_bytes());
    put(148, &(tables + 1).to_be_bytes());
    put(156, &record(&[0], directory, SECTOR as u32, true));
    put(190, &padded("", 4 * 128));
    (0..3).for_each(|file| put(702 + 37 * file, &padded("", 36 + usize::from(names == Names::Plain))));
    (0..4).for_each(|date| put(813 + 17 * date, &[b'0'; 16]));
    put(881, &[1]);
    bytes
}

fn record(name: &[u8], sector: u32, size: u32, is_directory: bool) -> Vec<u8> {
    let rest = [u8::from(is_directory) << 1, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut bytes = [&[0, 0][..], &both_ways(sector), &both_ways(size), &RECORDED, &rest, name].concat();
    bytes.resize(bytes.len().next_multiple_of(2), 0);
    bytes[0] = bytes.len() as u8;
    bytes
}

fn both_ways(number: u32) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}

fn encoded(names: Names, text: &str) -> Vec<u8> {
    match names {
        Names::Plain => text.into(),
        Names::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}
