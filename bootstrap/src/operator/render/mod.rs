//! The files that follow from `cluster.yaml`, the root key and the options, and from nothing else.

mod cloud_init;
mod insertion;
mod ipxe;
mod iso;
mod merge;
mod output;
pub(crate) mod paths;
mod payload;
pub(crate) mod record;
mod unrecorded;

pub(crate) use merge::Own;
pub(crate) use output::{Inputs, Output, Scope};
pub(crate) use payload::Download;

use super::directory::{ClusterDir, SCHEMA_FILE, SEED_FILE};
use crate::cloud::Platform;
use crate::host::write_atomically;
use anyhow::Context;
use anyhow::ensure;
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::schema::{API_VERSION, Kind};
use nodeseed_core::spec::{Install, ListedMachine, MACHINES, Spec};
use nodeseed_core::spec::{Mistakes, yaml};
use nodeseed_protocol::PublicKey;
use nodeseed_protocol::sha256_hex;
use nodeseed_protocol::text;
use payload::Payload;
use record::Record;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Stands where a pool's name does, for the machine that runs the seed. No pool may have this name.
pub(crate) const SEED: &str = "seed";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Format {
    /// POOL.user-data, for cloud-init
    #[default]
    CloudConfig,
    /// POOL.ign, for Flatcar and Fedora CoreOS
    Ignition,
    /// POOL.bu, to be compiled to Ignition
    Butane,
    /// POOL.mime, multipart user-data for cloud-init
    Mime,
    /// POOL.ipxe, and the POOL.user-data that it points at
    Ipxe,
    /// POOL.iso, a NoCloud drive
    NocloudIso,
}

#[derive(Default)]
pub(crate) struct Options {
    /// With none: a cloud-config, or MIME where `own` cannot be added to.
    pub format: Option<Format>,
    pub own: Option<Own>,
    pub download: Option<Download>,
    /// Where the files will be served from, if they will.
    pub url: Option<String>,
    /// For Ignition: the iPXE script that is to point at it.
    pub boot: Option<Own>,
}

/// A file's name and content.
pub(crate) type File = (String, Vec<u8>);

/// What a cluster directory always has.
pub(crate) fn files(cluster: &ClusterDir) -> anyhow::Result<Vec<File>> {
    let mut files = vec![seed_file(cluster)?];
    for pool in [SEED].into_iter().chain(cluster.spec.pools_or_default().keys().map(String::as_str)) {
        files.extend(files_of(cluster, pool, &Options::default())?);
    }
    Ok(files)
}

/// Stands where a pool's name does, for the one script of the spec's `machines`. It is only ever served.
pub(crate) fn rack(cluster: &ClusterDir) -> Option<&'static str> {
    (!cluster.spec.machines.is_empty()).then_some(MACHINES)
}

fn seed_file(cluster: &ClusterDir) -> anyhow::Result<File> {
    Ok((SEED_FILE.into(), yaml::write(&seed_config(cluster)?).into_bytes()))
}

/// Writes `seed.yaml`, and every rendering that the directory remembers.
pub fn write(cluster: &ClusterDir) -> anyhow::Result<Vec<PathBuf>> {
    let _lock = lock(cluster)?;
    let output = remembered(cluster)?;
    cluster.ignore_secrets()?;
    output.notes.iter().for_each(|note| crate::log::say(note));
    output.write()
}

/// Fails where `write` would refuse, and writes nothing.
pub(crate) fn check(cluster: &ClusterDir) -> anyhow::Result<()> {
    remembered(cluster).map(drop)
}

