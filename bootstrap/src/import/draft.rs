//! `cluster.yaml` as it grows. It is valid after every step: a setting that the checks refuse stays out.

use super::jinja::way_out;
use super::report::{Account, Origin};
use super::unknown::Unknown;
use crate::documents::directory::{SPEC_FILE, blame_the_options};
use nodeseed_core::spec::schema::API_VERSION;
use nodeseed_core::spec::{self, Mistake, Mistakes, Role, tree, yaml};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The keys that come first, in this order.
const ORDER: &str =
    "apiVersion kind name seed distribution version endpoint apiPort tlsSans podCidrs serviceCidrs";
/// Without these the cluster would be another one.
const ESSENTIAL: &str = "version endpoint apiPort podCidrs serviceCidrs datastore kubeProxy";
/// The same for k3s's flags: they locate the data, or all servers must agree on them.
const ESSENTIAL_FLAGS: &str = "cluster-cidr cluster-dns cluster-domain data-dir datastore-cafile datastore-certfile \
    datastore-endpoint datastore-keyfile flannel-backend https-listen-port secrets-encryption service-cidr";

pub(crate) fn is_essential_flag(flag: &str) -> bool {
    ESSENTIAL_FLAGS.split(' ').any(|essential| essential == flag)
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setting {
    pub path: Vec<String>,
    /// Merged into what is there: maps by key, and lists by adding.
    pub value: Value,
    pub origin: Origin,
}

impl Setting {
    pub(crate) fn new(path: &str, value: impl Into<Value>, origin: &Origin) -> Self {
        Self { path: path.split('.').map(Into::into).collect(), value: value.into(), origin: origin.clone() }
    }

    /// For a last key that the user chose, and that may hold dots.
    pub(crate) fn keyed(path: &str, key: &str, value: impl Into<Value>, origin: &Origin) -> Self {
        let mut setting = Self::new(path, value, origin);
        setting.path.push(key.into());
        setting
    }

    fn pool(&self) -> Option<&str> {
        self.path.get(1).filter(|_| self.path[0] == "pools").map(String::as_str)
    }

    fn is_essential(&self) -> bool {
        match Vec::from_iter(self.path.iter().map(String::as_str))[..] {
            [.., "k3s", "config", flag] => is_essential_flag(flag),
            [.., "env", "K3S_DATA_DIR"] | ["cni"] | ["cni", "flannel", ..] => true,
            ["cni", _] => self.value == json!({}),
            [key, ..] => ESSENTIAL.split(' ').any(|essential| essential == key),
            [] => false,
        }
    }

    /// The key of the add-on whose version this is.
    fn versioned_addon(&self) -> Option<&[String]> {
        let (last, addon) = self.path.split_last()?;
        (last == "version" && ["cni", "addons"].contains(&addon.first()?.as_str())).then_some(addon)
    }

    pub(crate) fn patch(&self) -> Value {
        self.path.iter().rfold(self.value.clone(), |value, key| json!({key: value}))
    }
}

/// Why a setting stays out.
struct Refusal<'a> {
    setting: &'a Setting,
    mistake: Mistake,
}

pub(crate) struct Draft(Value);

impl Draft {
    pub(crate) fn new(name: &str, seed: &str) -> Result<Self, Mistakes> {
        let document = json!({"apiVersion": API_VERSION, "kind": "Cluster", "name": name, "seed": {"url": seed}, "distribution": "k3s"});
        check(&document).map_err(blame_the_options)?;
        Ok(Self(document))
    }

    pub(crate) fn document(&self) -> &Value {
        &self.0
    }

    /// Takes out each add-on whose version we cannot install. With ours in its place, `apply` would replace the
    /// one that runs. Returns whether there was any.
    pub(crate) fn leave_running(
        &self,
        settings: &mut Vec<Setting>,
        account: &mut Account,
    ) -> Result<bool, Mistake> {
        let of_cluster = Vec::from_iter(settings.iter().filter(|setting| setting.pool().is_none()));
        let refused = Self(self.0.clone()).offer_twice(&of_cluster, &mut Account::default())?;
        let mut addons = BTreeMap::new();
        for Refusal { setting, mistake } in refused {
            if let Some(addon) = setting.versioned_addon() {
                addons.entry(addon.to_vec()).or_insert((setting.origin.clone(), mistake));
            }
        }
        for (addon, (origin, mistake)) in &addons {
            let (key, variable) = (addon.join("."), &origin.variable);
            let versions = settings.iter().filter(|setting| setting.versioned_addon() == Some(addon));
            let options =
                Vec::from_iter(versions.map(|it| format!("-e {}=VERSION", it.origin.variable))).join(" ");
            for setting in settings.extract_if(.., |setting| setting.path.starts_with(addon)) {
                account.leave(
                    &setting.origin,
                    format!("{key} is left out, so that it keeps the version that runs"),
                );
            }
            account.note(format!(
                "nodeseed leaves {key} as it runs, and installs none in a new cluster, because of {variable}: {}. \
                 To have nodeseed manage it, import with `{options}`: {}.",
                mistake.cause, mistake.fix
            ));
            if addon[0] == "cni" {
                settings.push(Setting::new("cni", "none", &Origin::default()));
            }
        }
        Ok(!addons.is_empty())
    }

