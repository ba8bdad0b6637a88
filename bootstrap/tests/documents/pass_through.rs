//! What `validate` accepts is what runs: a pass-through is taken as ours, reaches its reader, or is refused.

#[path = "../../../tests/lab/src/settings.rs"]
mod settings;

use crate::commands::{command, initialised, run};
use crate::{SMALL, cluster, fault, node, seeded};
use nodeseed::operator::plan::{Part, plan};
use nodeseed::operator::vetting;
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::records::OpenedRecords;
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::spec::{Mistake, Role, Spec};
use nodeseed_protocol::{Edition, RootKey};
use proptest::sample::subsequence;
use proptest::test_runner::TestRunner;
use serde_json::json;
use std::cell::Cell;
use std::fs;

const KUBEADM: &str = "distribution=kubeadm; version=v1.34.3";

fn validated(sets: &[&str]) -> Result<Spec, Vec<Mistake>> {
    let spec = cluster(format!("{SMALL}pools: {{server: {{}}, agent: {{}}}}"), sets)?;
    vetting::check("cluster.yaml", &spec).map(|_| spec).map_err(|mistakes| mistakes.0)
}

fn with(sets: &str) -> Result<Spec, Vec<Mistake>> {
    validated(&Vec::from_iter(sets.replace("KUBEADM", KUBEADM).split("; ")))
}

/// Every file that a node of the pool would write.
fn planned(spec: &Spec, pool: &str, part: Part) -> String {
    let document =
        json!({"role": spec.role_of(pool), "pool": pool, "seed": {"url": "https://seed", "key": "k"}});
    let phases = plan(&serde_json::from_value(document).unwrap(), spec, part, Facts::example()).unwrap();
    let file = |step: &Step| match step {
        Step::File { body: Content::Public(text) | Content::Private(text), .. }
        | Step::Block { text, .. } => format!("{step}\n{text}\n"),
        _ => format!("{step}\n"),
    };
    let text: String = phases.iter().flat_map(|phase| &phase.steps).map(file).collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('"', "")
}

#[test]
fn a_spec_that_validates_plans_for_every_pool_and_seals() {
    let (keys, accepted) = (RootKey::generate().keyring(0, 0), Cell::new(0));
    for (base, own) in [
        ("distribution=k3s", settings::FOR_K3S),
        (KUBEADM, settings::FOR_KUBEADM),
        ("distribution=kubeadm; version=v1.29.4", settings::FOR_KUBEADM),
    ] {
        let check = |chosen: Vec<&str>| {
            let Ok(mut spec) = validated(&Vec::from_iter(base.split("; ").chain(chosen))) else {
                return Ok(());
            };
            accepted.set(accepted.get() + 1);
            for pool in spec.pools.keys() {
                planned(&spec, pool, Part::Joiner);
                (spec.role_of(pool) == Some(Role::Server)).then(|| planned(&spec, pool, Part::Founder));
            }
            spec.fetched = None;
            let records =
                nodeseed::sealing::seal(&keys, Edition { era: 1, revision: 0 }, &spec, None).records;
            assert_eq!(OpenedRecords::open(&records, &keys.server).unwrap().unwrap().spec, spec);
            Ok(())
        };
        let config = proptest::test_runner::Config { cases: 120, ..seeded() };
        TestRunner::new(config).run(&subsequence([settings::FOR_BOTH, own].concat(), 1..6), check).unwrap();
    }
    assert!((100..330).contains(&accepted.get()), "{accepted:?} of 360 were valid");
}

