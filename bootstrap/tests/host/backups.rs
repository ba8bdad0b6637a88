//! A backup's file, and the stores that keep it.

use nodeseed::backup::file::{self, Checker, Contents};
use nodeseed::backup::store::{self, Store};
use nodeseed::host::Host;
use nodeseed_core::model::backup::{About, DatastoreKind, FORMAT, Manifest, Server};
use nodeseed_core::rules::restore::misfit;
use nodeseed_core::spec::{DistributionName, Keep, Spec};
use nodeseed_protocol::{Edition, RoleKey, RootKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, PermissionsExt};

const DATA: &[u8] = b"the datastore's own bytes";

fn key(root: u8) -> RoleKey {
    RootKey::from_bytes([root; 32]).keyring(0, 0).server
}

fn spec(more: Value) -> Spec {
    let mut spec = json!({"name": "demo", "distribution": "kubeadm", "version": "v1.34.3"});
    nodeseed_core::spec::yaml::merge(&mut spec, &more);
    serde_json::from_value(spec).unwrap()
}

fn draft(revision: u64) -> Manifest {
    Manifest {
        format: FORMAT,
        name: "demo".into(),
        cluster: "sha256:ca".into(),
        edition: Edition { era: 1, revision: 2 },
        revision,
        distribution: DistributionName::Kubeadm,
        version: "v1.34.3".parse().unwrap(),
        datastore: DatastoreKind::Etcd,
        time: jiff::Timestamp::from_second(1_800_000_000 + revision as i64).unwrap(),
        sha256: String::new(),
        bytes: 0,
    }
}

fn packed(draft: Manifest) -> (Manifest, File) {
    let (mut data, out) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    data.write_all(DATA).unwrap();
    let about = About {
        spec: json!({"token": "in-the-spec"}),
        servers: vec![Server::at([10, 0, 0, 1].into())],
        ..About::default()
    };
    let keys = [("etcd/ca.key".into(), "the-authoritys-key".into())].into();
    (file::pack(&key(1), draft, Contents { about, keys, datastore: Some(data) }, &out).unwrap(), out)
}

fn bytes(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn check(bytes: &[u8], piece: usize, key: &RoleKey) -> Result<(Manifest, About), String> {
    let mut checker = Checker::new(key);
    bytes
        .chunks(piece)
        .try_for_each(|piece| checker.feed(piece))
        .and_then(|()| checker.finish())
        .map_err(|error| error.to_string())
}

fn opens_whole(file: &File) {
    let (manifest, about) = check(&bytes(file), 7, &key(1)).unwrap();
    assert_eq!(manifest.id().to_string(), "20270115T080005Z-10b69b4b-e1.2-r5");
    assert_eq!(
        (about.spec, about.servers[0].to_string()),
        (json!({"token": "in-the-spec"}), "10.0.0.1".into())
    );
    let folder = tempfile::tempdir().unwrap();
    let keys = file::unpack(file, &manifest, &key(1), folder.path()).unwrap();
    assert_eq!(
        (&*keys["etcd/ca.key"], &*fs::read(folder.path().join("snapshot.db")).unwrap()),
        ("the-authoritys-key", DATA)
    );
}

#[test]
fn data_that_does_not_compress_does_not_grow() {
    let (mut data, out) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    for number in 0..30_000u32 {
        data.write_all(&Sha256::digest(number.to_le_bytes())).unwrap();
    }
    let length = data.metadata().unwrap().len();
    let contents = Contents { about: About::default(), keys: Default::default(), datastore: Some(data) };
    let stored = file::pack(&key(1), draft(5), contents, &out).unwrap().bytes;
    assert!((length..length + length / 100).contains(&stored), "{stored} of {length}");
}

#[test]
fn a_backup_opens_whole_and_shows_nothing_without_its_key() {
    let (_, file) = packed(draft(5));
    opens_whole(&file);
    let text = String::from_utf8_lossy(&bytes(&file)).into_owned();
    assert!(
        ["in-the-spec", "authoritys", "datastore's", "10.0.0.1"].iter().all(|secret| !text.contains(secret))
    );
    assert!(check(&bytes(&file), 100, &key(2)).err().unwrap().contains("another cluster"));
}

/// Never change that file.
#[test]
fn format_1_stays_readable_and_a_later_one_is_named() {
    opens_whole(&File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/format-1.backup")).unwrap());
    let (_, later) = packed(Manifest { format: 2, ..draft(5) });
    assert!(check(&bytes(&later), 999, &key(1)).err().unwrap().contains("format 2"));
}

#[test]
fn no_byte_can_be_changed_added_or_taken_away() {
    let (whole, key) = (bytes(&packed(draft(5)).1), key(1));
    for index in (0..whole.len()).step_by(13) {
        let mut altered = whole.clone();
        altered[index] ^= 1;
        assert!(check(&altered, 4096, &key).is_err(), "byte {index}");
        assert_eq!(check(&whole[..index], 4096, &key).err().unwrap(), "it is cut short");
    }
    assert!(check(&[&whole[..], &[0]].concat(), 4096, &key).is_err());
}

#[test]
fn only_a_backup_that_the_cluster_can_run_on_fits() {
    for (more, words) in [
        (json!({"version": "v1.34.0"}), None),
        (json!({"version": "v1.35.1"}), None),
        (json!({"version": "v1.33.9"}), Some("newer than v1.33.9")),
        (json!({"version": "v1.36.0"}), Some("too old")),
        (json!({"name": "other"}), Some("another cluster")),
    ] {
        let cause = misfit(&draft(5), &spec(more)).map(|problem| problem.cause);
        assert!(
            cause.as_ref().map(|cause| cause.contains(words.unwrap())) == words.map(|_| true),
            "{cause:?}"
        );
    }
}

#[tokio::test]
async fn a_damaged_or_renamed_backup_is_passed_over_and_pruning_spares_strangers() {
    let (root, spec) = (tempfile::tempdir().unwrap(), spec(json!({"backup": {"to": ["/srv/backups"]}})));
    let stores = Store::all(&spec.backup_places(), &spec, &Host::at(root.path()), None).unwrap();
    let path = |revision| root.path().join("srv/backups").join(draft(revision).id().file_name());
    for revision in 1..=4 {
        let (manifest, file) = packed(draft(revision));
        stores[0].keep(&manifest.id(), &file, &key(1)).await.unwrap();
    }
    assert_eq!(path(1).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::copy(path(1), path(9)).unwrap();
    File::options().write(true).open(path(4)).unwrap().write_all_at(b"x", 5200).unwrap();
    let (listed, passed) = (store::list_all(&stores).await.unwrap(), std::cell::Cell::new(0));
    let good = store::first_good(listed, &key(1), &|_, _| {}, |_| passed.set(passed.get() + 1))
        .await
        .unwrap()
        .unwrap()
        .0;
    assert_eq!((good.revision, passed.get()), (3, 2));

    let strangers = path(1).with_file_name("notes.backup");
    fs::write(&strangers, "").unwrap();
    let left = stores[0].prune(&good.id(), Keep { last: Some(1), daily: Some(0) }).await.unwrap();
    assert_eq!(std::collections::BTreeSet::from_iter(left.iter().map(|id| id.revision)), [3, 9].into());
    assert!(strangers.exists() && path(3).exists() && !path(2).exists());
}
