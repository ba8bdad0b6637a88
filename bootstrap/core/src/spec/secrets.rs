//! Fills in `{env}`, `{file}` and `{exec}` values, and tells the scrubber which values are secret.
//! Whatever was fetched is secret, whatever its key.

use super::mistake::child_key;
use super::{
    Addons, Backup, Bgp, Cni, K3s, LocalChart, NodeDocument, Pool, Registries, Secret, Spec, check, manifest,
};
use crate::problem::BadInput;
use crate::secret::{conceal, looks_secret};
use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

/// Where a document's references lead.
pub trait Fetch {
    async fn secret(&self, secret: &Secret) -> anyhow::Result<String>;

    /// The chart at `path`, as an archive.
    fn chart(&self, path: &Path) -> anyhow::Result<Vec<u8>>;
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    /// One line that is never shown.
    Credential,
    /// One line of which only the password in a URL is secret, unless it was fetched.
    Setting,
    PrivateKey,
    Certificate,
    /// Any bytes, or none. Taken for secret when they are fetched.
    File,
    /// Kubernetes objects, of which only the Secrets' values are secret.
    Manifest,
    /// YAML in which every value is secret.
    Values,
}

/// Every secret of a document, by its key.
#[derive(Default)]
struct Slots<'a> {
    secrets: Vec<(String, Holds, &'a mut Secret)>,
    passed_through: Vec<(&'a String, &'a Value)>,
    charts: Vec<(String, &'a mut LocalChart)>,
    /// The keys that were references.
    fetched: BTreeSet<String>,
}

impl Spec {
    /// Turns every reference into its text, and conceals what is secret.
    pub async fn resolve_secrets(&mut self, fetch: &impl Fetch) -> anyhow::Result<()> {
        self.fetched = Some(Slots::default().spec("", self).resolve(fetch).await?);
        Ok(check::resolved_spec("", self)?)
    }

    /// For a spec that arrived with its secrets resolved.
    pub fn conceal_secrets(&self) {
        Slots::default().spec("", &mut self.clone()).conceal();
    }

    /// Puts placeholders where secrets are written out, and fetches none.
    pub fn hide_secrets(&mut self) {
        Slots::default().spec("", self).hide();
    }

    /// Puts placeholders where values come, or came, by reference, and returns their keys. Manifests stay.
    pub fn drop_references(&mut self) -> Vec<String> {
        let (Slots { secrets, fetched, .. }, mut keys) = (Slots::default().spec("", self), Vec::new());
        for (key, holds, secret) in secrets {
            if holds != Holds::Manifest && (fetched.contains(&key) || !matches!(secret, Secret::Text(_))) {
                *secret = Secret::Text(crate::secret::PLACEHOLDER.into());
                keys.push(key);
            }
        }
        keys
    }

    /// As `resolve_secrets`, for what `drop_references` has left.
    pub async fn resolve_manifests(&mut self, fetch: &impl Fetch) -> anyhow::Result<()> {
        self.fetched = Some(Slots::default().spec("", self).resolve(fetch).await?);
        Ok(())
    }

    /// The keys whose values came by reference. Where a resolved spec does not tell, any may have.
    pub fn fetched_keys(&self) -> BTreeSet<String> {
        let all =
            || Slots::default().spec("", &mut self.clone()).secrets.into_iter().map(|it| it.0).collect();
        self.fetched.clone().unwrap_or_else(all)
    }

    /// Makes the relative paths in references start from `dir`, wherever the command is run.
    pub fn anchor_references(&mut self, dir: &Path) {
        let slots = Slots::default().spec("", self);
        for (_, chart) in slots.charts {
            if let LocalChart::Path(path) = chart {
                *path = dir.join(&path);
            }
        }
        for (_, _, secret) in slots.secrets {
            match secret {
                Secret::File { file } if !file.starts_with("~") => *file = dir.join(&file),
                Secret::Exec { exec } if exec.first().is_some_and(|program| program.contains('/')) => {
                    exec[0] = dir.join(&exec[0]).display().to_string();
                }
                _ => {}
            }
        }
    }
}

impl NodeDocument {
    /// Turns every reference into its text, and conceals what is secret.
    pub async fn resolve_secrets(&mut self, fetch: &impl Fetch) -> anyhow::Result<()> {
        self.slots().resolve(fetch).await?;
        Ok(check::resolved_node(self)?)
    }

    /// Puts placeholders where secrets are written out, and fetches none.
    pub fn hide_secrets(&mut self) {
        self.slots().hide();
    }

    fn slots(&mut self) -> Slots<'_> {
        let mut slots = Slots::default().pool("node", &mut self.node);
        slots.add("seed.key", Holds::Credential, self.seed.as_mut().map(|seed| &mut seed.key));
        if let Some(join) = &mut self.join {
            slots.add("join.token", Holds::Credential, Some(&mut join.token));
            slots.add("join.certificateKey", Holds::Credential, join.certificate_key.as_mut());
        }
        if let Some(spec) = &mut self.cluster {
            slots = slots.spec("cluster.", spec);
        }
        if let Some(registries) = &mut self.registries {
            slots.registries("", registries);
        }
        slots
    }
}

