//! Gets a machine whose document has no key one, and keeps it.

use super::installer::{self, Installer};
use crate::admission::{Applicant, Outcome};
use crate::cloud::{Cloud, Platform};
use crate::host::Host;
use crate::log::say;
use crate::net::Retry;
use crate::report::StatusReporter;
use crate::seed::{News, SeedClient, UNAUTHORIZED};
use crate::sts;
use crate::tpm::Tpm;
use anyhow::{Context, Result};
use nodeseed_core::model::activity::Activity;
use nodeseed_core::model::admission::{Admission, Application, AwsClaim, Code};
use nodeseed_core::model::journal::{JOURNAL_PATH, Journal, Stage};
use nodeseed_core::model::seed_move::SeedLocation;
use nodeseed_core::model::status::Progress;
use nodeseed_core::model::step::Step;
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::install::may_reinstall;
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::{AddressChoice, NodeDocument, Role, Secret};
use nodeseed_protocol::{NodeKey, PublicKey, RoleKey};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::sleep;

const PATH: &str = "/var/lib/nodeseed/admission.json";
const FORMAT: u32 = 1;
const TPM: &str = "/dev/tpmrm0";
/// Within the time for which the seed keeps an application, and AWS a signature.
const RENEW_AFTER: Duration = Duration::from_secs(240);
/// An install that has failed is tried again this often.
const INSTALL_AGAIN_AFTER: Duration = Duration::from_secs(45);
const DENIAL_LASTS: Duration = Duration::from_secs(3600);
const REFUSED_KEY_LASTS: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    admission: Admission,
    key: String,
}

/// Makes the document what it would be had it come with the key. With `node`, only by that node's admission.
pub(super) fn take_stored(host: &Host, document: &mut NodeDocument, node: Option<&str>) -> Result<()> {
    let (Some(cluster), Some(text)) = (document.public_key(), host.read(PATH)?) else { return Ok(()) };
    let damaged = || {
        Problem::new(
            format!("{PATH} is damaged, or a newer nodeseed wrote it"),
            "remove it, and the machine asks again",
        )
    };
    let stored = serde_json::from_str::<Stored>(&text).ok().filter(|stored| stored.format == FORMAT);
    let Stored { admission, key, .. } = stored.ok_or_else(damaged)?;
    conceal(&key);
    if PublicKey::of(&key.parse().map_err(|_| damaged())?) == cluster
        && node.is_none_or(|node| node == admission.node)
    {
        (document.role, document.pool) = (admission.role, Some(admission.pool));
        document.node.name = document.node.name.take().or(admission.name);
        document.node.address =
            document.node.address.take().or(admission.address.map(AddressChoice::Address));
        document.seed.iter_mut().for_each(|seed| seed.key = Secret::Text(key.clone()));
    }
    Ok(())
}

