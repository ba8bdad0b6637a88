//! Installs and removes charts with the real helm, run on the keeper's machine: it needs no pod, and so no
//! pod network and no untainted node.

use super::addon::{Chart, Source};
use super::discovery;
use super::objects::{self, KEEP};
use super::supply::{Checksum, Supply};
use super::volumes::{RELEASE_NAME, RELEASE_NAMESPACE, Volumes};
use crate::distro::{self, LocalNode};
use crate::host::{Host, write_atomically};
use crate::kube::{Api, labelled};
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nodeseed_core::model::facts::Arch;
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::spec::manifest::{self, Reference};
use serde_json::{Value, json};
use std::rc::Rc;

const VERSION: &str = "v4.2.0";

pub(crate) fn supply(arch: Arch) -> Supply {
    let file = format!("helm-{VERSION}-linux-{}.tar.gz", arch.name());
    Supply {
        project: "helm".into(),
        version: VERSION.into(),
        url: format!("https://get.helm.sh/{file}"),
        file,
        checksum: Checksum::Beside(".sha256sum".into()),
    }
}

pub(crate) struct Release<'a> {
    pub host: &'a Host,
    pub node: &'a LocalNode,
    pub api: &'a Api,
    pub name: &'a str,
    pub namespace: &'a str,
}

