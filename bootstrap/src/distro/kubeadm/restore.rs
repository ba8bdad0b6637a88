//! Founds with a backup's keys and data.

use super::ticket::{self, read_pki};
use super::{
    CONFIG, ETCD_MANIFEST, PKI, config, containerd, data, encryption, etcd_data, etcd_release, launch, steps,
};
use crate::distro::{Encryption, LocalNode, Setup, Source};
use crate::host::{Host, Job};
use anyhow::{Context, Result};
use nodeseed_core::model::backup::Keys;
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::spec::{Version, yaml};
use nodeseed_protocol::random_id;
use std::path::Path;

const FIRST_WITH_BUMP: Version = Version { major: 3, minor: 5, patch: 10, k3s: None };
/// The first Kubernetes whose every release has such an etcd.
pub(super) const FIRST_MINOR_WITH_BUMP: u32 = 29;

pub(super) fn shared_keys(host: &Host, setup: &Setup) -> Result<Keys> {
    let encrypts = encryption::of_this_server(host)? == Encryption::Default;
    ticket::shared_names(data::has_etcd(setup), encrypts)
        .map(|name| Ok((name.into(), read_pki(host, name)?)))
        .collect()
}

pub(super) async fn restore(host: &Host, node: &LocalNode, source: &Source) -> Result<()> {
    launch::halt(host, node).await?;
    let datastore = data::layout(node).datastore.context("this server has no etcd of its own")?;
    let (fresh, log) = (etcd_data(node).join("restoring"), &datastore.contents[0]);
    let old_logs = host.list(log).into_iter().map(|name| log.join(name));
    let mut prepare =
        Vec::from_iter(old_logs.chain([datastore.folder.clone(), fresh.clone()]).map(Step::remove));
    prepare.extend(source.keys.iter().map(|(name, text)| ticket::key_file(name, text)));
    prepare.push(Step::Directory { path: etcd_data(node), mode: 0o700, owner: None });
    // etcd's pod, which nothing runs yet, names its image and its member as the user's settings leave them.
    prepare.extend(steps::configure(node, config::init(node, source.keys.contains_key(encryption::FILE)))?);
    prepare.push(Step::Run(Command::new("kubeadm", &["init", "phase", "etcd", "local", "--config", CONFIG])));
    host.apply(&prepare).await?;
    let pod = yaml::read(host.read(ETCD_MANIFEST)?.unwrap_or_default().as_bytes())?;
    let etcd = &pod["spec"]["containers"][0];
    let image = etcd["image"].as_str().context("etcd's pod names no image")?;

    let mut arguments = Vec::from(["snapshot", "restore"].map(String::from));
    arguments.extend([source.database.display().to_string(), format!("--data-dir={}", fresh.display())]);
    let flags = etcd["command"].as_array().into_iter().flatten().filter_map(|flag| flag.as_str());
    let of_member = ["--name=", "--initial-cluster=", "--initial-advertise-peer-urls="];
    arguments.extend(flags.filter(|flag| of_member.iter().any(|it| flag.starts_with(it))).map(String::from));
    // With a cluster id of its own, it heeds no member of an earlier era.
    arguments.push(format!("--initial-cluster-token={}", random_id()));
    if etcd_release::of_image(image).is_none_or(|release| release >= FIRST_WITH_BUMP) {
        arguments.extend([format!("--bump-revision={}", source.revision_bump), "--mark-compacted".into()]);
    }
    let (scratch, volume) = (source.database.parent().unwrap_or(Path::new("/")), etcd_data(node));
    let job =
        Job { image, programs: &["etcdutl", "etcdctl"], arguments: &arguments, folders: &[scratch, &volume] };
    let task = host.begin("restoring etcd's data".into());
    host.run_job(&config::cri_socket(node), containerd::uses_systemd_cgroups(node), &job).await?;
    drop(task);

    let mut leftovers = vec![fresh.clone(), source.database.clone()];
    if !log.starts_with(&datastore.folder) {
        for name in host.list(fresh.join("member/wal")) {
            host.copy_tree(&fresh.join("member/wal").join(&name), &log.join(name))?;
        }
        leftovers.push(datastore.folder.join("wal"));
    }
    host.rename(fresh.join("member"), &datastore.folder)?;
    host.apply(&Vec::from_iter(leftovers.into_iter().map(Step::remove))).await?;
    register(host, node).await
}

/// Unlike a founding, it makes no key for Secrets, and never starts etcd afresh.
pub(super) async fn register(host: &Host, node: &LocalNode) -> Result<()> {
    launch::init(host, node, host.read(format!("{PKI}/{}", encryption::FILE))?).await
}
