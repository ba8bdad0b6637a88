//! Changes a member's configuration or version, and renews its certificates.

use super::config::{self, Arguments};
use super::{
    ADMIN_CONF, CONFIG, KUBELET, Kubeadm, MANIFESTS, PATCHES, PATIENCE, PKI, encryption, programs, settings,
    steps,
};
use crate::distro::traits::Service;
use crate::distro::{LocalNode, kube_vip};
use crate::host::Host;
use crate::kube::{Api, SYSTEM, pods, serving};
use crate::net::poll;
use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::ObjectList;
use nodeseed_core::model::step::{Command, ServiceState, Step};
use nodeseed_core::spec::{Version, yaml};
use nodeseed_protocol::{random_id, sha256_hex};
use serde_json::{Value, json};

pub(super) const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const FLAGS_VARIABLE: &str = "KUBELET_KUBEADM_ARGS=";
/// There while the node may run a mixture of two configurations. It holds `ETCD` if that may be among them.
const UNFINISHED: &str = "/var/lib/nodeseed/reconfiguring";
const ETCD: &str = "etcd";
/// A change to it makes the kubelet start the pod afresh.
const RESTARTED_FOR: &str = "nodeseed/restarted-for";
/// etcd reads its certificates again for each connection.
const HOLD_CERTIFICATES: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub(super) fn kubeadm(arguments: &[&str]) -> Step {
    Step::Run(Command::new("kubeadm", arguments))
}

pub(crate) fn restart_kubelet() -> [Step; 2] {
    [ServiceState::Stopped, ServiceState::Running].map(|state| Step::service(KUBELET, state))
}

/// All of a node's settings that reach kubeadm, the kubelet or the control plane.
fn inputs(node: &LocalNode) -> Result<impl PartialEq> {
    let files = steps::configure(node, config::init(node, true))?;
    Ok((
        node.version,
        files,
        config::kubelet_arguments(node),
        node.env(),
        json!([
            node.spec.kubeadm,
            node.pool.kubeadm,
            Vec::from_iter(node.pool.files.iter().filter(|it| !it.path.starts_with("/etc/containerd")))
        ]),
    ))
}

/// A change to anything else, such as a registry, is done once `install` has restarted the runtime.
pub(crate) async fn update(host: &Host, from: &LocalNode, to: &LocalNode) -> Result<()> {
    if inputs(from)? == inputs(to)? && !host.exists(UNFINISHED) {
        return Ok(());
    }
    let of_etcd = |node: &LocalNode| {
        let cluster = config::cluster_in_force(node);
        json!([
            node.version,
            node.spec.version,
            cluster["etcd"],
            cluster["imageRepository"],
            cluster["featureGates"]
        ])
    };
    let touches_etcd = of_etcd(from) != of_etcd(to) || host.read(UNFINISHED)?.as_deref() == Some(ETCD);
    host.write(UNFINISHED, 0o644, if touches_etcd { ETCD } else { "" })?;
    reconfigure(host, from, to, touches_etcd).await?;
    host.apply(&[Step::remove(UNFINISHED)]).await.map(drop)
}

pub(crate) fn doubt_configuration(host: &Host) -> Result<()> {
    host.write(UNFINISHED, 0o644, ETCD)
}

async fn reconfigure(host: &Host, from: &LocalNode, to: &LocalNode, touches_etcd: bool) -> Result<()> {
    let mut upgrade = Command::new("kubeadm", &["upgrade", "node"]);
    // Otherwise kubeadm restarts etcd, which a kubelet that waits for its own API may take minutes to start again.
    upgrade.args.extend((to.is_server() && !touches_etcd).then(|| "--etcd-upgrade=false".into()));
    let mut ignored = settings(to).ignore_preflight_errors;
    host.apply(&[Step::remove(PATCHES)]).await?;
    if !to.is_server() {
        host.apply(&steps::kubelet_patch(to)?.into_iter().collect::<Vec<_>>()).await?;
    } else if share_configuration(host, from, to).await? < to.version {
        upgrade = Command::new("kubeadm", &["upgrade", "apply", &to.version.to_string(), "--yes"]);
        // The keeper has seen every server healthy, and a drained cluster may have no room for a Job.
        ignored.push("CreateJob".into());
    }
    upgrade.args.extend(ignored.iter().map(|check| format!("--ignore-preflight-errors={check}")));
    upgrade.args.extend((!to.pool.kubeadm.kubelet.is_empty()).then(|| format!("--patches={PATCHES}")));
    host.apply(&[Step::Run(upgrade)]).await?;
    programs::forget(host, to).await?;
    let flags = flags(host, &config::kubelet_arguments(from), &config::kubelet_arguments(to))?;
    // kubeadm leaves a copy of etcd's data there each time.
    host.apply(&[flags, Step::remove(CONFIG), Step::remove("/etc/kubernetes/tmp")]).await?;
    host.flush(&["/etc/kubernetes", "/var/lib/kubelet/config.yaml"])?;
    host.apply(&restart_kubelet()).await?;
    if !to.is_server() {
        return Ok(());
    }
    await_control_plane(host, to).await?;
    // A program reads its files when it starts, and kubeadm restarts it only for a new manifest.
    let (before, after) = (named_files(from)?, named_files(to)?);
    let is_changed =
        |step: &&Step| !before.contains(step) && before.iter().any(|it| it.path() == step.path());
    let changed = Vec::from_iter(after.iter().filter(is_changed).filter_map(Step::path));
    let api = Api::new(&Kubeadm.credentials(host, to)?)?;
    restart_pods(host, to, &api, &config::readers_of(to, &changed), &random_id()).await
}