    /// The pools come last, and `server` first among them.
    pub(crate) fn take(&mut self, settings: &[Setting], account: &mut Account) -> Result<(), Mistake> {
        let mut further_pools = Vec::new();
        // They name their pools, and so come last.
        let (machines, settings): (Vec<_>, Vec<_>) =
            settings.iter().cloned().partition(|it| it.path == ["machines"]);
        for part in settings.chunk_by(|one, next| one.pool() == next.pool()) {
            let Some(pool) = part[0].pool().filter(|pool| *pool != Role::Server.name()) else {
                self.take_part(part, account)?;
                continue;
            };
            // Each is checked without the others, of which there may be one for every host.
            let mut trial = Self(self.0.clone());
            trial.take_part(part, account)?;
            further_pools.push((pool, trial.0["pools"][pool].take()));
        }
        further_pools.into_iter().for_each(|(name, pool)| self.0["pools"][name] = pool);
        self.take_part(&machines, account)
    }

    fn take_part(&mut self, settings: &[Setting], account: &mut Account) -> Result<(), Mistake> {
        let refused = self.offer_twice(&Vec::from_iter(settings), account)?;
        for Refusal { setting, mistake } in &refused {
            if setting.is_essential() {
                let fix = format!("{}; {}", mistake.fix, way_out(&setting.origin.variable));
                return Err(setting.origin.mistake(&mistake.cause, fix.trim_start_matches("; ")));
            }
            let is_parent = |other: &&Refusal| {
                other.setting.path.len() < setting.path.len() && setting.path.starts_with(&other.setting.path)
            };
            let Mistake { key, cause, fix, .. } =
                refused.iter().find(is_parent).map_or(mistake, |it| &it.mistake);
            let reason = if key.is_empty() {
                cause.clone()
            } else {
                format!("left out of {SPEC_FILE}, where {key} would be refused: {cause}; {fix}")
            };
            account.leave(&setting.origin, reason);
        }
        Ok(())
    }

    /// One may have lacked only what came after it.
    fn offer_twice<'a>(
        &mut self,
        settings: &[&'a Setting],
        account: &mut Account,
    ) -> Result<Vec<Refusal<'a>>, Mistake> {
        let refused = self.offer(settings, account)?;
        self.offer(&Vec::from_iter(refused.iter().map(|refusal| refusal.setting)), account)
    }

    /// Tries them together, and then by halves, so that a long list takes few checks.
    fn offer<'a>(
        &mut self,
        settings: &[&'a Setting],
        account: &mut Account,
    ) -> Result<Vec<Refusal<'a>>, Mistake> {
        if settings.is_empty() {
            return Ok(Vec::new());
        }
        match (self.with(settings), settings) {
            (Ok(document), _) => {
                self.0 = document;
                settings
                    .iter()
                    .for_each(|setting| account.carry(&setting.origin.variable, setting.path.join(".")));
                Ok(Vec::new())
            }
            // The document as a whole is past a limit.
            (Err(mistake), _) if mistake.file == SPEC_FILE && mistake.key.is_empty() => Err(mistake),
            (Err(mistake), [setting]) => Ok(vec![Refusal { setting, mistake }]),

            (Err(_), _) => {
                let (first, second) = settings.split_at(settings.len() / 2);
                let mut refused = self.offer(first, account)?;
                refused.extend(self.offer(second, account)?);
                Ok(refused)
            }
        }
    }

    fn with(&self, settings: &[&Setting]) -> Result<Value, Mistake> {
        let mut document = self.0.clone();
        for setting in settings {
            let patch = setting.patch();
            if let Some(unknown) = Unknown::within(&patch.to_string()) {
                return Err(Mistake::new("", None, unknown.cause(), ""));
            }
            if !merge(&mut document, patch) {
                let cause =
                    format!("{} already has another value, and takes only one", setting.path.join("."));
                return Err(Mistake::new("", None, cause, ""));
            }
        }
        check(&document).map_err(|mut mistakes| mistakes.0.swap_remove(0))?;
        Ok(document)
    }

    pub(crate) fn text(&self) -> String {
        let mut entries = Vec::from_iter(self.0.as_object().into_iter().flatten());
        entries.sort_by_key(|(key, _)| {
            (*key == "pools", ORDER.split(' ').position(|it| it == *key).unwrap_or(usize::MAX))
        });
        let entries = entries.into_iter().map(|(key, value)| yaml::write(&json!({key: value})));
        format!(
            "# Holds no secret, so it is fit for git. Check it with `nodeseed validate`.\n{}",
            entries.collect::<String>()
        )
    }
}

fn check(document: &Value) -> Result<(), Mistakes> {
    let mut document = document.clone();
    // So that the options can be judged before the inventory's version is there.
    if document["version"].is_null() {
        document["version"] = "stable".into();
    }
    spec::read_cluster(SPEC_FILE, tree::parse_spec(SPEC_FILE, yaml::write(&document).as_bytes())?, &[])
        .map(drop)
}

/// False if they disagree.
fn merge(base: &mut Value, patch: Value) -> bool {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            patch.into_iter().all(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value))
        }
        (Value::Array(base), Value::Array(patch)) => {
            for item in patch {
                if !base.contains(&item) {
                    base.push(item);
                }
            }
            true
        }
        (base @ Value::Null, patch) => {
            *base = patch;
            true
        }
        (base, patch) => *base == patch,
    }
}
