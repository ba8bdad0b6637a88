//! Machines whose user-data holds no key.

mod callers;
pub mod outside;

use anyhow::{Context, Result, ensure};
use callers::{Callers, with_card};
use nodeseed::sts;
use nodeseed_core::model::admission::{Application, Code, Decision, Evidence};
use nodeseed_lab::metadata::{MetadataDouble, Provider};
use nodeseed_lab::{Distribution, Fleet, HOST, Lab, Node, Run, eventually, minutes};
use nodeseed_protocol::{NodeKey, RootKey, Topic};
use outside::{Moto, Swtpm};
use serde_json::json;

use crate::day_two::scenarios;

const CARDS: [&str; 3] = ["52:54:00:aa:00:01", "52:54:00:aa:00:02", "52:54:00:aa:00:03"];

scenarios! { Kubeadm: machines_are_admitted_and_impostors_refused => a_cluster_admits }

/// The last one that a console or a journal has.
pub fn code_in(console: &str) -> Result<String> {
    let (_, rest) = console.rsplit_once("with the code ").context("it shows no code")?;
    Ok(rest.get(..14).context("the line is not whole yet")?.into())
}

fn code_of(node: &Node) -> Result<String> {
    eventually("its code", minutes(2), || code_in(&node.journal("nodeseed")?))
}

fn says(node: &Node, words: &str) -> Result<()> {
    eventually(&format!("{} to log {words:?}", node.name()), minutes(2), || {
        ensure!(node.journal("nodeseed")?.contains(words), "it has not");
        Ok(())
    })
}

fn a_cluster_admits(lab: &Lab, distribution: Distribution) -> Result<()> {
    let tpms = [Swtpm::new(lab, "a")?, Swtpm::new(lab, "b")?, Swtpm::new(lab, "c")?];
    let moto = Moto::start(lab, &["spot", "other"])?;
    let by_role = |role: &str| json!({"aws": {"roles": [format!("arn:aws:iam::{}:role/fleet/{role}", Moto::ACCOUNT)], "endpoint": Moto::url()}});
    let settings = json!({
        "pools": {
            "server": {"admit": "approve", "count": 1}, "agent": {"admit": "approve"}, "rack": {"admit": "tpm"},
            "spot": {"admit": by_role("spot")}, "cloud": {"role": "server", "admit": by_role("servers")},
        },
        "machines": [
            {"mac": CARDS[0], "name": "r1", "pool": "rack", "tpm": tpms[0].hash("rsa")?},
            {"mac": CARDS[1], "name": "r2", "pool": "rack", "tpm": tpms[1].hash("ecc")?},
        ],
    });
    let fleet = Fleet::open(lab, distribution, &settings.to_string())?;
    let (cluster, callers) = (&fleet.cluster, Callers::new(&fleet.cluster)?);
    let keys =
        lab.command("sh").args(["-c", "grep -lE 'nsk1-(server|agent)' fleet/*.user-data"]).outcome()?;
    assert_eq!(keys.code, Some(1), "{keys:?}");

    lab.note("with no server, the operator admits by the rules");
    let watching = lab.spawn("watch", &mut cluster.command("approve", &["--watch"])?)?;
    let (admission, _) =
        callers.apply(&NodeKey::generate(), with_card(CARDS[0], None), Some(&tpms[0]))?.unwrap();
    assert_eq!((admission.name.as_deref(), admission.by.as_str()), (Some("r1"), "the operator"));
    drop(watching);

    let [server] = fleet.boot(["s1"])?;
    let code = code_of(&server)?;
    let unnamed = cluster.command("approve", &[&code])?.outcome()?;
    assert!(unnamed.code == Some(2) && unnamed.stderr.contains("add --pool server"), "{unnamed:?}");
    let mut up = lab.command("script");
    up.args(["-qec", "nodeseed up fleet --timeout 8m", "/dev/null"]).feed("y\n")?;
    assert!(
        lab.spawn("up", &mut up)?
            .follow(minutes(9))?
            .contains(&format!("Does its console show the code {code}?"))
    );
    says(&server, &format!("keeper: the operator admitted {code} to the server pool server, by its code"))?;

    let service = MetadataDouble::start(Provider::Aws, HOST.into())?;
    let [id, secret, token] = &moto.sessions[0];
    service.set("/latest/meta-data/iam/security-credentials/", "spot");
    service.set(
        "/latest/meta-data/iam/security-credentials/spot",
        json!({"AccessKeyId": id, "SecretAccessKey": secret, "Token": token}).to_string(),
    );
    service.set("/latest/meta-data/autoscaling/target-lifecycle-state", "InService");
    let [spot, agent] = lab
        .power_on([cluster.machine("a1", "spot")?.in_cloud(Provider::Aws, &service), fleet.machine("a2")?])?;
    fleet.wait_for(&[&server, &spot])?;
    says(
        &server,
        "to the agent pool spot, by its AWS role, arn:aws:sts::123456789012:assumed-role/spot/i-0abc",
    )?;

    tpms_are_checked(&callers, &server, &tpms)?;
    roles_are_checked(&callers, &server, &moto)?;
    an_approved_machine_is_remembered(&fleet, &callers, &tpms[2])?;
    a_waiting_machine_outlasts_forgery_and_flood(&fleet, &callers, &agent)?;
    fleet.wait_for(&[&server, &spot, &agent])?;
    assert_eq!(server.journal("nodeseed")?.matches("this server is the keeper now").count(), 1);
    agent.reboot()?;
    fleet.wait_for(&[&server, &spot, &agent])
}

