//! containerd's configuration: the image's, with what the kubelet needs and what the user has set laid over it.

use super::{registries, settings};
use crate::distro::containerd::{self, CRI, MARK};
use crate::distro::{Installed, LocalNode, Setup};
use crate::host::Host;
use anyhow::{Result, ensure};
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::spec::{Cni, Registries};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(crate) const CONFIG: &str = "/etc/containerd/config.toml";
const IMAGES_COPY: &str = "/etc/containerd/config.toml.before-nodeseed";
const DROP_INS: &str = "/etc/containerd/conf.d";
const CNI_PLUGINS: &str = "/opt/cni/bin";
/// Flatcar's unit starts containerd with this file, unless a variable names another.
const FLATCARS_CONFIG: &str = "/usr/share/containerd/config.toml";

/// The files that `steps` goes by.
pub(super) fn present_files(host: &Host) -> Result<BTreeMap<String, String>> {
    let drop_ins = host
        .list(DROP_INS)
        .into_iter()
        .map(|name| format!("{DROP_INS}/{name}"))
        .filter(|path| is_drop_in(path));
    let hosts = host
        .list(registries::HOSTS)
        .into_iter()
        .map(|name| format!("{}/{name}/hosts.toml", registries::HOSTS));
    let mut files = BTreeMap::new();
    for path in [CONFIG, IMAGES_COPY, FLATCARS_CONFIG].map(String::from).into_iter().chain(drop_ins) {
        files.extend(host.read(&path)?.map(|text| (path, text)));
    }
    files.extend(
        hosts
            .filter_map(|path| Some((path.clone(), host.read(&path).ok()??)))
            .filter(|(_, text)| text.starts_with(MARK)),
    );
    Ok(files)
}

fn is_drop_in(path: &str) -> bool {
    path.strip_prefix(DROP_INS).is_some_and(|name| name.starts_with('/') && name.ends_with(".toml"))
}

pub(crate) fn uses_systemd_cgroups(setup: &Setup) -> bool {
    settings(setup).kubelet.get("cgroupDriver").is_none_or(|driver| driver == "systemd")
}

pub(crate) fn image_repository(setup: &Setup) -> String {
    let settings = settings(setup);
    let passed = settings.cluster.get("imageRepository").and_then(|given| given.as_str()).map(String::from);
    passed.or(settings.image_repository).unwrap_or_else(|| "registry.k8s.io".into())
}

pub(crate) fn sandbox_image(node: &LocalNode) -> String {
    let pause = match node.version.minor {
        ..26 => "3.8",
        26..31 => "3.9",
        31..34 => "3.10",
        34..36 => "3.10.1",
        _ => "3.10.2",
    };
    format!("{}/pause:{pause}", image_repository(node))
}

pub(crate) fn has_passwords(setup: &Setup) -> bool {
    setup.spec.registries.configs.values().any(|access| access.password.is_some())
}

fn has_kubelets_driver(config: &Value, setup: &Setup) -> bool {
    let runtimes =
        config.pointer(&format!("{}/containerd", containerd::places(config).0)).unwrap_or(&Value::Null);
    let usual = runtimes["default_runtime_name"].as_str().unwrap_or("runc");
    let runtime = &runtimes["runtimes"][usual];
    let is_like_runc = runtime["runtime_type"].as_str().is_none_or(|kind| kind.contains(".runc."));
    !is_like_runc || (runtime["options"]["SystemdCgroup"] == true) == uses_systemd_cgroups(setup)
}

fn has_cri(config: &Value) -> bool {
    config["disabled_plugins"].as_array().into_iter().flatten().all(|name| name != "cri" && name != CRI)
}

/// Where this configuration has containerd look for network plugins, if that is not where pod networks put theirs.
fn other_cni_folder(config: &Value) -> Option<&str> {
    let folder = config.pointer(&format!("{}/cni/bin_dir", containerd::places(config).0))?.as_str();
    folder.filter(|folder| !folder.is_empty() && folder.trim_end_matches('/') != CNI_PLUGINS)
}

/// What the image came with. One that cannot be read is of no use to containerd either.
fn of_image(installed: &Installed) -> Option<Value> {
    let mut texts = [CONFIG, IMAGES_COPY].into_iter().filter_map(|path| installed.files.get(path));
    containerd::parse(CONFIG, texts.find(|text| !text.starts_with(MARK))?).ok()
}

/// With no pod network of ours, the image's own network plugins may stay in use.
pub(super) fn has_own_cni_plugins(setup: &Setup, installed: &Installed) -> bool {
    setup.spec.cni == Some(Cni::None)
        && of_image(installed).is_some_and(|image| other_cni_folder(&image).is_some())
}