/// Returns once the machine has stored its key. One that has yet to run from its disk never does.
pub(super) async fn apply(
    host: &Host,
    document: &NodeDocument,
    user_data: Option<&[u8]>,
    Journal { key, stage, .. }: &Journal,
    reporter: &StatusReporter,
) -> Result<()> {
    let (access, cluster) =
        document.seed.as_ref().zip(document.public_key()).context("the document has a key")?;
    let seed = SeedClient::at(&SeedLocation::in_force(access, None), cluster.root_id(), String::new())?;
    let installer = Installer::of(host, document, user_data)?;
    let install = async |installer: &Installer<'_>, is_ordered| {
        reporter.report(Progress { step: Activity::Preparing, ..Progress::default() });
        let Err(error) = installer.run(is_ordered).await;
        Problem::of(&error)
    };
    let mut obstacle = None;
    if let Some(installer) = &installer {
        obstacle = Some(install(installer, false).await);
    }

    let pool = document.pool.clone().or((document.role == Role::Server).then(|| Role::Server.name().into()));
    let application =
        Application { pool, hostname: host.hostname(), hardware: host.hardware(), ..Application::default() };
    let tpm = host.locate(TPM).ok().filter(|_| host.owns_hardware() && installer.is_none());
    let tpm = tpm.and_then(|path| File::options().read(true).write(true).open(path).ok()).map(Tpm::new);
    let mut applicant = Applicant::new(seed, cluster, key.clone(), tpm, application);
    let show = |problem: Option<Problem>| {
        let waiting_for = Some(format!("admission, with the code {}", Code::of(&key.node_id())));
        reporter.report(Progress { step: Activity::Waiting, waiting_for, problem, ..Progress::default() });
    };
    let (mut retry, mut failure) = (Retry::new(), None);
    loop {
        let refusal =
            |cause: &String| Problem::new(format!("refused: {cause}"), "`nodeseed approve` lists who waits");
        show(failure.take().or(obstacle.clone()).or(applicant.application.refused.as_ref().map(refusal)));
        applicant.application.obstacle = obstacle.as_ref().map(obstacle_text);
        applicant.application.aws = aws_claim(host, &cluster, key).await;
        let patience = if installer.is_some() { INSTALL_AGAIN_AFTER } else { RENEW_AFTER };
        let outcome = applicant.apply(patience).await;
        match &outcome {
            Ok(Outcome::Admitted(admitted)) if installer.is_none() => {
                return store(host, &admitted.0, &admitted.1);
            }
            Ok(Outcome::Denied) => {
                show(Some(Problem::new(
                    "the operator has denied it",
                    "reboot it, or wait an hour, and it asks again",
                )));
                sleep(DENIAL_LASTS).await;
            }
            Ok(Outcome::Reinstall) if installer.is_none() => {
                let give_up = async {
                    may_reinstall(stage, installer::own_disk(host, &cluster).is_some())?;
                    installer::give_up_disk(host, &cluster).await
                };
                failure = give_up.await.err().map(|error| Problem::of(&error));
            }
            Ok(_) => retry.reset(),
            Err(error) => {
                failure = Some(Problem::of(error));
                show(failure.clone());
                sleep(retry.next_delay()).await;
            }
        }
        if let (Some(installer), Ok(outcome)) = (&installer, outcome) {
            obstacle = Some(install(installer, matches!(outcome, Outcome::Reinstall)).await);
        }
    }
}

/// An application is small, and a machine may have many disks.
fn obstacle_text(Problem { cause, fix }: &Problem) -> String {
    format!("{}; {}", &cause[..cause.floor_char_boundary(3000)], fix.as_deref().unwrap_or("it tries again"))
}

fn store(host: &Host, admission: &Admission, key: &RoleKey) -> Result<()> {
    say(&admission.to_string());
    host.write(
        PATH,
        0o600,
        &serde_json::to_string(&Stored { format: FORMAT, admission: admission.clone(), key: key.expose() })?,
    )
}

async fn aws_claim(host: &Host, cluster: &PublicKey, key: &NodeKey) -> Option<AwsClaim> {
    let aws = Cloud::detect(host).filter(|cloud| cloud.platform == Platform::Aws)?;
    let claim = async {
        let credentials = aws.role_credentials().await?;
        credentials[1..].iter().for_each(|secret| conceal(secret));
        sts::sign(credentials, aws.aws_region().await?, &sts::binding(cluster, &key.node_id()))
    };
    claim.await.inspect_err(|error| say(&format!("applying without an AWS role: {error:#}"))).ok()
}

/// Returns once it has dropped a key that was replaced before the machine had used it, as in a warm pool.
pub(super) async fn drop_when_outdated(host: &Host, mut news: watch::Receiver<News>) {
    let is_refused = |news: &News| matches!(news, Some(Err(problem)) if problem.cause == UNAUTHORIZED);
    let is_blank = || {
        host.read(JOURNAL_PATH).is_ok_and(|text| {
            Journal::parse(&text.unwrap_or_default()).is_ok_and(|it| it.stage == Stage::Blank)
        })
    };
    while host.exists(PATH) && news.wait_for(is_refused).await.is_ok() {
        sleep(REFUSED_KEY_LASTS).await;
        let is_outdated = is_refused(&news.borrow()) && is_blank();
        if is_outdated && host.apply(&[Step::remove(PATH)]).await.is_ok() {
            return;
        }
    }
    std::future::pending().await
}
