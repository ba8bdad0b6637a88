use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use k3s_double::mirror::{Faults, Mirror};
use k3s_double::release;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

fn mirror(faults: Faults) -> (TempDir, Mirror) {
    let base = tempfile::tempdir().unwrap();
    let digits = base.path().join("digits");
    fs::write(&digits, "0123456789").unwrap();
    release::lay_out(base.path(), "v1.34.3+k3s1", &digits).unwrap();
    release::set_channel(base.path(), "stable", "v1.34.3+k3s1").unwrap();
    let mirror = Mirror::start(([127, 0, 0, 1], 0).into(), base.path(), faults).unwrap();
    (base, mirror)
}

/// The head and the body of the response.
fn get(mirror: &Mirror, path: &str, headers: &str) -> (String, String) {
    let mut stream = TcpStream::connect(mirror.address()).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: mirror\r\n{headers}\r\n").unwrap();
    let mut response = Vec::new();
    stream.read_to_end(&mut response).unwrap();
    let response = String::from_utf8_lossy(&response);
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.to_owned(), body.to_owned())
}

#[test]
fn every_listed_asset_matches_its_checksum() {
    let (_base, mirror) = mirror(Faults::default());
    for (architecture, binary) in [("amd64", "k3s"), ("arm64", "k3s-arm64"), ("arm", "k3s-armhf")] {
        let (_, list) = get(&mirror, &format!("/v1.34.3%2Bk3s1/sha256sum-{architecture}.txt"), "");
        assert!(list.lines().count() > 1 && list.ends_with(&format!("  {binary}\n")), "{list}");
        for (digest, name) in list.lines().map(|line| line.split_once("  ").unwrap()) {
            let (_, content) = get(&mirror, &format!("/v1.34.3+k3s1/{name}"), "");
            assert_eq!(hex::encode(Sha256::digest(content)), digest, "{name}");
        }
    }
}

#[test]
fn a_channel_redirects_to_its_version() {
    let (_base, mirror) = mirror(Faults::default());
    assert!(get(&mirror, "/channels/stable", "").0.contains("Location: /tag/v1.34.3%2Bk3s1\r\n"));
    assert!(get(&mirror, "/channels/other", "").0.contains("404"));
}

#[test]
fn a_cut_download_can_be_resumed() {
    let (_base, mirror) = mirror(Faults { cut_first: 2, ..Faults::default() });
    let (head, body) = get(&mirror, "/digits", "");
    assert!(head.contains("Content-Length: 10"), "{head}");
    assert_eq!(body, "01234");
    assert_eq!(get(&mirror, "/digits", "range: bytes=5-\r\n").1, "56");
    let (head, body) = get(&mirror, "/digits", "Range: bytes=7-\r\n");
    assert!(head.contains("206") && head.contains("bytes 7-9/10"), "{head}");
    assert_eq!(body, "789");
    assert!(get(&mirror, "/digits", "Range: bytes=10-\r\n").0.contains("416"));
    assert_eq!(mirror.requests()[1].range.as_deref(), Some("bytes=5-"));
}

#[test]
fn a_file_is_corrupted_once() {
    let (_base, mirror) = mirror(Faults { corrupt_once: Some("digits".into()), ..Faults::default() });
    assert_eq!(get(&mirror, "/digits", "").1, "012345678\u{fffd}");
    assert_eq!(get(&mirror, "/digits", "").1, "0123456789");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_released_double_reports_the_version_of_its_release() {
    let base = tempfile::tempdir().unwrap();
    let double = env!("CARGO_BIN_EXE_k3s-double").as_ref();
    let released = release::lay_out(base.path(), "v1.35.0+k3s2", double).unwrap().join("k3s");
    let script = r#"chmod +x "$0" && "$0" --version"#;
    let output = Command::new("sh").args(["-c", script]).arg(released).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.starts_with("k3s version v1.35.0+k3s2 (") && printed.lines().count() == 2, "{printed}");
}
