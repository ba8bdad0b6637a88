//! Pulling, against a double of a registry that wants a token and keeps its layers elsewhere.

use crate::machine::{Machine, assert_has};
use crate::web::{Web, response, serve};
use nodeseed_core::model::facts::Arch;
use nodeseed_core::problem::Problem;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const LAYER: &str = "a layer, long enough to be cut in two";
/// Of `me:hunter2`.
const PASSWORD: &str = "Basic bWU6aHVudGVyMg==";

struct Registry {
    name: String,
    index_digest: String,
    store: Web,
}

fn digest(text: &str) -> String {
    format!("sha256:{}", sha256_hex(text))
}

/// Has `app:v1` for arm64 alone. Asked for the layer, it serves `served`.
async fn registry(served: &'static str) -> Registry {
    let config = json!({"architecture": "arm64"}).to_string();
    let manifest =
        json!({"config": {"digest": digest(&config)}, "layers": [{"digest": digest(LAYER)}]}).to_string();
    let entry = |digest, arch| json!({"digest": digest, "platform": {"os": "linux", "architecture": arch}});
    let index =
        json!({"manifests": [entry(digest(""), "s390x"), entry(digest(&manifest), "arm64")]}).to_string();
    let index_digest = digest(&index);
    let documents = BTreeMap::from([
        ("v1".into(), index.clone()),
        ("single".into(), manifest.clone()),
        (digest("another index"), index.clone()),
        (digest(&index), index),
        (digest(&manifest), manifest),
        (digest(&config), config),
    ]);
    let store = Web::start(move |request, _| match request.authorization {
        None => serve(served.as_bytes(), request.from, 20),
        Some(_) => response("400 The token has leaked", b""),
    })
    .await;
    let tokens = Web::start(|request, _| {
        let is_right = request.target == "/token?scope=repository%3Aapp%3Apull&service=double"
            && request.authorization.as_deref() == Some(PASSWORD);
        if is_right { response("200 OK", br#"{"token": "t0ken"}"#) } else { response("401 No", b"") }
    })
    .await;
    let challenge =
        format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{}/token\",service=\"double\"", tokens.url);
    let redirect = format!("307 Elsewhere\r\nLocation: {}/layer", store.url);
    let api = Web::start(move |request, _| match documents.get(request.target.rsplit('/').next().unwrap()) {
        _ if request.authorization.as_deref() != Some("Bearer t0ken") => response(&challenge, b""),
        Some(document) => response("200 OK", document.as_bytes()),
        None if request.target == format!("/v2/app/blobs/{}", digest(LAYER)) => response(&redirect, b""),
        None => response("404 Not Found", b""),
    })
    .await;
    Registry { name: api.url.replace("http://", ""), index_digest, store }
}

impl Registry {
    /// By way of a mirror that has nothing.
    async fn pull(
        &self,
        machine: &Machine,
        reference: &str,
        arch: Arch,
        password: &str,
    ) -> anyhow::Result<()> {
        let (name, asked) = (self.name.clone(), Arc::new(AtomicBool::new(false)));
        let told = asked.clone();
        let empty = Web::start(move |request, _| {
            told.fetch_or(request.target.ends_with(&format!("?ns={name}")), Ordering::Relaxed);
            response("404 Not Found", b"")
        })
        .await;
        let is_cached = !machine.host.list("/images").is_empty();
        let registries = serde_json::from_value(json!({
            "mirrors": {"*": {"endpoints": [empty.url]}},
            "configs": {&self.name: {"username": "me", "password": password}},
        }))?;
        let image = format!("{}/app{reference}", self.name).parse()?;
        let pulled =
            nodeseed::registry::pull(&machine.host, &image, arch, &registries, "/images".as_ref()).await;
        assert!(is_cached || asked.load(Ordering::Relaxed), "the mirror was not told whose image it is");
        pulled
    }
}

#[tokio::test]
async fn an_image_becomes_one_archive_under_its_tag_and_its_digest() {
    let (machine, registry) = (Machine::new(), registry(LAYER).await);
    let pinned = format!(":v1@{}", registry.index_digest);
    for _ in 0..2 {
        registry.pull(&machine, &pinned, Arch::Arm64, "hunter2").await.unwrap();
    }
    assert_eq!(registry.store.offsets("layer"), [None, Some(20)], "it resumes, and pulls only once");

    let [file] = machine.host.list("/images").try_into().unwrap();
    let mut archive = tar::Archive::new(std::fs::File::open(machine.path("/images").join(file)).unwrap());
    let mut files = BTreeMap::new();
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let text = files.entry(entry.path().unwrap().display().to_string()).or_default();
        entry.read_to_string(text).unwrap();
    }
    let blob = |of: &Value| &files[&format!("blobs/{}", of["digest"].as_str().unwrap().replace(':', "/"))];
    let index: Value = serde_json::from_str(&files["index.json"]).unwrap();
    let names = [0, 1].map(|n| &index["manifests"][n]["annotations"]["io.containerd.image.name"]);
    assert_eq!(
        names,
        [":v1", &pinned[3..]].map(|end| json!(format!("{}/app{end}", registry.name))).each_ref()
    );
    let manifest: Value = serde_json::from_str(blob(&index["manifests"][1])).unwrap();
    assert_eq!(blob(&manifest["layers"][0]), LAYER);
}

#[tokio::test]
async fn what_is_wrong_is_named_and_leaves_no_archive() {
    let forged = format!("@{}", digest("another index"));
    for (layer, reference, arch, password, cause) in [
        ("another layer", ":v1", Arch::Arm64, "hunter2", "the published checksum is"),
        (LAYER, &forged, Arch::Arm64, "hunter2", "its manifest has another digest"),
        (LAYER, ":v1", Arch::Amd64, "hunter2", "not built for amd64"),
        (LAYER, ":single", Arch::Amd64, "hunter2", "and not for amd64"),
        (LAYER, ":v2", Arch::Arm64, "hunter2", "its registry: http"),
        (LAYER, ":v1", Arch::Arm64, "wrong", "answered 401"),
    ] {
        let machine = Machine::new();
        let error = registry(layer).await.pull(&machine, reference, arch, password).await.unwrap_err();
        assert_has(&Problem::of(&error).cause, cause);
        assert!(!machine.host.list("/images").iter().any(|name| name.ends_with(".tar")), "{cause}");
    }
}
