//! Forms a cluster, adds an agent and replaces a server: with nodeseed, with bare kubeadm, and with Ansible.

mod ansible;
pub mod floor;
mod seeded;

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nodeseed_lab::{Lab, Machine, Node};

use crate::races::{Contender, Races, keep_profile};
use crate::report::Row;
use crate::sight::{Sight, await_members, poll_every};
use crate::stopwatch::{Finish, Stopwatch};
use crate::{Options, in_turn};

const FORMING: &str = "power-on to all Ready, 3 servers + 2 agents";
const AGENT: &str = "one agent, from the start of its service to Ready";
const REPLACEMENT: &str = "a replacement server, power-on to voter";

/// One after another. A race lasts seconds and varies by as much, so a round has several.
const LATER_AGENTS: [&str; 3] = ["a3", "a4", "a5"];
const STARTED: &str = "/root/started";
/// The servers' names begin with `s`.
const FIRST_NODES: [&str; 5] = ["s1", "s2", "s3", "a1", "a2"];
/// Each takes the place of the one before.
const REPLACEMENTS: [&str; 3] = ["s4", "s5", "s6"];
/// What a new cluster starts by itself, such as CoreDNS, is running by then.
const SETTLING: Duration = Duration::from_secs(10);
/// The shortest `replaceAfter`, and the keeper's round in which it notices the silence.
const GRACE: Duration = Duration::from_secs(10 + 14);

pub fn is_server(name: &str) -> bool {
    name.starts_with('s')
}

/// One way to a cluster.
trait Way {
    fn machine(&self, name: &str) -> Result<Machine>;
    /// Called when the first machines have been switched on.
    fn set_going(&mut self, _nodes: &[Node]) -> Result<()> {
        Ok(())
    }
    /// The server that is to die first. It is never the founder, which leads everything.
    fn victim(&self) -> Result<&'static str> {
        Ok("s3")
    }
    fn own_profile(&self) -> Result<Option<(&'static str, String)>> {
        Ok(None)
    }
}

pub fn measure(lab: &Lab, options: &Options) -> Result<Vec<Row>> {
    use Contender::{Ansible, Floor, Nodeseed};
    let contenders = &[Nodeseed, Floor, Ansible][..if options.no_ansible { 2 } else { 3 }];
    let mut races = Races::new(lab);
    for round in 0..options.rounds {
        for contender in in_turn(contenders, round) {
            let mut way: Box<dyn Way> = match contender {
                Nodeseed => Box::new(seeded::Seeded::open(lab, round)?),
                Floor => Box::new(floor::Floor::new(lab)),
                Ansible => Box::new(ansible::Ansible::new(lab)?),
            };
            let mut sight = Sight::default();
            races.note(FORMING, contender, form(lab, way.as_mut(), &mut sight)?);
            if contender != Ansible {
                grow(lab, way.as_ref(), &mut sight, |race, finish| races.note(race, contender, finish))?;
            }
            keep_profile(lab, options, &format!("{contender:?}-{}", round + 1), way.own_profile()?)?;
            drop(way);
            lab.clear()?;
        }
    }
    let rows = [
        races.row(AGENT, (Floor, "bare `kubeadm join`"), 0.5),
        races.row(FORMING, (Floor, "the floor"), 0.7),
        races.row(FORMING, (Ansible, "Ansible"), 0.5),
        races.row(REPLACEMENT, (Floor, "a script"), 0.8),
    ];
    Ok(rows.into_iter().flatten().collect())
}

/// Its critical path runs through the founder, the server that votes next, and the last.
fn form(lab: &Lab, way: &mut dyn Way, sight: &mut Sight) -> Result<Finish> {
    let nodes = FIRST_NODES.iter().map(|name| lab.add(way.machine(name)?)).collect::<Result<Vec<_>>>()?;
    let mut watch = Stopwatch::start(lab)?;
    nodes.iter().try_for_each(Node::power_on)?;
    way.set_going(&nodes)?;
    let founder = sight.await_api(&nodes)?;
    watch.end_leg(founder)?;
    let mut others = nodes.iter().filter(|node| is_server(node.name()) && node.name() != founder.name());
    let second =
        await_members(founder, |members| others.clone().find(|it| members.get(it.name()) == Some(&true)))?;
    watch.end_leg(second)?;
    sight.await_all_ready(&nodes)?;
    watch.finish(others.find(|node| node.name() != second.name()).context("there is no third server")?)
}

fn grow(
    lab: &Lab,
    way: &dyn Way,
    sight: &mut Sight,
    mut note: impl FnMut(&'static str, Finish),
) -> Result<()> {
    sleep(SETTLING);
    for name in LATER_AGENTS {
        let mark = format!("[Service]\nExecStartPre=touch {STARTED}\n");
        let marked = |machine: Machine, service| {
            machine.file(&format!("/etc/systemd/system/{service}.service.d/mark.conf"), 0o644, &*mark)
        };
        let [agent] = &lab.power_on([["nodeseed", "floor"].into_iter().fold(way.machine(name)?, marked)])?;
        poll_every(Duration::from_millis(5), "its service", || {
            ensure!(agent.disk_path(STARTED).exists(), "it has not started");
            Ok(())
        })?;
        let watch = Stopwatch::start(lab)?;
        sight.await_ready(&lab.nodes()[0], agent)?;
        note(AGENT, watch.finish(agent)?);
        sleep(SETTLING / 2);
    }

    let mut victim = way.victim()?;
    for name in REPLACEMENTS {
        let live = Vec::from_iter(lab.nodes().into_iter().filter(Node::is_on));
        sight.await_all_ready(&live)?;
        live.iter().filter(|node| node.name() == victim).try_for_each(Node::power_cut)?;
        // Waited out beforehand: subtracting it would credit nodeseed with a boot that overlapped it.
        sleep(GRACE);
        let replacement = lab.add(way.machine(name)?)?;
        let watch = Stopwatch::start(lab)?;
        replacement.power_on()?;
        sight.await_voters(&lab.nodes())?;
        note(REPLACEMENT, watch.finish(&replacement)?);
        victim = name;
    }
    Ok(())
}
