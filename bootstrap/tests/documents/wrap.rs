//! Wraps a document as other people's tools do.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use std::io::Write;

pub const SCRIPT: &str = "#!/bin/sh\ncat /etc/nodeseed/config.yaml: [\n";

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// In lines of 76, as the `base64` command writes it.
pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().chunks(57).map(|line| BASE64_STANDARD.encode(line) + "\n").collect()
}

/// Each entry is the rest of one that writes our file.
pub fn cloud_config(entries: &[String]) -> String {
    let ours: String =
        entries.iter().map(|entry| format!("- path: /etc/nodeseed/config.yaml\n  {entry}\n")).collect();
    format!("#cloud-config\nwrite_files:\n- {{path: /etc/other, encoding: b64, content: '!'}}\n{ours}")
}

pub fn literal(text: &str) -> String {
    format!("content: |\n    {}", text.replace('\n', "\n    "))
}

/// Each part is its header lines and its body.
pub fn multipart(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let boundary = format!("b{}", parts.iter().map(|(_, body)| body.len()).sum::<usize>());
    let mut bytes =
        format!("MIME-Version: 1.0\nContent-Type: multipart/mixed;\n boundary=\"{boundary}\"\n\n")
            .into_bytes();
    for (headers, body) in parts {
        bytes.extend([format!("--{boundary}\n{headers}\n\n").as_bytes(), body, b"\n"].concat());
    }
    [bytes, format!("--{boundary}--\n").into()].concat()
}

/// One level of wrapping, whatever it wraps.
#[derive(Clone, Copy, Debug)]
pub enum Wrapping {
    Gzip,
    Base64,
    Mime,
    MimeInBase64,
    Archive,
    WriteFiles,
    Ignition2,
    Ignition3,
    IgnitionMerge,
}

impl Wrapping {
    pub const ALL: [Self; 9] = [
        Self::Gzip,
        Self::Base64,
        Self::Mime,
        Self::MimeInBase64,
        Self::Archive,
        Self::WriteFiles,
        Self::Ignition2,
        Self::Ignition3,
        Self::IgnitionMerge,
    ];

    pub fn around(self, bytes: &[u8]) -> Vec<u8> {
        let script = ("Content-Type: text/x-shellscript", SCRIPT.as_bytes());
        let packed = || BASE64_STANDARD.encode(gzip(bytes));
        let path = "/etc/nodeseed/config.yaml";
        let ignition =
            |version: &str, file| json!({"ignition": {"version": version}, "storage": {"files": [file]}});
        let resource = || json!({"source": format!("data:;base64,{}", packed()), "compression": "gzip"});
        match self {
            Self::Gzip => gzip(bytes),
            Self::Base64 => base64(bytes).into(),
            Self::Mime => multipart(&[("Content-Type: text/plain", bytes), script]),
            Self::MimeInBase64 => {
                multipart(&[script, ("Content-Transfer-Encoding: BASE64", base64(bytes).as_bytes())])
            }
            Self::Archive => {
                let entry = json!({"type": "text/plain", "content": null});
                let content =
                    format!("{{type: text/plain, content: !!binary {}}}", BASE64_STANDARD.encode(bytes));
                format!("#cloud-config-archive\n- {}\n- {entry}\n- {content}\n", json!(SCRIPT)).into()
            }
            Self::WriteFiles => cloud_config(&[format!("encoding: gz+b64\n  content: {}", packed())]).into(),
            Self::Ignition2 => {
                let escaped: String = bytes.iter().map(|byte| format!("%{byte:02X}")).collect();
                let contents = json!({"source": format!("data:,{escaped}")});
                ignition("2.2.0", json!({"filesystem": "root", "path": path, "contents": contents}))
                    .to_string()
                    .into()
            }
            Self::Ignition3 => {
                format!("{:#}", ignition("3.4.0", json!({"path": path, "contents": resource()}))).into()
            }
            Self::IgnitionMerge => {
                json!({"ignition": {"version": "3.3.0", "config": {"merge": [resource()]}}})
                    .to_string()
                    .into()
            }
        }
    }
}
