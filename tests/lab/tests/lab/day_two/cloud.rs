//! Warm pools, termination notices and power-off. The cloud is a double.

use anyhow::Result;
use nodeseed_lab::metadata::{AWS_LIFECYCLE_STATE, GCP_PREEMPTED, MetadataDouble, Provider};
use nodeseed_lab::{Distribution, Fleet, HOST, Image, Kubectl, Lab};

use super::{uid, wait_for_no_node, wait_for_problem};

const POOLS: &str = r#"
pools:
  server: {leaveOn: [powerOff], drainDeadline: 20s}
  agent: {leaveOn: [notice, powerOff], drainDeadline: 20s, hooks: {preJoin: ["touch /root/prepared"]}}
"#;

pub fn is_followed(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, POOLS)?;
    let aws = MetadataDouble::start(Provider::Aws, HOST.into())?;
    aws.set(AWS_LIFECYCLE_STATE, "Warmed:Running");
    let [first, second, agent] = lab.power_on([
        fleet.machine("s1")?,
        fleet.machine("s2")?,
        fleet.machine("a1")?.in_cloud(Provider::Aws, &aws),
    ])?;
    fleet.wait_for(&[&first, &second])?;
    agent.wait_until_waiting_for("in service")?;
    assert!(agent.exists("/root/prepared")?);
    lab.note("a metadata service that fails does not put it in service");
    aws.refuse_with(Some(503));
    wait_for_problem(&agent, "answered 503")?;
    assert_eq!(Kubectl::on(&first).list(&["nodes"])?.len(), 2);
    aws.refuse_with(None);
    aws.set(AWS_LIFECYCLE_STATE, "InService");
    fleet.wait_for(&[&first, &second, &agent])?;

    lab.note("a reboot does not leave");
    let before = uid(&first, "a1")?;
    agent.shut_down("reboot")?;
    agent.power_on()?;
    fleet.wait_for(&[&first, &second, &agent])?;
    assert_eq!(uid(&first, "a1")?, before);

    lab.note("a power-off does, even one of two servers'; it joins again at its next boot");
    second.shut_down("poweroff")?;
    assert!(second.whole_journal()?.contains("this node has left the cluster"));
    fleet.wait_for(&[&first, &agent])?;
    second.power_on()?;

    lab.note("so does a termination notice");
    aws.set(AWS_LIFECYCLE_STATE, "Terminated");
    agent.wait_for_status("gone", |status| status["step"] == "left")?;
    wait_for_no_node(&first, "a1")?;
    fleet.wait_for(&[&first, &second])?;
    Kubectl::on(&second).cluster_uid().map(drop)
}

/// GCP gives its notice and presses the power button together.
pub fn a_preempted_node_leaves(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, "pools: {agent: {leaveOn: [notice]}}")?;
    let gcp = MetadataDouble::start(Provider::Gcp, HOST.into())?;
    let [server, agent] =
        &lab.power_on([fleet.machine("s1")?, fleet.machine("a1")?.in_cloud(Provider::Gcp, &gcp)])?;
    fleet.wait_for(&[server, agent])?;
    let before = uid(server, "a1")?;
    agent.shut_down("poweroff")?;
    agent.power_on()?;
    fleet.wait_for(&[server, agent])?;
    assert_eq!(uid(server, "a1")?, before);

    gcp.set(GCP_PREEMPTED, "TRUE");
    agent.shut_down("poweroff")?;
    wait_for_no_node(server, "a1")
}

pub fn a_reboot_under_openrc_never_leaves(lab: &Lab, distribution: Distribution) -> Result<()> {
    let fleet = Fleet::open(lab, distribution, POOLS)?;
    let [server, agent] = lab.power_on([fleet.machine("s1")?, fleet.machine("a1")?.image(Image::OpenRc)])?;
    agent.wait_until_joined()?;
    let before = uid(&server, "a1")?;
    // What BusyBox's init does before a reboot.
    agent.sh("openrc shutdown")?;
    let log = agent.journal("nodeseed")?;
    assert!(log.contains("`leaveOn: [powerOff]` is ignored") && !log.contains("leaving"), "{log}");
    assert_eq!(uid(&server, "a1")?, before);
    Ok(())
}
