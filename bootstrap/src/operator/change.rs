//! What a new spec means for a running cluster: how it differs, and who must restart.

use super::example::{self, Examples};
use crate::node::pool;
use crate::{distro, sealing};
use anyhow::Result;
use nodeseed_core::model::cluster_state::{ClusterState, parse_spec, spec_key};
use nodeseed_core::model::node_labels::taint_name;
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::rules::change::{self, Effect};
use nodeseed_core::secret::{printable, scrub};
use nodeseed_core::spec::{Role, Spec};
use nodeseed_protocol::sha256_hex;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Difference {
    pub key: String,
    pub from: Option<Value>,
    pub to: Option<Value>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = match (&self.from, &self.to) {
            (Some(from), Some(to)) => format!("~ {}: {from} -> {to}", self.key),
            (Some(from), None) => format!("- {}: {from}", self.key),
            (None, to) => format!("+ {}: {}", self.key, json!(to)),
        };
        f.write_str(&printable(&line))
    }
}

/// Secrets are compared, and shown as placeholders. What came by reference on either side is hidden on both.
pub(crate) fn differences(from: &Spec, to: &Spec) -> Vec<Difference> {
    let fetched = Some(&from.fetched_keys() | &to.fetched_keys());
    let [mut before, mut after] = [from, to].map(|spec| {
        let mut spec = Spec { fetched: fetched.clone(), ..spec.clone() };
        spec.hide_secrets();
        leaves(&spec)
    });
    let shown = |Difference { key, .. }| Difference {
        from: before.remove(&key).map(scrubbed),
        to: after.remove(&key).map(scrubbed),
        key,
    };
    differences_in_clear(from, to).into_iter().map(shown).collect()
}

/// Never to be shown.
pub(super) fn differences_in_clear(from: &Spec, to: &Spec) -> Vec<Difference> {
    let (before, after) = (leaves(from), leaves(to));
    let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = keys.into_iter().filter(|key| before.get(*key) != after.get(*key));
    changed
        .map(|key| Difference {
            key: key.clone(),
            from: before.get(key).cloned(),
            to: after.get(key).cloned(),
        })
        .collect()
}

/// Counts concern only `up`.
fn leaves(spec: &Spec) -> BTreeMap<String, Value> {
    let mut spec = Spec { pools: spec.pools_or_default(), fetched: None, ..spec.clone() };
    let roles: Vec<_> = spec.pools.keys().map(|name| spec.role_of(name)).collect();
    spec.pools.values_mut().zip(roles).for_each(|(pool, role)| (pool.role, pool.count) = (role, None));
    let mut leaves = BTreeMap::new();
    flatten(String::new(), json!(spec), &mut leaves);
    leaves
}

/// Before it becomes JSON, whose escapes would disguise a secret.
fn scrubbed(value: Value) -> Value {
    match value {
        Value::String(text) => scrub(&text).into(),
        Value::Array(items) => items.into_iter().map(scrubbed).collect(),
        other => {
            let text = other.to_string();
            Some(scrub(&text)).filter(|clean| *clean != text).map_or(other, Value::from)
        }
    }
}

fn flatten(key: String, value: Value, leaves: &mut BTreeMap<String, Value>) {
    let child = |name: &str| if key.is_empty() { name.to_owned() } else { format!("{key}.{name}") };
    match value {
        Value::Null => {}
        // A preset may be switched on by an empty map.
        Value::Object(map)
            if map.values().all(Value::is_null)
                && key.matches('.').count() == 1
                && (key.starts_with("cni.") || key.starts_with("addons.")) =>
        {
            leaves.insert(key, json!({}));
        }
        Value::Object(map) => map.into_iter().for_each(|(name, value)| flatten(child(&name), value, leaves)),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items
                .into_iter()
                .enumerate()
                .for_each(|(index, item)| flatten(format!("{key}[{index}]"), item, leaves));
        }
        Value::Array(items) if items.is_empty() && !key.ends_with(".taints") => {}
        value => drop(leaves.insert(key, value)),
    }
}

/// A change as `apply` is asked for it.
pub(crate) struct Change<'a> {
    pub to: &'a Spec,
    /// The only pools that are to get it. Empty for the whole cluster.
    pub trial: BTreeSet<String>,
    /// Keeps a digest of settings from telling anything of their secrets.
    pub salt: String,
}