/// What `change` names, by file name. With no pool named, that is `seed.yaml` too.
pub(crate) fn texts(
    cluster: &ClusterDir,
    record: &Record,
    change: &record::Change,
    inputs: &Inputs,
) -> anyhow::Result<BTreeMap<String, String>> {
    let pools = Some(change.pools.clone()).filter(|pools| !pools.is_empty());
    let mut files = Vec::from_iter(
        (pools.is_none() || change.pools.contains(&SEED.into())).then(|| seed_file(cluster)).transpose()?,
    );
    let is_served = change.url.is_some();
    for pool in pools.unwrap_or_else(|| {
        cluster
            .spec
            .pools_or_default()
            .into_keys()
            .chain(rack(cluster).filter(|_| is_served).map(Into::into))
            .collect()
    }) {
        let rendering =
            record.in_force(&change.out, change.format, Some(&pool)).context("no such rendering")?;
        output::check_options(rendering)?;
        files.extend(files_of(cluster, &pool, &inputs.options(cluster, rendering)?)?);
    }
    let binary = || BadInput("--json holds only text; leave it out for an ISO image".into());
    ensure!(change.format != Some(Format::NocloudIso), binary());
    files.into_iter().map(|(name, bytes)| Ok((name, text::decode(&bytes)?.into_owned()))).collect()
}

fn remembered(cluster: &ClusterDir) -> anyhow::Result<Output> {
    let record = Record::read(&cluster.path)?;
    Output::of(cluster, &record, &record, Scope::All, &Inputs::default())
}

/// Two runs at once take turns, so that neither loses what the other has recorded.
pub(crate) fn lock(cluster: &ClusterDir) -> anyhow::Result<std::fs::File> {
    let locked = std::fs::File::open(&cluster.path).and_then(|dir| dir.lock().map(|()| dir));
    locked.with_context(|| format!("cannot lock {}", cluster.path.display()))
}

/// For editors, which the first line of `cluster.yaml` sends to it.
pub(crate) fn write_schema(dir: &Path) -> anyhow::Result<PathBuf> {
    let path = dir.join(SCHEMA_FILE);
    write_atomically(&path, 0o644, format!("{:#}\n", Kind::Cluster.schema()).as_bytes()).map(|()| path)
}