impl<'a> Slots<'a> {
    fn add(&mut self, key: impl Into<String>, holds: Holds, secret: Option<&'a mut Secret>) {
        self.secrets.extend(secret.map(|secret| (key.into(), holds, secret)));
    }

    fn spec(mut self, prefix: &str, spec: &'a mut Spec) -> Self {
        self.fetched.extend(spec.fetched.iter().flatten().map(|key| format!("{prefix}{key}")));
        if let Some(store) = &mut spec.datastore {
            self.add(format!("{prefix}datastore.endpoint"), Holds::Credential, Some(&mut store.endpoint));
            self.add(format!("{prefix}datastore.ca"), Holds::Certificate, store.ca.as_mut());
            self.add(format!("{prefix}datastore.cert"), Holds::Certificate, store.cert.as_mut());
            self.add(format!("{prefix}datastore.key"), Holds::PrivateKey, store.key.as_mut());
        }
        self.add(
            format!("{prefix}oidc.ca"),
            Holds::Certificate,
            spec.oidc.as_mut().and_then(|oidc| oidc.ca.as_mut()),
        );
        if let Some(Backup::On(backup)) = &mut spec.backup {
            self.add(format!("{prefix}backup.key"), Holds::Credential, backup.key.as_mut());
            self.add(format!("{prefix}backup.s3.ca"), Holds::Certificate, backup.s3.ca.as_mut());
            self.add(
                format!("{prefix}backup.s3.accessKey"),
                Holds::Credential,
                backup.s3.access_key.as_mut(),
            );
            self.add(
                format!("{prefix}backup.s3.secretKey"),
                Holds::Credential,
                backup.s3.secret_key.as_mut(),
            );
        }
        self.registries(prefix, &mut spec.registries);
        if let Some(Cni::Cilium(cilium)) = &mut spec.cni {
            self.bgp(&format!("{prefix}cni.cilium"), cilium.bgp.as_mut());
            self.values(&cilium.values);
        }
        self.addons(&format!("{prefix}addons"), &mut spec.addons);
        self.k3s(&format!("{prefix}k3s"), &mut spec.k3s);
        spec.pools
            .iter_mut()
            .fold(self, |slots, (name, pool)| slots.pool(&format!("{prefix}pools.{name}"), pool))
    }

    fn registries(&mut self, prefix: &str, registries: &'a mut Registries) {
        for (host, access) in &mut registries.configs {
            let key = child_key(&format!("{prefix}registries.configs"), host);
            self.add(format!("{key}.username"), Holds::Setting, access.username.as_mut());
            self.add(format!("{key}.password"), Holds::Credential, access.password.as_mut());
        }
    }

    fn addons(&mut self, key: &str, addons: &'a mut Addons) {
        self.bgp(&format!("{key}.kubeVip"), addons.kube_vip.as_mut().and_then(|vip| vip.bgp.as_mut()));
        self.bgp(&format!("{key}.metallb"), addons.metallb.as_mut().and_then(|metallb| metallb.bgp.as_mut()));
        for (index, addon) in addons.custom.iter_mut().enumerate() {
            let key = format!("{key}.custom[{index}]");
            self.add(format!("{key}.manifest"), Holds::Manifest, addon.manifest.as_mut());
            self.add(format!("{key}.secretValues"), Holds::Values, addon.secret_values.as_mut());
            self.charts.extend(addon.chart.as_mut().map(|chart| (format!("{key}.chart"), chart)));
            self.values(&addon.values);
        }
    }

    fn bgp(&mut self, key: &str, bgp: Option<&'a mut Bgp>) {
        for (index, peer) in bgp.into_iter().flat_map(|bgp| &mut bgp.peers).enumerate() {
            self.add(format!("{key}.bgp.peers[{index}].password"), Holds::Credential, peer.password.as_mut());
        }
    }

    /// Charts use `key` and `secret` for much that is none, such as a toleration's key and a Secret's name.
    fn values(&mut self, values: &'a super::PassThrough) {
        for (name, value) in values {
            match value {
                Value::Object(inner) => self.values(inner),
                Value::String(_) if name != "key" && !name.ends_with("Secret") => {
                    self.passed_through.push((name, value));
                }
                _ => {}
            }
        }
    }

