//! An agent whose image has nothing of Kubernetes or nodeseed, with the mirror and the registry behind a slow link.

use crate::clusters::floor;
use crate::link::Link;
use crate::races::{Contender, Races, WITH_FLOOR, keep_profile};
use crate::report::Row;
use crate::sight::{api_of, poll};
use crate::stopwatch::Stopwatch;
use crate::{Options, block_on, in_turn};
use anyhow::{Context, Result};
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::{
    Cluster, Distribution, HOST, Image, KUBERNETES_VERSION, Lab, Machine, Node, Run, bare, supply,
};
use serde_json::Value;
use std::fs;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

const RACE: &str = "an agent on a stock image, power-on to its first running pod";
/// containerd is told what only the lab needs.
const POOLS: &str = "{server: {count: 1}, agent: {containerd: {plugins: {io.containerd.grpc.v1.cri: \
    {restrict_oom_score_adj: true, disable_apparmor: true}}}}}";
const SETTLING: Duration = Duration::from_secs(5);

pub fn measure(lab: &Lab, options: &Options) -> Result<Vec<Row>> {
    let (_registry, releases) = (supply::start_registry(lab)?, lab.dir().join("mirror"));
    lab.clear()?;
    supply::lay_out_releases(lab, &releases)?;
    fs::copy(lab.product("nodeseed")?.get_program(), releases.join("nodeseed"))?;
    let (files, mut link) = (Mirror::start((HOST, 0).into(), &releases, Faults::default())?, Link::new());
    let mirror = block_on(link.lead_to(files.address()))?;
    let registry = block_on(link.lead_to((HOST, supply::REGISTRY_PORT).into()))?;

    let settings = format!(
        "endpoint: '{}:6443'\nartifacts: {{mirror: '{mirror}'}}\npools: {POOLS}\n\
         registries: {{mirrors: {{registry.k8s.io: {{endpoints: ['{registry}']}}}}}}",
        IpAddr::from(floor::FOUNDER)
    );
    let cluster = Cluster::init(lab, "stock", Distribution::Kubeadm, &settings)?;
    cluster.start_seed()?;
    let [server] = &lab.power_on([cluster.machine("s1", "server")?])?;
    cluster.up()?;
    server.exec(&["kubeadm", "token", "create", bare::TOKEN])?;
    let sum = lab.command("sha256sum").arg(releases.join("nodeseed")).run()?;
    cluster.nodeseed("render", &["--download", &format!("{mirror}/nodeseed"), "--sha256", &sum[..64]])?;

    let (mut races, api) = (Races::new(lab), api_of(server)?);
    for round in 0..options.rounds {
        for contender in in_turn(&WITH_FLOOR, round) {
            let name = format!("{contender:?}-{}", round + 1).to_lowercase();
            let machine = match contender {
                Contender::Nodeseed => {
                    Machine::without_nodeseed(&name).user_data(&cluster.user_data("agent")?)
                }
                _ => scripted(&name, server, &mirror, &registry)?,
            };
            let agent = lab.add(machine.image(Image::Bare))?;
            sleep(SETTLING);
            let watch = Stopwatch::start(lab)?;
            agent.power_on()?;
            let running = format!(
                "/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName={name},status.phase=Running"
            );
            poll("a running pod", || {
                block_on(api.document::<Value>(&running))?
                    .filter(|list| list["items"][0].is_object())
                    .context("it has none")
            })?;
            races.note(RACE, contender, watch.finish(&agent)?);
            // What nodeseed leaves until after the join.
            poll("kubectl", || agent.sh("kubectl version --client"))?;
            agent.power_cut()?;
        }
    }
    keep_profile(lab, options, "stock", None)?;
    lab.clear()?;
    Ok(Vec::from_iter(races.row(RACE, (Contender::Floor, "a script"), 0.6)))
}

fn scripted(name: &str, server: &Node, mirror: &str, registry: &str) -> Result<Machine> {
    let install =
        format!("mirror={mirror} version={KUBERNETES_VERSION}\n{}", include_str!("../files/stock.sh"));
    let containerd = format!(
        "{}[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.'registry.k8s.io']\nendpoint = ['{registry}']\n",
        include_str!("../../lab/files/containerd.toml")
    );
    let files = [
        ("/etc/containerd/config.toml", containerd),
        ("/etc/systemd/system/containerd.service", include_str!("../../lab/files/containerd.service").into()),
        ("/etc/systemd/system/kubelet.service", include_str!("../../lab/files/kubelet.service").into()),
        (
            "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
            include_str!("../../lab/files/10-kubeadm.conf").into(),
        ),
        ("/root/ca.crt", server.read("/etc/kubernetes/pki/ca.crt")?),
    ];
    let all = files.into_iter().chain(floor::join_files(false)?);
    Ok(all.fold(floor::scripted(name, &install, "join"), |machine, (path, text)| {
        machine.file(path, 0o644, text)
    }))
}