#[test]
fn what_would_not_run_as_written_is_refused_with_the_way_out() {
    let rows = "
        KUBEADM; kubeadm.kubelet.maxPodz=70 => did you mean `maxPods`
        KUBEADM; kubeadm.kubelet.maxPods=lots => not a whole number
        KUBEADM; kubeadm.cluster.apiServr.certSANs=[a] => `apiServer`
        KUBEADM; kubeadm.proxy.mod=ipvs => `mode`
        KUBEADM; kubeadm.cluster.apiServer.timeoutForControlPlane=4m => since 1.30
        KUBEADM; kubeadm.init.nodeRegistration.name=one => use `name`
        KUBEADM; kubeadm.join.nodeRegistration.kubeletExtraArgs.node-ip=10.0.0.1 => use `address`
        KUBEADM; kubeadm.cluster.etcd.external.endpoints=[a] => use `datastore`
        KUBEADM; endpoint=a; kubeadm.cluster.controlPlaneEndpoint=b => differs from `endpoint`
        KUBEADM; pools.agent.kubeadm.cluster.clusterName=a => an agent never reads this
        KUBEADM; pools.agent.containerd.plugin={} => no key `plugin`
        KUBEADM; pools.agent.files=[{path: /etc/containerd/config.toml, content: '['}] => broken TOML
        k3s.config.disable-etcd=true => every server runs
        k3s.config.cluster-reset=true => --cluster-reset --server=
        k3s.config.data-dir=k3s => not an absolute path
        k3s.config.token=other => `k3s.token`
        k3s.config.server=https://a:6443 => `endpoint`
        k3s.config.datastore-endpoint=https://a => `datastore.endpoint`
        pools.agent.k3s.config.disable=[traefik] => only k3s servers take this
        pools.agent.k3s.config.snapshoter=native => `snapshotter`
        pools.more={role: server, k3s: {config: {secrets-encryption: true}}} => all servers must share this
        pools.agent.env.K3S_URL=https://a => `endpoint`
        oidc={issuerUrl: 'http://a', clientId: b} => not an https URL
        oidc={issuerUrl: 'https://a', clientId: b}; k3s.config.kube-apiserver-arg=[oidc-client-id=c] => the same thing
        version=v1.26.1+k3s1 => no bootstrap tokens";
    let mut missed = Vec::new();
    for (sets, words) in rows.lines().filter_map(|row| row.trim().split_once(" => ")) {
        let said = String::from_iter(with(sets).err().iter().flatten().map(Mistake::to_string));
        missed.extend((!said.contains(words)).then(|| format!("{sets}: {said}")));
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn the_reported_files_are_refused() {
    for (name, keys) in [
        ("k3s-config", &["k3s.config.kubelet-args", "k3s.config.node-label"][..]),
        ("extra-args", &["kubeadm.cluster.apiServer.extraArgs"]),
        ("file-clash", &["pools.server.files[1].path"]),
        ("wildcard-login", &["registries.configs.*.username"]),
        ("k3s-old", &["version"]),
    ] {
        let found = cluster(fault(&format!("{name}.cluster.yaml")), &[]).unwrap_err();
        assert_eq!(Vec::from_iter(found.iter().map(|mistake| &mistake.key)), keys, "{name}");
    }
    assert!(
        node(&fault("cri-socket.node.yaml"), &[]).unwrap_err()[0].cause.contains("never see `registries`")
    );
}

#[test]
fn what_is_accepted_reaches_the_nodes() {
    let rows = "
        KUBEADM; kubeadm.cluster.controlPlaneEndpoint=api.example.net:7000 => agent => api.example.net:7000
        KUBEADM; kubeadm.cluster.scheduler.extraArgs=[--profiling=false] => server => name: profiling value: false
        KUBEADM; kubeadm.cluster.apiserver.certsans=[b.example.net] => server => certSANs: - b.example.net
        KUBEADM; kubeadm.kubelet.maxPods='70' => server => maxPods: 70
        KUBEADM; version=v1.40.0; kubeadm.kubelet.notInventedYet=1 => server => notInventedYet: 1
        KUBEADM; pools.server.files=[{path: /etc/p, content: x}]; kubeadm.cluster.apiServer.extraArgs.a=/etc/p => server => hostPath: /etc/p
        KUBEADM; oidc={issuerUrl: 'https://id', clientId: b, groupsClaim: g} => server => name: oidc-groups-prefix value: oidc:
        KUBEADM; pools.agent.containerd.oom_score=-9 => agent => oom_score = -9
        KUBEADM; pools.agent.env.HTTPS_PROXY=http://p => agent => 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
        KUBEADM; version=v1.36.1 => agent => pause:3.10.2
        oidc={issuerUrl: 'https://id', clientId: b} => server => oidc-issuer-url=https://id
        pools.agent.containerd.oom_score=-9 => agent => oom_score = -9
        k3s.config.node-taint=[a=b:NoSchedule] => agent => a=b:NoSchedule
        version=v1.40.0+k3s1; pools.agent.k3s.config.not-invented-yet=1 => agent => not-invented-yet: 1
        apiPort=7443 => agent => lb-server-port: 7444";
    for row in rows.trim().lines() {
        let [sets, pool, words] = Vec::from_iter(row.trim().split(" => "))[..] else { panic!("{row}") };
        let plan =
            planned(&with(sets).unwrap(), pool, if pool == "server" { Part::Founder } else { Part::Joiner });
        assert!(plan.contains(words), "{row}\n{plan}");
    }
    let spec = cluster(fault("kubeadm-endpoint.cluster.yaml"), &[]).unwrap();
    assert_eq!(spec.endpoint.unwrap().to_string(), "10.77.0.11:6443");
}

#[test]
fn the_manuals_gpu_example_reaches_containerd_on_both_distributions() {
    let page = include_str!("../../../docs/containerd.md");
    let example =
        page.split("```yaml\n").find(|block| block.contains("nvidia")).unwrap().split("```").next().unwrap();
    for sets in [&[][..], &["distribution=kubeadm", "version=v1.34.3"]] {
        let plan = planned(&cluster(format!("{SMALL}{example}"), sets).unwrap(), "gpu", Part::Joiner);
        assert!(plan.contains("BinaryName = /usr/bin/nvidia-container-runtime"), "{plan}");
    }
}

#[test]
fn two_servers_draw_a_warning_and_a_plan_has_the_nodes_own_address() {
    let dir = initialised();
    for (count, warns) in [(2, true), (3, false)] {
        let (said, _) =
            run(&mut command(&dir, &format!("validate demo --set pools.server.count={count}")), 0);
        assert_eq!(said.contains("survives no more failures"), warns, "{said}");
    }
    let document = format!(
        "{}node: {{address: 10.1.2.3}}\n",
        fault("cri-socket.node.yaml").split("  kubeadm:").next().unwrap()
    );
    fs::write(dir.path().join("node.yaml"), document).unwrap();
    run(&mut command(&dir, "plan node.yaml --out out"), 0);
    let written = fs::read_to_string(dir.path().join("out/etc/kubernetes/kubeadm.yaml")).unwrap();
    assert!(written.contains("10.1.2.3") && !written.contains("192.0.2.10"), "{written}");
}