/// All that a flag of the control plane may name.
fn named_files(node: &LocalNode) -> Result<Vec<Step>> {
    let of_pool = node.pool.files.iter().map(|file| Step::private_file(&file.path, file.content.expose()));
    Ok(steps::configure(node, String::new())?.into_iter().chain(of_pool).collect())
}

/// A newer kubelet may start every static pod afresh, some seconds after it has itself started. Only its own
/// list tells those pods from the old ones, which serve until then.
async fn await_control_plane(host: &Host, node: &LocalNode) -> Result<()> {
    let api = Api::new(&Kubeadm.credentials(host, node)?)?;
    let _task = host.begin("waiting for the control plane".into());
    poll("the control plane under the restarted kubelet", 3 * PATIENCE, async || {
        // The API reads that list over TLS, and during its turn an only server has no keeper.
        serving::approve_own(&api, &node.name).await?;
        let known: Option<ObjectList<Pod>> =
            api.document(&format!("/api/v1/nodes/{}/proxy/pods", node.name)).await?;
        let is_part = |pod: &Pod| {
            pod.labels().get("tier").is_some_and(|tier| tier == "control-plane")
                && pod.annotations().get("kubernetes.io/config.source").is_some_and(|source| source == "file")
        };
        let parts = Vec::from_iter(known.into_iter().flatten().filter(is_part));
        ensure!(parts.len() >= HOLD_CERTIFICATES.len(), "the kubelet has yet to read the manifests");
        match parts.iter().find(|pod| !pods::is_ready(pod)) {
            Some(pod) => bail!("{} is not ready", pod.name_any()),
            None => Ok(()),
        }
    })
    .await
}

pub(crate) async fn stored_configuration(api: &Api) -> Result<Value> {
    let map = api.within::<ConfigMap>(SYSTEM).get("kubeadm-config").await?;
    let map = map.context("the ConfigMap kube-system/kubeadm-config is missing")?;
    yaml::read(map.data.unwrap_or_default().remove("ClusterConfiguration").unwrap_or_default().as_bytes())
}

/// Stores the spec where `kubeadm upgrade` and joiners read it. Returns the control plane's version, which stays.
async fn share_configuration(host: &Host, from: &LocalNode, to: &LocalNode) -> Result<Version> {
    let api = Api::new(&Kubeadm.credentials(host, to)?)?;
    let stored = poll("kubeadm's configuration", PATIENCE, async || stored_configuration(&api).await).await?;
    let version = serde_json::from_value(stored["kubernetesVersion"].clone())
        .context("kubeadm-config names no version")?;
    let mut steps = steps::configure(
        to,
        config::init(&LocalNode { version, ..to.clone() }, host.exists(encryption::PATH)),
    )?;
    let phase = |words: &[&str]| kubeadm(&[&["init", "phase"], words, &["--config", CONFIG]].concat());
    if config::certificate_names(from) != config::certificate_names(to) {
        steps.extend(remake_certificate("apiserver"));
    }
    steps.push(phase(&["upload-config", "all"]));
    let proxy_changes = settings(from).proxy != settings(to).proxy && to.spec.kube_proxy != Some(false);
    steps.extend(proxy_changes.then(|| phase(&["addon", "kube-proxy"])));
    host.apply(&steps).await?;
    if proxy_changes {
        let annotations = json!({RESTARTED_FOR: sha256_hex(json!(settings(to).proxy).to_string())});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        api.within::<DaemonSet>(SYSTEM).patch("kube-proxy", &patch).await?;
    }
    Ok(version)
}

/// kubeadm keeps a certificate that exists, whatever addresses it names. `stem` is its path in the PKI folder.
pub(super) fn remake_certificate(stem: &str) -> [Step; 3] {
    let [certificate, key] = ["crt", "key"].map(|kind| Step::remove(format!("{PKI}/{stem}.{kind}")));
    [certificate, key, kubeadm(&["init", "phase", "certs", &stem.replace('/', "-"), "--config", CONFIG])]
}

/// Gives the kubelet these arguments in place of those before, from its next start.
pub(super) fn flags(host: &Host, before: &Arguments, after: &Arguments) -> Result<Step> {
    let file = host.read(FLAGS)?.with_context(|| format!("{FLAGS} is missing"))?;
    Ok(Step::file(FLAGS, 0o644, with_arguments(&file, before, after)))
}

