//! Many simulated agents at once, from their first request to certificate, Node and labels.

use crate::clusters::floor;
use crate::races::{Contender, Races, WITH_FLOOR, keep_profile};
use crate::report::{Row, Samples};
use crate::simulated::{Pool, certified, persist, register};
use crate::stopwatch::Stopwatch;
use crate::{Options, block_on, in_turn};
use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use nodeseed::kube::nodes;
use nodeseed_core::spec::Endpoint;
use nodeseed_lab::{Cluster, Distribution, Lab, Node, bare};
use serde_json::{Value, json};
use std::thread::sleep;
use std::time::Duration;

const FEW: (&str, usize) = ("100 agents at once, to certificate, Node and labels", 100);
const MANY: (&str, usize) = ("1,000 agents at once, to certificate, Node and labels", 1000);
/// The pods' network has room for that many only in small pieces. No kubelet renews a Lease.
const CONTROLLERS: [(&str, &str); 2] = [("node-cidr-mask-size", "27"), ("node-monitor-grace-period", "1h")];
const SETTLING: Duration = Duration::from_secs(10);

pub fn measure(lab: &Lab, options: &Options) -> Result<Vec<Row>> {
    crate::allow_many_files()?;
    let flags = CONTROLLERS.map(|(name, value)| json!({"name": name, "value": value}));
    let (mut races, configuration) = (Races::new(lab), json!({"controllerManager": {"extraArgs": flags}}));
    for round in 0..options.rounds {
        for contender in in_turn(&WITH_FLOOR, round) {
            match contender {
                Contender::Nodeseed => with_keeper(lab, &mut races, &configuration, round)?,
                _ => with_kubeadms_approver(lab, &mut races, &configuration)?,
            }
            keep_profile(lab, options, &format!("burst-{contender:?}-{}", round + 1), None)?;
            lab.clear()?;
        }
    }
    let each = |(race, count): (&'static str, usize)| {
        let seconds = races.seconds(race, Contender::Nodeseed).context("it has not run")?.each;
        anyhow::Ok(seconds.into_iter().map(move |seconds| seconds / count as f64))
    };
    let growth = Samples::of(each(MANY)?.zip(each(FEW)?).map(|(many, few)| many / few).collect());
    let rows = [MANY, FEW].map(|(race, _)| races.row(race, (Contender::Floor, "kubeadm's approver"), 1.0));
    let linear =
        Row::alone("the time for each agent among 1,000, divided by that among 100", "×", growth, 1.0);
    Ok(rows.into_iter().flatten().chain([linear]).collect())
}

fn with_keeper(lab: &Lab, races: &mut Races, configuration: &Value, round: u32) -> Result<()> {
    // A kubelet may not give itself this label, so each agent waits for the keeper.
    let pools = json!({"server": {"count": 1}, "burst": {"labels": {"node-role.kubernetes.io/worker": ""}}});
    let settings = json!({"kubeadm": {"cluster": configuration}, "pools": pools}).to_string();
    let cluster = Cluster::init(lab, &format!("burst-{round}"), Distribution::Kubeadm, &settings)?;
    cluster.start_seed()?;
    let [server] = &lab.power_on([cluster.machine("s1", "server")?])?;
    cluster.up()?;
    let pool = Pool::of(&cluster, "burst")?;
    race(lab, races, Contender::Nodeseed, server, async |name, endpoint| {
        let opened = pool.records().await?;
        let login = &opened.ticket.as_ref().context("there is no ticket")?.join_credentials;
        let (authority, token) = login["discovery"]["authority"]
            .as_str()
            .zip(login["token"].as_str())
            .context("it has no token")?;
        let api = certified(name, endpoint, authority, token).await?;
        pool.settle(&api, name, &opened, &json!({})).await?;
        let labels = opened.spec.pool("burst").labels;
        persist(async || nodes::await_labels(&api, name, &labels).await).await
    })
}

fn with_kubeadms_approver(lab: &Lab, races: &mut Races, configuration: &Value) -> Result<()> {
    let config = floor::init_config(configuration.clone())?;
    let [server] = &lab.power_on([floor::scripted("s1", "", "init").file(bare::CONFIG, 0o600, config)])?;
    floor::await_founder(server)?;
    let authority = server.read("/etc/kubernetes/pki/ca.crt")?;
    race(lab, races, Contender::Floor, server, async |name, endpoint| {
        let api = certified(name, endpoint, &authority, bare::TOKEN).await?;
        register(&api, name, json!({"pool": "burst"}), &json!({})).await.map(drop)
    })
}

fn race(
    lab: &Lab,
    races: &mut Races,
    contender: Contender,
    server: &Node,
    join: impl AsyncFn(&str, &Endpoint) -> Result<()>,
) -> Result<()> {
    let endpoint = Endpoint { host: server.address().to_string(), port: 6443 };
    for (race, count) in [FEW, MANY] {
        sleep(SETTLING);
        let names = Vec::from_iter((0..count).map(|number| format!("agent-{number}-of-{count}")));
        let watch = Stopwatch::start(lab)?;
        block_on(try_join_all(names.iter().map(|name| join(name, &endpoint))))?;
        races.note(race, contender, watch.finish(server)?);
    }
    Ok(())
}