/// The files of one pool, or of [`SEED`].
pub(crate) fn files_of(cluster: &ClusterDir, pool: &str, options: &Options) -> anyhow::Result<Vec<File>> {
    let is_seed = pool == SEED;
    let document =
        if is_seed { seed_config(cluster)? } else { node_document(cluster, pool, options.url.as_deref()) };
    let text = yaml::write(&document);
    let payload = Payload { text, is_seed, download: options.download.as_ref() };
    let additions = payload.cloud_config()?;
    let lists = additions.iter().map(|(keys, items)| (keys[0].to_owned(), json!(items)));
    let alone = format!("#cloud-config\n{}", yaml::write(&Value::Object(lists.collect())));
    let own = options.own.as_ref();
    let cloud_config = || own.map_or_else(|| Ok(alone.clone()), |own| own.with_cloud_config(&additions));
    let multipart = || Own::multipart(own, &additions, &alone);
    let for_cloud_init = || cloud_config().or_else(|_| multipart());
    let url = options.url.as_deref().unwrap_or_default();
    let file = |ending: &str, text: String| vec![(format!("{pool}.{ending}"), text.into_bytes())];
    let files = match options.format {
        None => for_cloud_init().map(|text| file("user-data", text)),
        Some(Format::CloudConfig) => cloud_config().map(|text| file("user-data", text)),
        Some(Format::Mime) => multipart().map(|text| file("mime", text)),
        // 3.3.0 is the lowest version that Butane makes for Flatcar.
        Some(Format::Ignition) => (own.unwrap_or(&Own::of("", r#"{"ignition": {"version": "3.3.0"}}"#)))
            .with_ignition(&payload.ignition())
            .and_then(|text| {
                let script =
                    options.boot.as_ref().map(|own| ipxe::ignition_script(own, url, &format!("{pool}.ign")));
                let script = script.transpose()?.map(|script| file("ipxe", script));
                Ok([file("ign", text), script.unwrap_or_default()].concat())
            }),
        Some(Format::Butane) => (own.unwrap_or(&Own::of("", "variant: flatcar\nversion: 1.0.0\n")))
            .with_butane(&payload.butane())
            .map(|text| file("bu", text)),
        Some(Format::Ipxe) => ipxe::script(own, url, &format!("{pool}.user-data"), alone.as_bytes())
            .map(|script| [file("ipxe", script), file("user-data", alone.clone())].concat()),
        Some(Format::NocloudIso) => for_cloud_init().map(|text| {
            // cloud-init writes files again only for a new instance id.
            let meta_data = format!("instance-id: nodeseed-{}\n", &sha256_hex(&text)[..16]);
            let image =
                iso::image("CIDATA", &[("meta-data", meta_data.as_bytes()), ("user-data", text.as_bytes())]);
            vec![(format!("{pool}.iso"), image)]
        }),
    };
    let reservations = (pool == MACHINES && cluster.spec.role_of(pool).is_none())
        .then(|| file("dnsmasq", reservations(&cluster.spec)));
    Ok([files.map_err(Mistakes::from)?, reservations.unwrap_or_default()].concat())
}

/// Names the clouds that would refuse this user-data.
pub(crate) fn size_warning((name, bytes): &File) -> Option<String> {
    let passed = Platform::ALL.into_iter().filter(|platform| bytes.len() > platform.user_data_limit());
    let passed: Vec<_> =
        passed.map(|platform| format!("{} ({})", platform.name(), platform.user_data_limit())).collect();
    let cause = format!("{name} has {} bytes, past the limit of {}", bytes.len(), passed.join(", "));
    let fix = "move large files into the image; for cloud-init, gzip may be enough";
    (!passed.is_empty() && !name.ends_with(".iso")).then(|| format!("{cause}\nfix: {fix}"))
}

fn seed_config(cluster: &ClusterDir) -> anyhow::Result<Value> {
    let url = url::Url::parse(cluster.seed_url()).context("seed.url")?;
    let keyring = cluster.keyring();
    Ok(json!({
        "apiVersion": API_VERSION,
        "kind": "Seed",
        "listen": format!("[::]:{}", url.port().unwrap_or(443)),
        "tls": {"key": cluster.seed_tls_key().serialize_pem().replace('\r', "")},
        "clusters": [{
            "name": cluster.spec.name,
            "id": cluster.root.id(),
            "verifyingKey": keyring.server.verifier().to_string(),
            "adminBearerHash": sha256_hex(cluster.root.admin_bearer()),
            "serverBearerHash": keyring.server.bearer_hash(),
            "agentBearerHash": keyring.agent.bearer_hash(),
        }],
    }))
}

/// For dnsmasq's `dhcp-hostsfile`, which it reads again on SIGHUP.
fn reservations(spec: &Spec) -> String {
    let line = |machine: &ListedMachine| {
        let address = machine.address.map(|it| if it.is_ipv4() { it.to_string() } else { format!("[{it}]") });
        let rest =
            Vec::from_iter(address.into_iter().chain(machine.name.as_ref().map(|name| name.to_lowercase())));
        machine.mac.as_ref().filter(|_| !rest.is_empty()).map(|mac| format!("{mac},{}\n", rest.join(",")))
    };
    spec.machines.iter().filter_map(line).collect()
}

/// `url` is where it will be served from. For [`MACHINES`] it has neither a role nor a pool.
fn node_document(cluster: &ClusterDir, pool: &str, url: Option<&str>) -> Value {
    let (spec, keys, role) = (&cluster.spec, cluster.keyring(), cluster.spec.role_of(pool));
    let mut document = json!({"apiVersion": API_VERSION, "kind": "Node"});
    if let Some(role) = role {
        (document["role"], document["pool"]) = (json!(role), json!(pool));
    }
    let key = match (spec.pool(pool).key, role) {
        (Some(reference), _) => json!(reference),
        (None, Some(role)) if !spec.admits(pool, url.is_some()) => json!(keys.of(role).expose()),
        _ => {
            let disks = spec.disk_choices(role.map(|_| pool));
            if let Some(from) = url.filter(|_| !disks.is_empty()) {
                document["install"] = json!(Install { from: from.into(), disks });
            }
            json!(PublicKey::of(&keys.server).to_string())
        }
    };
    document["seed"] = json!({"url": cluster.seed_url(), "pins": cluster.seed_pins(), "key": key});
    if let Some(seed) = cluster.spec.seed.as_ref().filter(|seed| !seed.fallback_urls.is_empty()) {
        document["seed"]["fallbackUrls"] = json!(seed.fallback_urls);
    }
    document
}
