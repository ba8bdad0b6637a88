//! Mirrors, authorities and logins for containerd's image pulls.

use crate::distro::containerd::MARK;
use nodeseed_core::model::step::Step;
use nodeseed_core::spec::{Registries, RegistryAccess};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub(super) const HOSTS: &str = "/etc/containerd/certs.d";
const ANY: &str = "*";
/// containerd looks for a login under the host that it talks to.
const DOCKER_HUB: [&str; 3] = ["registry-1.docker.io", "docker.io", "index.docker.io"];

/// The `registry` table of the configuration.
pub(super) fn settings(registries: &Registries) -> Value {
    let mut table = json!({"config_path": HOSTS, "mirrors": null});
    for (host, access) in &registries.configs {
        if let (Some(username), Some(password)) = (&access.username, &access.password) {
            let host = if DOCKER_HUB.contains(&host.as_str()) { DOCKER_HUB[0] } else { host };
            table["configs"][host]["auth"] =
                json!({"username": username.expose(), "password": password.expose()});
        }
    }
    table
}

/// `written` are the files of an earlier spec.
pub(super) fn steps<'a>(registries: &Registries, written: impl Iterator<Item = &'a String>) -> Vec<Step> {
    let names: BTreeSet<&String> = registries.mirrors.keys().chain(registries.configs.keys()).collect();
    let file = |name: &String| {
        let folder = if name == ANY { "_default" } else { name };
        Step::file(format!("{HOSTS}/{folder}/hosts.toml"), 0o644, hosts(registries, name))
    };
    let wanted = Vec::from_iter(names.into_iter().map(file));
    let stale = written.filter(|path| wanted.iter().all(|step| step.path() != Some(path.as_ref())));
    [Vec::from_iter(stale.map(Step::remove)), wanted].concat()
}

/// A registry that has a file of its own no longer sees the one for all.
fn hosts(registries: &Registries, name: &str) -> String {
    let access = |host: &str| tls(registries.configs.get(host).or(registries.configs.get(ANY)));
    // Before 1.7.32, containerd refuses a file with no such table.
    let mut text = format!("{MARK}\n{}\n[host]\n", access(name));
    for endpoint in
        registries.mirrors.get(name).or(registries.mirrors.get(ANY)).iter().flat_map(|it| &it.endpoints)
    {
        let url = if endpoint.contains("://") { endpoint.clone() } else { format!("https://{endpoint}") };
        let (host, mut path) = (url.split('/').nth(2).unwrap_or_default(), url.split('/').skip(3));
        // Otherwise containerd adds /v2 to any path that does not end in it.
        let is_whole = if path.any(|part| part == "v2") { "override_path = true\n" } else { "" };
        text += &format!(
            "\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{is_whole}{}",
            quoted(&url),
            access(host)
        );
    }
    text
}

/// A JSON string is a TOML string too.
fn quoted(text: impl serde::Serialize) -> String {
    json!(text).to_string()
}

fn tls(access: Option<&RegistryAccess>) -> String {
    let Some(access) = access else { return String::new() };
    let authority = access.ca_file.as_ref().map(|file| format!("ca = {}\n", quoted(file)));
    let pair = access.cert_file.as_ref().zip(access.key_file.as_ref());
    let client =
        pair.map(|(certificate, key)| format!("client = [[{}, {}]]\n", quoted(certificate), quoted(key)));
    let unchecked = access.insecure_skip_verify.then(|| "skip_verify = true\n".to_owned());
    [authority, client, unchecked].into_iter().flatten().collect()
}
