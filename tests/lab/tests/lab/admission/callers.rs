//! Machines that are only the product's applicant, on the lab's host. A container has no TPM, and cannot lie.

use super::outside::Swtpm;
use anyhow::{Result, ensure};
use nodeseed::admission::{Applicant, Outcome};
use nodeseed::operator::directory::ClusterDir;
use nodeseed::seed::SeedClient;
use nodeseed::tpm::Tpm;
use nodeseed_core::model::admission::{Admission, Application};
use nodeseed_core::spec::Hardware;
use nodeseed_lab::{Cluster, Run, eventually, minutes};
use nodeseed_protocol::{NodeKey, PublicKey, Question, Topic};
use serde_json::json;
use std::os::unix::net::UnixStream;

pub struct Callers<'a> {
    cluster: &'a Cluster<'a>,
    pub dir: ClusterDir,
    pub public: PublicKey,
    pub runtime: tokio::runtime::Runtime,
}

pub fn with_card(mac: &str, pool: Option<&str>) -> Application {
    Application {
        pool: pool.map(String::from),
        hardware: Hardware { macs: [mac.into()].into(), serial: None },
        ..Application::default()
    }
}

impl<'a> Callers<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Result<Self> {
        let (dir, runtime) = (
            ClusterDir::load(&cluster.dir(), &[])?,
            tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        );
        Ok(Self { cluster, public: PublicKey::of(&dir.keyring().server), dir, runtime })
    }

    pub fn seed(&self, bearer: String) -> Result<SeedClient> {
        SeedClient::new(self.dir.seed_url(), &self.dir.seed_pins(), self.public.root_id(), bearer)
    }

    /// The admission and the last application, or why it was refused.
    pub fn apply(
        &self,
        key: &NodeKey,
        application: Application,
        tpm: Option<&Swtpm>,
    ) -> Result<Result<(Admission, Application), String>> {
        let _running = tpm.map(Swtpm::serve).transpose()?;
        let device: Option<UnixStream> = tpm.map(Swtpm::connect).transpose()?;
        let mut applicant = Applicant::new(
            self.seed(String::new())?,
            self.public,
            key.clone(),
            device.map(Tpm::new),
            application,
        );
        for _ in 0..4 {
            if let Outcome::Admitted(admitted) = self.runtime.block_on(applicant.apply(minutes(1)))? {
                let (admission, given) = *admitted;
                assert_eq!(given.expose(), self.dir.keyring().of(admission.role).expose());
                return Ok(Ok((admission, applicant.application)));
            } else if let Some(cause) = applicant.application.refused {
                return Ok(Err(cause));
            }
        }
        anyhow::bail!("nobody has decided")
    }

    pub fn leave(&self, question: &Question) -> Result<()> {
        eventually("the seed to take it", minutes(1), || {
            Ok(self.runtime.block_on(self.seed(String::new())?.ask(Topic::Admissions, question))?)
        })
    }

    /// From 40 addresses, each with a new key, and as large as real ones. Returns how many the seed took.
    pub fn flood(&self, count: usize) -> Result<usize> {
        let (lab, recipient) = (self.cluster.lab, nodeseed::envelope::Opener::generate().recipient());
        let application = Application {
            made: jiff::Timestamp::now(),
            recipient,
            ..with_card("02:00:00:00:00:99", Some("server"))
        };
        let mut statuses = String::new();
        for address in 0..40 {
            let request = |_| {
                let body = json!(json!(application.signed(&self.public, &NodeKey::generate())).to_string());
                let url = format!("https://127.0.0.1:9443/v1/clusters/{}/admissions", self.public.root_id());
                format!(
                    "url = {url}\ninsecure\ninterface = 127.0.1.{}\noutput = /dev/null\nwrite-out = %{{http_code}},\njson = {body}\n",
                    address + 1
                )
            };
            let requests = Vec::from_iter((0..count / 40).map(request)).join("next\n");
            statuses += &lab.command("curl").args(["--silent", "--config", "-"]).feed(requests)?.run()?;
        }
        let (taken, refused) = (statuses.matches("200,").count(), statuses.matches("429,").count());
        ensure!(taken + refused == count, "of {count}, the seed took {taken} and refused {refused}");
        Ok(taken)
    }
}