impl Change<'_> {
    pub(crate) fn reaches(&self, pool: &str) -> bool {
        self.trial.is_empty() || self.trial.contains(pool)
    }

    fn effects(&self, state: &ClusterState) -> Result<Vec<Effect>> {
        let (running, examples, mut effects) = (Running::of(state)?, Examples::of(self.to), Vec::new());
        for pool in examples.pools().filter(|pool| self.reaches(pool)) {
            let (from, earlier) = running.of_pool(state, pool);
            if from.role_of(pool) == self.to.role_of(pool) {
                effects.push(Effect {
                    is_server: from.role_of(pool) == Some(Role::Server),
                    pool: pool.clone(),
                    before: footprint(earlier, pool, &self.salt).unwrap_or_default(),
                    after: footprint(&examples, pool, &self.salt)?,
                });
            }
        }
        Ok(effects)
    }

    /// The pools whose nodes must each take a turn. Labels, taints and what concerns only new nodes need none.
    pub(crate) fn restarted_pools(&self, state: &ClusterState) -> Result<Vec<String>> {
        Ok(self
            .effects(state)?
            .into_iter()
            .filter(|effect| effect.before != effect.after)
            .map(|effect| effect.pool)
            .collect())
    }

    pub(crate) fn record(&self, state: &mut ClusterState) -> Result<()> {
        let (to, before, running) = (self.to, state.clone(), Running::of(state)?);
        for (name, pool) in to.pools_or_default().into_iter().filter(|(name, _)| self.reaches(name)) {
            let (from, taints) = (&running.of_pool(&before, &name).0, distro::taints_of(to, &name));
            let retired = state.orders.retired.entry(name.clone()).or_default();
            retired.labels.extend(from.pool(&name).labels.into_keys());
            retired.labels.retain(|key| !pool.labels.contains_key(key));
            retired.taints.extend(distro::taints_of(from, &name).iter().map(taint_name));
            retired.taints.retain(|name| taints.iter().all(|taint| taint_name(taint) != *name));
        }
        change::record(state, json!(to), &self.effects(&before)?, &self.trial);
        state.derived.insert(spec_key(&json!(to)), sealing::derive(to));
        let in_use = BTreeSet::from_iter(state.specs().map(spec_key));
        state.derived.retain(|key, _| in_use.contains(key));
        state.stale = before.stale || state.spec != before.spec || state.orders.trial != before.orders.trial;
        Ok(())
    }
}

/// The cluster's spec, and the one on trial, each read once.
struct Running {
    whole: (Spec, Examples),
    trial: Option<(Spec, Examples)>,
}

impl Running {
    fn of(state: &ClusterState) -> Result<Self> {
        let read = |spec: &Value| {
            parse_spec(spec).map(|spec| (Examples::of(&spec), spec)).map(|(it, spec)| (spec, it))
        };
        let trial = state.orders.trial.as_ref().map(|trial| read(&trial.spec)).transpose()?;
        Ok(Self { whole: read(&state.spec)?, trial })
    }

    fn of_pool(&self, state: &ClusterState, pool: &str) -> &(Spec, Examples) {
        self.trial.as_ref().filter(|_| state.orders.trial_of(pool).is_some()).unwrap_or(&self.whole)
    }
}