fn is_refused(
    callers: &Callers,
    server: &Node,
    key: &NodeKey,
    application: Application,
    tpm: Option<&Swtpm>,
    words: &str,
) -> Result<()> {
    let cause = callers.apply(key, application, tpm)?.expect_err(words);
    assert!(cause.contains(words), "{cause}");
    says(server, &format!("keeper: the server s1 refused {}, at {HOST}: {cause}", Code::of(&key.node_id())))
}

fn tpms_are_checked(callers: &Callers, server: &Node, tpms: &[Swtpm]) -> Result<()> {
    let key = NodeKey::generate();
    let (admission, application) = callers.apply(&key, with_card(CARDS[1], None), Some(&tpms[1]))?.unwrap();
    assert_eq!((admission.evidence, admission.tpm), (Evidence::ListedTpm, Some(tpms[1].hash("ecc")?)));
    says(server, "as r2 to the agent pool rack, by its listed TPM")?;

    // Once the seed has forgotten that request, it takes it again.
    callers.leave(
        &Application { obstacle: Some("none".into()), ..application.clone() }.signed(&callers.public, &key),
    )?;
    callers.leave(&application.signed(&callers.public, &key))?;
    says(server, "the request is a replay")?;

    let refused =
        |application, tpm, words| is_refused(callers, server, &NodeKey::generate(), application, tpm, words);
    refused(with_card(CARDS[0], None), Some(&tpms[1]), "says that it is r1, and has the TPM of r2")?;
    refused(with_card(CARDS[0], None), Some(&tpms[2]), "lacks the TPM that is listed")?;
    refused(
        with_card(CARDS[0], Some("server")),
        Some(&tpms[0]),
        "meant for the agent pool \"rack\", and not for the server pool",
    )?;

    // Another machine's proof, with its endorsement key, earns only a challenge.
    let copied = Application { made: jiff::Timestamp::now(), ..application }
        .signed(&callers.public, &NodeKey::generate());
    callers.leave(&copied)?;
    let answer = callers.runtime.block_on(callers.seed(String::new())?.await_answer(
        Topic::Admissions,
        &copied.id(),
        minutes(1) / 2,
    ));
    let Decision::Challenge(challenge) = serde_json::from_str(&answer?.context("it has no answer")?.text)?
    else {
        panic!("it is no challenge")
    };
    let _running = tpms[2].serve()?;
    assert!(nodeseed::tpm::Tpm::new(tpms[2].connect()?).unwrap(&challenge).is_err());
    Ok(())
}