impl Release<'_> {
    /// Installs or upgrades, and returns what the release then holds.
    pub(crate) async fn install(&self, chart: &Chart) -> Result<Vec<Reference>> {
        self.with_helm(async |helm| self.upgrade(helm, chart).await).await
    }

    /// Leaves what pruning would, and what is `wanted`.
    pub(crate) async fn uninstall(&self, wanted: &[Reference]) -> Result<()> {
        self.with_helm(async |helm| self.remove(helm, wanted).await).await
    }

    async fn with_helm<T>(&self, work: impl AsyncFnOnce(&str) -> Result<T>) -> Result<T> {
        let quiet = self.host.with_progress(Rc::new(drop));
        quiet.apply(&[Step::Directory { path: self.file("").into(), mode: 0o700, owner: None }]).await?;
        let result = async { work(&self.prepare().await?).await }.await;
        quiet.apply(&[Step::remove(self.file(""))]).await?;
        result
    }

    async fn upgrade(&self, helm: &str, chart: &Chart) -> Result<Vec<Reference>> {
        // An upgrade spares what the new chart lacks only if the live object says so.
        let volumes = Volumes::find(self.api).await?;
        for object in self.kept(&self.contents(helm).await?, &volumes) {
            self.mark(&object, json!({"annotations": {KEEP.0: KEEP.1}})).await?;
        }
        let archive = match &chart.source {
            Source::Download(supply) => supply.stored(),
            Source::Inline(archive) => {
                let path = self.file("chart.tgz");
                write_atomically(path.as_ref(), 0o600, &BASE64_STANDARD.decode(archive)?)?;
                path
            }
        };
        let mut upgrade = self.command(helm, &["upgrade", "--install", self.name, &archive]);
        upgrade.args.extend(["--reset-values", "--server-side=true", "--force-conflicts"].map(String::from));
        for (index, values) in chart.values.iter().enumerate() {
            let path = self.file(&format!("values-{index}.yaml"));
            self.host.write(&path, 0o600, values)?;
            upgrade.args.push(format!("--values={path}"));
        }
        if let Err(error) = self.run(&upgrade).await {
            self.take_over(&volumes, &error.to_string()).await?;
            return Err(error);
        }
        self.contents(helm).await
    }

    /// What helm must never delete. After a failed upgrade, `contents` may lack claims that it still knows of.
    fn kept(&self, contents: &[Reference], volumes: &Volumes) -> Vec<Reference> {
        let listed = contents.iter().filter(|object| object.is_never_pruned() || volumes.depend_on(object));
        let live = volumes.all.iter().filter(|volume| volume.release() == Some((self.name, self.namespace)));
        listed.chain(live.map(|volume| &volume.reference)).cloned().collect()
    }

    async fn mark(&self, object: &Reference, metadata: Value) -> Result<()> {
        discovery::require(self.api, object)
            .await?
            .patch(&object.name, &json!({"metadata": metadata}))
            .await
            .map(drop)
    }

    /// helm refuses a claim or a volume that an earlier add-on left, as after a rename. The next attempt has it.
    async fn take_over(&self, volumes: &Volumes, refusal: &str) -> Result<()> {
        for volume in &volumes.all {
            let Reference { kind, name, namespace, .. } = &volume.reference;
            if !refusal.contains(&format!("{kind} {name:?} in namespace {namespace:?} exists")) {
                continue;
            }
            let is_free = match volume.release() {
                Some((name, namespace)) => !Release { name, namespace, ..*self }.exists().await?,
                None => true,
            };
            if is_free {
                let owner = json!({RELEASE_NAME: self.name, RELEASE_NAMESPACE: self.namespace});
                let labels = json!({"app.kubernetes.io/managed-by": "Helm"});
                self.mark(&volume.reference, json!({"labels": labels, "annotations": owner})).await?;
            }
        }
        Ok(())
    }

    async fn remove(&self, helm: &str, wanted: &[Reference]) -> Result<()> {
        let contents = self.contents(helm).await?;
        let is_wanted = |object: &Reference| wanted.iter().any(|it| it.is_same(object, false));
        if self.kept(&contents, &Volumes::find(self.api).await?).is_empty() && !contents.iter().any(is_wanted)
        {
            return self
                .run(&self.command(helm, &["uninstall", self.name, "--ignore-not-found"]))
                .await
                .map(drop);
        }
        // helm cannot be told to spare them.
        objects::prune(self.api, &contents, wanted, None).await?;
        self.forget("").await
    }

    /// Returns the program to run.
    async fn prepare(&self) -> Result<String> {
        // A helm that was cut off leaves its revision so, and every later one would refuse to begin.
        self.forget(",status in (pending-install,pending-upgrade,pending-rollback)").await?;
        let kubeconfig =
            distro::of(&self.node.spec).credentials(self.host, self.node)?.kubeconfig("nodeseed");
        self.host.write(self.file("kubeconfig"), 0o600, &kubeconfig.to_string())?;
        let installed = self.host.run(&Command::new("helm", &["version", "--short"])).await;
        if installed.is_ok_and(|version| version.starts_with("v4.")) {
            return Ok("helm".into());
        }
        let supply = supply(self.node.facts.arch);
        super::supply::fetch(self.host, self.node, &supply).await?;
        Ok(format!("{}/helm", supply.stored()))
    }

    /// The names of helm's records of the revisions that `selector` picks.
    async fn revisions(&self, selector: &str) -> Result<Vec<String>> {
        let which = labelled(&format!("owner=helm,name={}{selector}", self.name));
        Ok(self
            .api
            .within::<Secret>(self.namespace)
            .list_metadata(&which)
            .await?
            .iter()
            .map(ResourceExt::name_any)
            .collect())
    }

    async fn forget(&self, selector: &str) -> Result<()> {
        for name in self.revisions(selector).await? {
            self.api.within::<Secret>(self.namespace).delete(&name).await?;
        }
        Ok(())
    }

    async fn exists(&self) -> Result<bool> {
        Ok(!self.revisions("").await?.is_empty())
    }

    async fn contents(&self, helm: &str) -> Result<Vec<Reference>> {
        if !self.exists().await? {
            return Ok(Vec::new());
        }
        let text = self.host.run(&self.command(helm, &["get", "manifest", self.name])).await?;
        let namespace = self.namespace.to_owned();
        let objects = tokio::task::spawn_blocking(move || manifest::read(&text, &namespace)).await??;
        Ok(objects.into_iter().map(|object| object.reference).collect())
    }

    /// In memory and private: values may hold secrets.
    fn file(&self, name: &str) -> String {
        format!("/run/nodeseed/helm/{}/{name}", self.name)
    }

    fn command(&self, helm: &str, args: &[&str]) -> Command {
        let env = [
            ("KUBECONFIG", self.file("kubeconfig")),
            ("HOME", self.file("")),
            ("HELM_NAMESPACE", self.namespace.into()),
            // It speaks only to this machine's API.
            ("NO_PROXY", "*".into()),
        ];
        Command { env: env.map(|(name, value)| (name.to_owned(), value)).into(), ..Command::new(helm, args) }
    }

    /// A failure is told in helm's own words, without the long command line.
    async fn run(&self, command: &Command) -> Result<String> {
        self.host.run(command).await.map_err(|error| match error.to_string().split_once("Error: ") {
            Some((_, reason)) => anyhow::anyhow!("helm: {reason}"),
            None => error,
        })
    }
}
