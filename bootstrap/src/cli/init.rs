use crate::documents::directory::{self, SPEC_FILE};
use crate::operator::directory::{ROOT_KEY_FILE, ROOT_KEY_VARIABLE, find_root_key};
use crate::operator::scaffold;
use nodeseed_core::spec::{self, DistributionName, Mistakes, Release, tree};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory to make
    dir: PathBuf,
    /// Where nodes reach the seed, such as https://10.0.0.5:9443
    #[arg(long, value_name = "URL")]
    seed: String,
    #[arg(long, ignore_case = true)]
    distribution: DistributionName,
    /// The version of k3s or Kubernetes [default: v1.36.5+k3s1 or v1.36.6]
    #[arg(long)]
    version: Option<Release>,
    /// The cluster's name [default: made from the directory's]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    key: KeySource,
}

#[derive(clap::Args)]
pub(crate) struct KeySource {
    /// Use the root key in NODESEED_ROOT_KEY, which must be no other cluster's [default: make a new one]
    #[arg(long)]
    pub key_from_env: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let dir = &args.dir;
    let text = spec_text(&args)?;
    let tree = tree::parse(SPEC_FILE, text.as_bytes()).map_err(Mistakes::from)?;
    let spec = spec::read_cluster(SPEC_FILE, tree, &[]).map_err(directory::blame_the_options)?;
    scaffold::make(dir, &text, spec, &BTreeMap::new(), args.key.key_from_env)?;
    let edit = |dir: &str| format!("Edit {dir}/cluster.yaml.");
    let boot =
        |dir: &str| vec![format!("Boot machines with {dir}/server.user-data and {dir}/agent.user-data.")];
    super::print(next_steps(dir, edit, boot)?)
}

/// What to do with a new cluster directory. Some steps are the caller's to word, given its quoted name.
pub(super) fn next_steps(
    dir: &Path,
    edit: impl Fn(&str) -> String,
    boot: impl Fn(&str) -> Vec<String>,
) -> anyhow::Result<String> {
    let key = if dir.join(ROOT_KEY_FILE).exists() { ROOT_KEY_FILE } else { ROOT_KEY_VARIABLE };
    let unset = if find_root_key(dir).is_err() {
        format!("It has a key of its own, so unset {ROOT_KEY_VARIABLE} before you go on.\n")
    } else {
        String::new()
    };
    let dir = dir.display().to_string();
    let dir = shlex::try_quote(dir.trim_end_matches('/'))?;
    let seed = format!(
        "Run `nodeseed-server --config {dir}/seed.yaml`, or boot a machine with {dir}/seed.user-data."
    );
    let steps = [vec![edit(&dir), seed], boot(&dir), vec![format!("Run `nodeseed up {dir}`.")]].concat();
    let steps: String = steps.iter().zip(1..).map(|(step, number)| format!("{number}. {step}\n")).collect();
    Ok(format!(
        "Made {dir}. Keep a copy of {key}: it is the only way to manage this cluster.\n{unset}{steps}"
    ))
}

fn spec_text(args: &Args) -> anyhow::Result<String> {
    let from_dir = scaffold::name_after(&args.dir)?;
    let (distribution, built_in) = match args.distribution {
        DistributionName::K3s => ("k3s", "v1.36.5+k3s1"),
        DistributionName::Kubeadm => ("kubeadm", "v1.36.6"),
    };
    let line = |text: &str| spec::yaml::write(&json!(text)).trim_end().to_owned();
    let name = line(args.name.as_deref().unwrap_or(&from_dir));
    let url = line(&args.seed);
    let version = args.version.as_ref().map_or(built_in.into(), Release::to_string);
    Ok(format!(
        r#"# Holds no secret, so it is fit for git. Check it with `nodeseed validate`.
apiVersion: nodeseed/v1
kind: Cluster
name: {name}
seed:
  url: {url}
distribution: {distribution}
version: {version}
# endpoint: 10.0.0.10:6443  # a load balancer, floating address or DNS name
# tlsSans: [api.example.net]

# Each pool gets a POOL.user-data. Run `nodeseed render` after adding one.
pools:
  server:
    role: server
    # count: 3  # what `nodeseed up` waits for; never a limit
    # taints: ["CriticalAddonsOnly=true:NoExecute"]
    # kubeconfig: {{users: [root]}}
  agent:
    role: agent
    # labels: {{node-role.kubernetes.io/worker: ""}}
"#
    ))
}
