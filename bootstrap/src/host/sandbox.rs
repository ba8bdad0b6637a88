//! Has the container runtime start a pod, as the kubelet would. A Node is Ready without ever trying that.

use super::Host;
use super::cri;
use super::cri::Sandbox;
use super::process::tail;
use crate::net::grpc::{Refusal, UNIMPLEMENTED};
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use nodeseed_core::problem::Problem;
use std::path::Path;
use std::time::Duration;
use tokio::time::timeout;

/// The runtime may have to pull its sandbox image.
const PATIENCE: Duration = Duration::from_secs(180);
const LONGEST_JOB: Duration = Duration::from_secs(3600);

/// A program in an image, to be run once.
pub(crate) struct Job<'a> {
    pub image: &'a str,
    /// The first of these that the image has is run.
    pub programs: &'a [&'a str],
    pub arguments: &'a [String],
    /// It sees these, and its log goes into the first.
    pub folders: &'a [&'a Path],
}

impl Host {
    pub(crate) async fn try_sandbox(&self, socket: &str, has_systemd_cgroups: bool) -> Result<()> {
        let _task = self.begin("starting a pod sandbox".into());
        let tried = async {
            Sandbox::start(self, socket, has_systemd_cgroups, "".as_ref()).await?.remove().await;
            Ok(())
        };
        match timeout(PATIENCE, tried)
            .await
            .context("the container runtime does not answer")
            .and_then(|tried| tried)
        {
            // A runtime from before Kubernetes 1.23 speaks another version of the interface.
            Err(error) if error.downcast_ref::<Refusal>().is_none_or(|it| it.status != UNIMPLEMENTED) => {
                Err(Problem::new(
                    format!("no pod can start on this node: {error:#}"),
                    "check that the runtime's sandbox image is in the image or can be pulled, and the pool's `containerd`",
                ))?
            }
            _ => Ok(()),
        }
    }

    /// Side by side, and only those that the runtime lacks.
    pub(crate) async fn pull_images(&self, socket: &str, images: &[String]) -> Result<()> {
        let _task = self.begin("pulling images".into());
        let runtime = cri::connect(self, socket).await?;
        let pulls = try_join_all(images.iter().map(|image| cri::pull_if_absent(&runtime, image)));
        timeout(PATIENCE, pulls).await.context("the registry is too slow")?.map(drop)
    }

    pub(crate) async fn run_job(&self, socket: &str, has_systemd_cgroups: bool, job: &Job<'_>) -> Result<()> {
        let work = async {
            let sandbox = Sandbox::start(self, socket, has_systemd_cgroups, job.folders[0]).await?;
            let mut ended = Err(anyhow::anyhow!("no program is named"));
            for &program in job.programs {
                let command = [&[program.to_owned()], job.arguments].concat();
                ended =
                    sandbox.run(program, job.image, &command, job.folders).await.map(|code| (program, code));
                if ended.is_ok() {
                    break;
                }
            }
            sandbox.remove().await;
            let (program, code) =
                ended.with_context(|| format!("cannot run {} from {}", job.programs[0], job.image))?;
            ensure!(code == 0, "{program} failed: {}", tail(&self.text(job.folders[0].join(program)), 3));
            Ok(())
        };
        timeout(LONGEST_JOB, work).await.context("the container runtime does not answer")?
    }
}