/// A digest of all that a node of the pool would do to an example machine.
fn footprint(examples: &Examples, name: &str, salt: &str) -> Result<String> {
    let node = examples.node(name)?;
    let (spec, distro, steps) = (&node.spec, distro::of(&node.spec), example::steps(&node)?);
    let rest =
        json!([spec.version, node.pool.kubeconfig, node.pool.kubectl, distro.settings_from_cluster(spec)]);
    // `Debug` leaves these out.
    let hidden = steps.iter().map(|step| match step {
        Step::File { body: Content::Private(text), .. } => json!(text),
        Step::Run(command) => json!(command.env),
        _ => Value::Null,
    });
    Ok(sha256_hex(
        json!([salt, format!("{steps:?} {:?}", pool::needs(&node)), Vec::from_iter(hidden), rest])
            .to_string(),
    ))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::documents::ThisMachine;
    use nodeseed_core::spec::yaml;

    pub(crate) fn spec(distribution: &str, change: &str) -> Spec {
        let build = if distribution == "k3s" { "+k3s1" } else { "" };
        let mut spec = json!({
            "name": "c", "distribution": distribution, "version": format!("v1.33.4{build}"),
            "pools": {"server": {}, "agent": {"labels": {"old": "1"}, "taints": ["old:NoSchedule"]}},
        });
        yaml::merge(&mut spec, &yaml::read(format!("{{{change}}}").as_bytes()).unwrap());
        serde_json::from_value(spec).unwrap()
    }

    pub(crate) fn state(spec: &Spec) -> ClusterState {
        ClusterState { spec: json!(spec), ..ClusterState::default() }
    }

    pub(crate) fn whole(to: &Spec) -> Change<'_> {
        Change { to, trial: BTreeSet::new(), salt: String::new() }
    }

    #[test]
    fn only_pools_that_are_touched_restart() {
        for (distribution, change, pools) in [
            (
                "k3s",
                "pools: {agent: {labels: {a: b}, taints: [], count: 9, removeAfter: 1h, hooks: {joined: [x]}}}",
                "",
            ),
            ("k3s", "pools: {agent: {host: {requireMounts: [/data]}}}", ""),
            ("k3s", "tlsSans: [api.example.net]", "server"),
            ("k3s", "pools: {agent: {env: {A: b}}}", "agent"),
            ("k3s", "version: v1.34.1+k3s1", "agent server"),
            ("kubeadm", "kubeadm: {kubelet: {maxPods: 9}}", "agent server"),
            ("kubeadm", "kubeadm: {cluster: {apiServer: {extraArgs: {v: '2'}}}}", "server"),
            ("kubeadm", "pools: {agent: {files: [{path: /a, content: b}]}, new: {}}", "agent"),
        ] {
            let restarted =
                whole(&spec(distribution, change)).restarted_pools(&state(&spec(distribution, ""))).unwrap();
            assert_eq!(restarted.join(" "), pools, "{change}");
        }
    }

    #[test]
    fn a_changed_secret_shows_as_changed_and_is_not_shown() {
        let with =
            |password: &str| spec("k3s", &format!("pools: {{agent: {{env: {{DB_PASSWORD: {password}}}}}}}"));
        let shown: Vec<String> =
            differences(&with("first-one"), &with("second-one")).iter().map(ToString::to_string).collect();
        assert_eq!(shown, [r#"~ pools.agent.env.DB_PASSWORD: "<secret>" -> "<secret>""#]);
    }

    async fn resolved(change: &str) -> Spec {
        let mut spec = spec("k3s", change);
        spec.resolve_secrets(&ThisMachine).await.unwrap();
        serde_json::from_value(json!(spec)).unwrap()
    }

    #[tokio::test]
    async fn what_came_by_reference_is_shown_on_neither_side() {
        let env = async |value: &str| resolved(&format!("pools: {{agent: {{env: {{DSN: {value}}}}}}}")).await;
        let (fetched, inline) = (env("{exec: [echo, s3]}").await, env("plain").await);
        let of_the_release = Spec { fetched: None, ..fetched.clone() };
        let hidden = Some("<secret>");
        for (from, to, shown) in [
            (&fetched, &env("{exec: [echo, s4]}").await, (hidden, hidden)),
            (&fetched, &inline, (hidden, hidden)),
            (&inline, &fetched, (hidden, hidden)),
            (&fetched, &resolved("").await, (hidden, None)),
            (&of_the_release, &resolved("").await, (hidden, None)),
            (&inline, &env("other").await, (Some("plain"), Some("other"))),
        ] {
            let wanted = json!([{"key": "pools.agent.env.DSN", "from": shown.0, "to": shown.1}]);
            assert_eq!(json!(differences(from, to)), wanted);
        }
    }

    #[tokio::test]
    async fn the_json_holds_no_secret_that_is_passed_through() {
        let change = r#"k3s: {config: {etcd-s3-secret-key: 'with"a-quote'}},
            pools: {agent: {env: {HTTPS_PROXY: 'http://u:of-the-proxy@p'}}}"#;
        let changed = differences(&resolved("").await, &resolved(change).await);
        let shown = format!("{} {} {}", json!(changed), changed[0], changed[1]);
        assert!(!shown.contains("a-quote") && !shown.contains("of-the-proxy"), "{shown}");
    }

    #[test]
    fn dropped_labels_and_taints_are_remembered_until_they_return() {
        let mut state = state(&spec("k3s", ""));
        let record = |state: &mut ClusterState, to: &Spec| whole(to).record(state);
        let retired = |state: &ClusterState| json!(state.orders.retired["agent"]);
        record(&mut state, &spec("k3s", "pools: {agent: {labels: {old: null}, taints: []}}")).unwrap();
        record(&mut state, &spec("k3s", "pools: {agent: {labels: {old: null, new: a}, taints: []}}"))
            .unwrap();
        assert_eq!(retired(&state), json!({"labels": ["old"], "taints": ["old:NoSchedule"]}));
        record(&mut state, &spec("k3s", "")).unwrap();
        assert_eq!(retired(&state), json!({"labels": ["new"], "taints": []}));
    }
}
