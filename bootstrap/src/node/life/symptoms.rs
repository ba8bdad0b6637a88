//! Looks, beside the lifecycle, for what its programs would report only after minutes, or never.

use super::local::LocalMachine;
use crate::distro::{self, LocalNode};
use crate::host::{Host, Needs};
use crate::net;
use crate::node::disks;
use nodeseed_core::model::activity::Activity;
use nodeseed_core::problem::Problem;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(2);
/// A load balancer, a floating address and a restart each take a moment.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(3);
/// A service that has run this long has got over its crash.
const RECOVERY: Duration = Duration::from_secs(8);

/// Never returns. While all is well it starts no process and sends nothing.
pub(crate) async fn watch_symptoms(machine: &LocalMachine) {
    use Activity::{Founding, Joined, Joining, Publishing, Settling};
    let (mut service, mut endpoint) = (Service::default(), Lapse::default());
    loop {
        sleep(INTERVAL).await;
        let step = machine.reporter.step();
        let is_watched = matches!(step, Founding | Publishing | Joining | Settling | Joined);
        let Some((host, node, _)) = machine.ready().ok().filter(|_| is_watched) else {
            (service, endpoint) = Default::default();
            machine.reporter.show_symptom(None);
            continue;
        };
        let seeds_time = machine.seeds_clock.now();
        let resolver = distro::of(&node.spec).pod_resolver(&node);
        let needs = Needs { seeds_time, resolver, settings: node.pool.host.clone(), ..Needs::new(node.role) };
        let (crash, silence) =
            tokio::join!(service.look(&host, &node, step), endpoint.judge(silent_endpoint(&node, step)));
        let is_suspect = step == Joined && (node.is_server() || crash.is_some());
        let missing = is_suspect.then(|| disks::objection(&host).ok().flatten()).flatten();
        machine.reporter.show_symptom(missing.or(crash).or(host.passing_problem(&needs)).or(silence));
    }
}

/// Since when something has been wrong at every look.
#[derive(Default)]
struct Lapse(Option<Instant>);

impl Lapse {
    async fn judge(&mut self, look: impl Future<Output = Option<Problem>>) -> Option<Problem> {
        let since = self.0.take().unwrap_or_else(Instant::now);
        let problem = look.await?;
        self.0 = Some(since);
        (since.elapsed() >= BENEFIT_OF_DOUBT).then_some(problem)
    }
}

async fn silent_endpoint(node: &LocalNode, step: Activity) -> Option<Problem> {
    let endpoint = distro::of(&node.spec).joins_through(node)?;
    let is_due = match step {
        Activity::Joining => true,
        Activity::Founding => net::completes_tls(&node.api_at(node.address())).await,
        _ => false,
    };
    (is_due && !net::completes_tls(&endpoint).await).then(|| {
        Problem::new(
            format!("the API endpoint {endpoint} does not answer"),
            "check `endpoint`, and that its name, load balancer or floating address leads to the servers",
        )
    })
}

/// The kubelet, or k3s.
#[derive(Default)]
struct Service {
    process: Option<u32>,
    restarts: Option<u32>,
    crash: Option<(Problem, Instant)>,
    stopped: Lapse,
}

impl Service {
    async fn look(&mut self, host: &Host, node: &LocalNode, step: Activity) -> Option<Problem> {
        if self.crash.is_none() && self.process.is_some_and(|id| host.exists(format!("/proc/{id}"))) {
            return None;
        }
        let distro = distro::of(&node.spec);
        let name = distro.service(node);
        let health = host.service_health(name).await.ok()?;
        self.process = health.process;
        let has_restarted = self.restarts.replace(health.restarts).is_some_and(|then| health.restarts > then);
        if health.has_failed || has_restarted {
            let problem = distro.explain_exit(&host.service_log(name, 100).await);
            self.crash = problem.map(|problem| (problem, Instant::now()));
        }
        self.crash.take_if(|(_, seen)| seen.elapsed() >= RECOVERY);
        let stopped = (step == Activity::Joined && !health.running && !health.has_failed).then(|| {
            Problem::new(
                format!("the service {name} is stopped"),
                "start it, or run `nodeseed reboot DIR NODE --now`",
            )
        });
        let stopped = self.stopped.judge(async { stopped }).await;
        stopped.or(self.crash.clone().map(|(problem, _)| problem))
    }
}