pub(crate) fn steps(node: &LocalNode, installed: &Installed) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    if installed.files.contains_key(FLATCARS_CONFIG) {
        let drop_in = format!("[Service]\nEnvironment=CONTAINERD_CONFIG={CONFIG}\n");
        steps.push(Step::file(
            "/etc/systemd/system/containerd.service.d/10-nodeseed-config.conf",
            0o644,
            drop_in,
        ));
    }
    let given = node.pool.files.iter().filter_map(|file| Some((file.path.to_str()?, file.content.expose())));
    let given = BTreeMap::from_iter(given.filter(|(path, _)| *path == CONFIG || is_drop_in(path)));
    let (image, present) =
        (of_image(installed), installed.files.get(CONFIG).filter(|text| !text.starts_with(MARK)));
    let has_registries = node.spec.registries != Registries::default();
    // Distributions' defaults turn CRI off, or choose a cgroup driver that makes pods restart for ever.
    let suits_kubelet = |image: &Value| {
        has_cri(image)
            && has_kubelets_driver(image, node)
            && (other_cni_folder(image).is_none() || has_own_cni_plugins(node, installed))
    };
    if present.and(image.as_ref()).is_some_and(suits_kubelet)
        && given.is_empty()
        && node.pool.containerd.is_empty()
        && !has_registries
    {
        return Ok(steps);
    }
    steps.extend(present.map(|text| Step::private_file(IMAGES_COPY, text)));

    let mut drop_ins =
        BTreeMap::from_iter(installed.files.iter().map(|(path, text)| (path.as_str(), text.as_str())));
    drop_ins.extend(given.clone());
    drop_ins.retain(|path, _| is_drop_in(path));
    let mut layers = vec![without_obstacles(image.unwrap_or(json!({})))];
    layers.push(ours(node, installed, &layers[0]));
    for (path, text) in given.get_key_value(CONFIG).into_iter().chain(&drop_ins) {
        layers.push(containerd::parse(path, text)?);
    }
    layers.push(containerd::of_pool(&node.pool.containerd)?);
    let text = containerd::text(&checked(containerd::merged(layers), node, has_registries)?)?;
    // What is not ours may hold a password too.
    let is_private = has_passwords(node) || !given.is_empty() || text.contains("password");
    steps.push(if is_private { Step::private_file(CONFIG, text) } else { Step::file(CONFIG, 0o644, text) });
    let written = installed.files.keys().filter(|path| path.starts_with(registries::HOSTS));
    Ok([steps, registries::steps(&node.spec.registries, written)].concat())
}

fn without_obstacles(mut image: Value) -> Value {
    if let Some(disabled) = image.get_mut("disabled_plugins").and_then(Value::as_array_mut) {
        disabled.retain(|name| name != CRI && name.as_str().is_some_and(|name| name.contains('.')));
    }
    image
}

/// SELinux stays off for pods: kubeadm's static pods could not read their host paths under it.
fn ours(node: &LocalNode, installed: &Installed, image: &Value) -> Value {
    let runc = json!({"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": uses_systemd_cgroups(node)}});
    let mut cri = json!({"sandbox_image": sandbox_image(node), "containerd": {"runtimes": {"runc": runc}}});
    if other_cni_folder(image).is_some() && !has_own_cni_plugins(node, installed) {
        cri["cni"]["bin_dir"] = CNI_PLUGINS.into();
    }
    cri["registry"] = registries::settings(&node.spec.registries);
    if node.spec.registries == Registries::default() {
        let has_own =
            image.pointer(&format!("{}/config_path", containerd::places(image).1)).is_some_and(|it| it != "");
        cri["registry"] = if has_own { json!({}) } else { json!({"config_path": registries::HOSTS}) };
    }
    json!({"plugins": {CRI: cri}})
}

fn checked(mut config: Value, node: &LocalNode, has_registries: bool) -> Result<Value> {
    let fix = "correct the pool's `containerd`, or its `files` under /etc/containerd";
    ensure!(has_cri(&config), Problem::new("containerd's configuration turns CRI off", fix));
    let driver = if uses_systemd_cgroups(node) { "true" } else { "false" };
    let cause = format!(
        "containerd's default runtime needs `SystemdCgroup = {driver}`, to match the kubelet's `cgroupDriver`"
    );
    ensure!(has_kubelets_driver(&config, node), Problem::new(cause, fix));
    // They are merged already.
    if let Some(imports) = config.get_mut("imports").and_then(Value::as_array_mut) {
        imports
            .retain(|path| path.as_str().is_some_and(|path| !path.starts_with(DROP_INS) && path != CONFIG));
    }
    let place = containerd::places(&config).1;
    if let Some(Value::Object(registry)) = config.pointer_mut(&place)
        && registry.get("mirrors").and_then(Value::as_object).is_some_and(|mirrors| !mirrors.is_empty())
    {
        // containerd refuses the two together.
        ensure!(
            !has_registries,
            Problem::new(
                "containerd's configuration has mirrors beside `registries`",
                "move them to `registries`"
            )
        );
        registry.remove("config_path");
    }
    Ok(config)
}