fn roles_are_checked(callers: &Callers, server: &Node, moto: &Moto) -> Result<()> {
    let refused = |session: usize, pool: &str, is_own_signature: bool, words: &str| {
        let key = NodeKey::generate();
        let bound_to = if is_own_signature { key.node_id() } else { NodeKey::generate().node_id() };
        let claim = sts::sign(
            moto.sessions[session].clone(),
            "eu-west-1".into(),
            &sts::binding(&callers.public, &bound_to),
        )?;
        is_refused(
            callers,
            server,
            &key,
            Application { aws: Some(claim), ..with_card(CARDS[2], Some(pool)) },
            None,
            words,
        )
    };
    refused(0, "spot", true, "this machine's node a1 is live, with another key")?;
    refused(0, "cloud", true, "has none of the roles of the pool cloud")?;
    refused(1, "spot", true, "has none of the roles of the pool spot")?;
    refused(0, "spot", false, "STS does not vouch for it: 403 Forbidden SignatureDoesNotMatch")
}

fn an_approved_machine_is_remembered(fleet: &Fleet, callers: &Callers, tpm: &Swtpm) -> Result<()> {
    let (cluster, hash) = (&fleet.cluster, tpm.hash("rsa")?);
    let apply = |key: &NodeKey| callers.apply(key, with_card(CARDS[2], None), Some(tpm));
    let with_person = |option: &str, expected: &str| {
        let key = NodeKey::generate();
        let code = Code::of(&key.node_id());
        let script = format!(
            "until nodeseed approve fleet | grep -A1 '^{code}.*not listed' | grep 'tpm: \"{hash}\"'; do sleep 1; done; nodeseed approve fleet {code} {option}"
        );
        let person = cluster.lab.spawn("person", cluster.lab.command("sh").args(["-ec", &script]))?;
        assert_eq!(apply(&key)?.unwrap().0.evidence, Evidence::Code);
        assert!(person.follow(minutes(1))?.contains(expected));
        anyhow::Ok(())
    };
    with_person("--pool agent", "to the agent pool agent, by its code")?;
    assert_eq!(apply(&NodeKey::generate())?.unwrap().0.evidence, Evidence::Remembered);
    cluster.nodeseed("approve", &["--forget", &hash])?;
    with_person("--pool rack", "to the agent pool rack")
}

fn a_waiting_machine_outlasts_forgery_and_flood(
    fleet: &Fleet,
    callers: &Callers,
    agent: &Node,
) -> Result<()> {
    let (cluster, code) = (&fleet.cluster, code_of(agent)?);
    assert!(
        cluster
            .nodeseed("status", &[])?
            .contains(&format!("{code}, a2 at {}, for the agent pool agent, waits", agent.address()))
    );
    let seed = callers.seed(callers.dir.root.admin_bearer())?;
    let listed = callers.runtime.block_on(seed.admissions())?.exchanges;
    let id = listed
        .iter()
        .find(|it| Code::of(&it.question.node).to_string() == code)
        .context("it is not listed")?
        .question
        .id();
    let forged = Decision::Reinstall.signed(&id, &RootKey::generate().keyring(0, 0).server);
    callers.runtime.block_on(seed.answer(Topic::Admissions, &id, &forged))?;
    says(agent, "refused an answer that the cluster has not signed")?;

    cluster.nodeseed("approve", &["--deny", &code.to_lowercase()])?;
    says(agent, "the operator has denied it")?;
    agent.reboot()?;
    eventually("the same code", minutes(2), || {
        cluster.nodeseed("approve", &[])?.find(&code).context("it does not wait")
    })?;

    let taken = callers.flood(10_000)?;
    cluster.lab.note(&format!("of a flood of 10,000 requests, the seed took {taken}"));
    assert!((2000..2048).contains(&taken));
    assert!(cluster.nodeseed("status", &[])?.contains("more wait, which `nodeseed approve` lists"));
    assert!(cluster.nodeseed("logs", &["a1"])?.contains("joined"));
    assert!(
        cluster
            .nodeseed("approve", &[&code])?
            .contains(&format!("the operator admitted {code} to the agent pool agent"))
    );
    Ok(())
}
