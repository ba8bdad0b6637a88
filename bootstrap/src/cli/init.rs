use crate::config::{self, DistributionName, Mistakes, Release, tree};
use crate::host::write_atomically;
use crate::operator::directory::{self, ClusterDir, ROOT_KEY_FILE, ROOT_KEY_VARIABLE, SPEC_FILE};
use crate::operator::render;
use crate::problem::BadInput;
use anyhow::{Context, bail};
use nodeseed_protocol::RootKey;
use serde_json::json;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const SECRET_FILES: [&str; 4] = [ROOT_KEY_FILE, "seed.yaml", "*.user-data", "kubeconfig*"];

#[derive(clap::Args)]
pub struct Args {
    /// The directory to make
    dir: PathBuf,
    /// Where nodes reach the seed, such as https://10.0.0.5:9443
    #[arg(long, value_name = "URL")]
    seed: String,
    #[arg(long, ignore_case = true)]
    distribution: DistributionName,
    /// The version of k3s or Kubernetes [default: v1.34.3+k3s1 or v1.34.3]
    #[arg(long)]
    version: Option<Release>,
    /// The cluster's name [default: made from the directory's]
    #[arg(long)]
    name: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let dir = &args.dir;
    let text = spec_text(&args)?;
    let tree = tree::parse(SPEC_FILE, text.as_bytes()).map_err(Mistakes::from)?;
    let spec = config::read_cluster(SPEC_FILE, tree, &[]).map_err(blame_the_options)?;
    // A key that is there already may be all that is left of a cluster.
    let known_root = directory::find_root_key(dir).map_err(Mistakes::from)?;
    let is_new_root = known_root.is_none();
    let cluster = ClusterDir { path: dir.clone(), spec, root: known_root.unwrap_or_else(RootKey::generate) };

    let rendered = render::files(&cluster)?;
    let mut paths =
        [SPEC_FILE].into_iter().chain(rendered.iter().map(|(name, _)| &**name)).map(|name| dir.join(name));
    if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
        let cause = format!("{} exists, and init never overwrites", path.display());
        bail!(BadInput(format!(
            "{cause}\nfix: choose another directory, or run `nodeseed render` on this one"
        )));
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {}", dir.display()))?;
    ignore_secrets(&dir.join(".gitignore"), &SECRET_FILES)?;
    if is_new_root {
        create(&dir.join(ROOT_KEY_FILE), 0o600, &format!("{}\n", cluster.root.expose()))?;
    }
    create(&dir.join(SPEC_FILE), 0o644, &text)?;
    render::write(&cluster)?;

    let key = if dir.join(ROOT_KEY_FILE).exists() { ROOT_KEY_FILE } else { ROOT_KEY_VARIABLE };
    let dir = dir.display().to_string();
    let dir = shlex::try_quote(dir.trim_end_matches('/'))?;
    super::print(format!(
        "Made {dir}. Keep a copy of {key}: it is the only way to manage this cluster.\n\
         1. Edit {dir}/cluster.yaml.\n\
         2. Run `nodeseed-server --config {dir}/seed.yaml`, or boot a machine with {dir}/seed.user-data.\n\
         3. Boot machines with {dir}/server.user-data and {dir}/agent.user-data.\n\
         4. Run `nodeseed up {dir}`.\n"
    ))
}

fn blame_the_options(mut mistakes: Mistakes) -> Mistakes {
    for mistake in &mut mistakes.0 {
        mistake.file = format!("--{}", std::mem::take(&mut mistake.key).trim_end_matches(".url"));
        mistake.line = None;
    }
    mistakes
}

fn spec_text(args: &Args) -> anyhow::Result<String> {
    let dir = args.dir.canonicalize().or_else(|_| std::path::absolute(&args.dir))?;
    let from_dir = dir.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let from_dir = from_dir.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let (distribution, built_in) = match args.distribution {
        DistributionName::K3s => ("k3s", "v1.34.3+k3s1"),
        DistributionName::Kubeadm => ("kubeadm", "v1.34.3"),
    };
    let line = |text: &str| config::yaml::write(&json!(text)).trim_end().to_owned();
    let name = line(args.name.as_deref().unwrap_or(from_dir.trim_matches('-')));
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

/// Adds those of the patterns that are missing.
pub(super) fn ignore_secrets(gitignore: &Path, patterns: &[&str]) -> anyhow::Result<()> {
    let mut text = match fs::read(gitignore) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", gitignore.display()))?,
    };
    let present = String::from_utf8_lossy(&text);
    let missing: Vec<_> =
        patterns.iter().copied().filter(|pattern| !present.lines().any(|line| line == *pattern)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if text.last().is_some_and(|last| *last != b'\n') {
        text.push(b'\n');
    }
    text.extend(format!("# These hold secrets.\n{}\n", missing.join("\n")).bytes());
    write_atomically(gitignore, 0o644, &text)
}

/// Like `write_atomically`, but of two runs at once only one makes the file.
fn create(path: &Path, mode: u32, text: &str) -> anyhow::Result<()> {
    let write = || {
        let dir = std::path::absolute(path)?.with_file_name("");
        let mut staged = tempfile::NamedTempFile::new_in(&dir)?;
        staged.as_file().set_permissions(Permissions::from_mode(mode))?;
        staged.write_all(text.as_bytes())?;
        staged.as_file().sync_all()?;
        staged.persist_noclobber(path)?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot make {}", path.display()))
}