    fn k3s(&mut self, key: &str, k3s: &'a mut K3s) {
        self.add(format!("{key}.token"), Holds::Credential, k3s.token.as_mut());
        self.add(format!("{key}.agentToken"), Holds::Credential, k3s.agent_token.as_mut());
        self.passed_through.extend(&k3s.config);
    }

    fn pool(mut self, key: &str, pool: &'a mut Pool) -> Self {
        for (name, value) in &mut pool.env {
            let holds = if looks_secret(name) { Holds::Credential } else { Holds::Setting };
            self.add(format!("{key}.env.{name}"), holds, Some(value));
        }
        for (index, file) in pool.files.iter_mut().enumerate() {
            self.add(format!("{key}.files[{index}].content"), Holds::File, Some(&mut file.content));
        }
        self.values(&pool.containerd);
        self.k3s(&format!("{key}.k3s"), &mut pool.k3s);
        self
    }

    /// Returns the keys that were references.
    async fn resolve(mut self, fetch: &impl Fetch) -> anyhow::Result<BTreeSet<String>> {
        // A command's failure must not show what the document holds in the clear.
        self.conceal();
        for (key, holds, secret) in &mut self.secrets {
            let was_fetched = !matches!(secret, Secret::Text(_));
            let mut text = fetch.secret(secret).await.with_context(|| key.clone())?;
            if matches!(holds, Holds::Credential | Holds::Setting) {
                text.truncate(text.trim_end_matches(['\r', '\n']).len());
                let is_one_line = !text.contains(['\n', '\0']);
                ensure!(is_one_line, BadInput(format!("{key}: the value has several lines; give it one")));
            }
            let is_missing = was_fetched && text.is_empty() && !matches!(holds, Holds::Setting | Holds::File);
            ensure!(!is_missing, BadInput(format!("{key}: its source is empty; put the value there")));
            self.fetched.extend(was_fetched.then(|| key.clone()));
            **secret = Secret::Text(text);
        }
        for (key, chart) in &mut self.charts {
            if let LocalChart::Path(path) = chart {
                let archive = fetch.chart(path).map_err(|error| BadInput(format!("{key}: {error:#}")))?;
                **chart = LocalChart::Packed { archive: BASE64_STANDARD.encode(archive) };
            }
        }
        self.conceal();
        Ok(self.fetched)
    }

    fn hide(self) {
        self.conceal();
        for (_, chart) in self.charts {
            if let LocalChart::Packed { archive } = chart {
                *archive = crate::secret::PLACEHOLDER.into();
            }
        }
        for (key, holds, secret) in self.secrets {
            if !matches!(holds, Holds::Setting | Holds::Certificate) || self.fetched.contains(&key) {
                *secret = Secret::Text(crate::secret::PLACEHOLDER.into());
            }
        }
    }

    fn conceal(&self) {
        for (key, holds, secret) in &self.secrets {
            if self.fetched.contains(key)
                && matches!(holds, Holds::Setting | Holds::Certificate | Holds::File)
            {
                conceal(secret.expose());
            }
            match (holds, &**secret) {
                (Holds::Credential, Secret::Text(text)) => conceal_credential(text),
                (Holds::PrivateKey, Secret::Text(text)) => conceal(text),
                (Holds::Setting, Secret::Text(text)) => conceal_url_passwords(text),
                (Holds::Values, Secret::Text(text)) => {
                    manifest::conceal_values(&manifest::parse(text).unwrap_or_default());
                }
                _ => {}
            }
        }
        for (name, value) in &self.passed_through {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if looks_secret(name) { conceal_credential(&text) } else { conceal_url_passwords(&text) }
        }
    }
}

fn conceal_credential(text: &str) {
    conceal(text);
    conceal_url_passwords(text);
    // Programs also print the parts of `K10HASH::USER:PASSWORD` and of a bootstrap token.
    let password = text.strip_prefix("K10").and_then(|token| token.rsplit(':').next()).unwrap_or(text);
    conceal(password);
    if super::is_bootstrap_token(password) {
        conceal(password.rsplit('.').next().unwrap_or_default());
    }
}

/// By hand, because MySQL's `user:password@tcp(host)/name` is no URL to a parser.
fn conceal_url_passwords(text: &str) {
    let in_authority = text.split("://").filter_map(|rest| Some(rest.rsplit_once('@')?.0.split_once(':')?.1));
    let in_query = text.split(['?', '&', ' ']).filter_map(|pair| pair.strip_prefix("password="));
    for password in in_authority.chain(in_query) {
        conceal(password);
        conceal(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    }
}