/// kubeadm writes this file only when a node joins.
fn with_arguments(file: &str, before: &Arguments, after: &Arguments) -> String {
    let present = file.trim().trim_start_matches(FLAGS_VARIABLE).trim_matches('"').split_whitespace();
    let is_ours = |flag: &str| {
        before.iter().chain(after).any(|(name, _)| flag.split('=').next() == Some(&format!("--{name}")))
    };
    let kept = present.filter(|flag| !is_ours(flag)).map(str::to_owned);
    let flags: Vec<String> =
        kept.chain(after.iter().map(|(name, value)| format!("--{name}={value}"))).collect();
    format!("{FLAGS_VARIABLE}\"{}\"\n", flags.join(" ").replace('\\', r"\\").replace('"', "\\\""))
}

pub(crate) async fn renew(host: &Host, node: &LocalNode) -> Result<()> {
    // Given the configuration, kubeadm does not need the API, which an expired certificate may have stopped.
    let mut steps = steps::configure(node, config::init(node, host.exists(encryption::PATH)))?;
    steps.extend([kubeadm(&["certs", "renew", "all", "--config", CONFIG]), Step::remove(CONFIG)]);
    // It holds the old admin.conf, and is written again when the node next starts.
    steps.extend(
        kube_vip::step(node, MANIFESTS, ADMIN_CONF).and_then(|step| Some(Step::remove(step.path()?))),
    );
    host.apply(&steps).await?;
    host.flush(&["/etc/kubernetes"])?;
    let credentials = Kubeadm.credentials(host, node)?;
    let (api, mark) = (Api::new(&credentials)?, sha256_hex(&credentials.certificate));
    // A kubelet takes minutes to show a pod that has restarted while its API was down.
    if api.ready().await.is_ok() {
        restart_pods(host, node, &api, &HOLD_CERTIFICATES[1..], &mark).await?;
    }
    restart_pods(host, node, &api, &HOLD_CERTIFICATES, &mark).await
}

pub(super) async fn restart_pods(
    host: &Host,
    node: &LocalNode,
    api: &Api,
    names: &[&str],
    mark: &str,
) -> Result<()> {
    for name in names {
        let path = format!("{MANIFESTS}/{name}.yaml");
        let Some(manifest) = host.read(&path)? else { continue };
        // Not as a `Pod`, which would drop the fields of a newer release.
        let mut pod = yaml::read(manifest.as_bytes())?;
        pod["metadata"]["annotations"][RESTARTED_FOR] = json!(mark);
        host.apply(&[Step::file(path, 0o600, yaml::write(&pod))]).await?;
    }
    for name in names {
        let _task = host.begin(format!("waiting for {name} to restart"));
        poll(&format!("{name} to restart"), 2 * PATIENCE, async || {
            let pod =
                api.within::<Pod>(SYSTEM).get(&format!("{name}-{}", node.name)).await?.unwrap_or_default();
            ensure!(
                pod.annotations().get(RESTARTED_FOR).is_some_and(|it| it == mark),
                "the earlier one still runs"
            );
            ensure!(pods::is_ready(&pod), "it is not ready");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distro::Setup;
    use nodeseed_core::model::facts::Facts;

    #[test]
    fn only_our_flags_change() {
        let pairs = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
        };
        let file = "KUBELET_KUBEADM_ARGS=\"--hostname-override=a --v=2 --max-pods=9 --vmodule=x\"\n";
        assert_eq!(
            with_arguments(
                file,
                &pairs(&[("v", "2"), ("max-pods", "9")]),
                &pairs(&[("v", "4"), ("tag", "a\"b")])
            ),
            "KUBELET_KUBEADM_ARGS=\"--hostname-override=a --vmodule=x --v=4 --tag=a\\\"b\"\n"
        );
    }

    #[test]
    fn kubeadm_runs_again_only_for_what_reaches_it() {
        let node = |role: &str, change: &str| {
            let mut spec = json!({"name": "c", "distribution": "kubeadm", "version": "v1.34.3"});
            yaml::merge(
                &mut spec,
                &yaml::read(format!("{{{}}}", change.replace("POOL", role)).as_bytes()).unwrap(),
            );
            let setup = Setup::of_pool(&serde_json::from_value(spec.clone()).unwrap(), role);
            let version = serde_json::from_value(spec["version"].take()).unwrap();
            LocalNode::new(setup, Facts::example(), String::new(), version, None).unwrap()
        };
        for role in ["server", "agent"] {
            for (change, reaches_it) in [
                ("registries: {configs: {a.example: {username: u, password: p}}}", false),
                ("pools: {POOL: {kubeconfig: {users: [pi]}}}", false),
                ("version: v1.34.4", true),
                ("tlsSans: [api.example]", true),
                ("kubeadm: {kubelet: {maxPods: 9}}", true),
                ("pools: {POOL: {kubeadm: {kubelet: {maxPods: 9}}}}", true),
                ("pools: {POOL: {env: {HTTPS_PROXY: 'http://p'}}}", true),
                ("pools: {POOL: {files: [{path: /a, content: b}]}}", true),
            ] {
                let (before, after) = (node(role, ""), node(role, change));
                assert_eq!(
                    inputs(&before).unwrap() != inputs(&after).unwrap(),
                    reaches_it,
                    "{role}: {change}"
                );
            }
        }
    }
}
