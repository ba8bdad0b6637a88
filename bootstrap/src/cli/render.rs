use super::{DirArgs, print};
use crate::documents::directory::SECRETS_DIR;
use crate::log::say;
use crate::operator::directory::ClusterDir;
use crate::operator::render::record::{self, Address, Change, HERE, Program, RECORD_FILE, Record};
use crate::operator::render::{self, Format, Inputs, Output, Own, SEED, Scope, paths};
use anyhow::{Result, ensure};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::Mistakes;
use serde_json::json;
use std::path::{Path, PathBuf};

/// In the cluster directory, for what is to be served.
const SERVED_DIR: &str = "www";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    dir: DirArgs,
    /// What to write [default: cloud-config, or MIME if --merge takes that]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Only this pool; `seed` is the seed's machine, and `machines` the one script for a rack. May be repeated
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
    /// Your own user-data, Ignition, Butane or iPXE script, to add our part to. It is not changed
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
    /// Drop the --merge that is remembered for this folder and format
    #[arg(long, conflicts_with = "merge")]
    no_merge: bool,
    /// For a stock image: have the machine fetch the nodeseed program from here
    #[arg(long, value_name = "URL", requires = "sha256", value_parser = record::web_url)]
    download: Option<String>,
    /// The checksum of that program
    #[arg(long, value_name = "HEX", requires = "download", value_parser = record::sha256)]
    sha256: Option<String>,
    /// Drop the --download that is remembered for this folder and format
    #[arg(long, conflicts_with = "download")]
    no_download: bool,
    /// For ignition: your iPXE script, of which each pool gets a copy that points at its config
    #[arg(long, value_name = "FILE")]
    boot: Option<PathBuf>,
    /// For ipxe and --boot: where the written files will be served from
    #[arg(long, value_name = "URL", value_parser = record::base_url)]
    url: Option<String>,
    /// Write into this directory [default: the cluster directory, or its www for what is served]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object of the files' names and texts, keys and all, and write and remember nothing
    #[arg(long, conflicts_with_all = ["out", "forget"])]
    json: bool,
    /// Print this pool's key, for the secret store that its `key` names, and write nothing
    #[arg(long, value_name = "POOL", conflicts_with_all = ["out", "forget", "json", "format", "pools", "merge", "download", "boot", "url"])]
    print_key: Option<String>,
    /// Stop repeating the renderings that --out, --format and --pool name. Their files stay
    #[arg(long, conflicts_with_all = ["merge", "no_merge", "download", "no_download", "boot", "url"])]
    forget: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let cluster = args.dir.load()?;
    if let Some(pool) = &args.print_key {
        let role = cluster.spec.role_of(pool).ok_or_else(|| BadInput(format!("there is no pool {pool}")))?;
        return print(cluster.keyring().of(role).expose() + "\n");
    }
    let _lock = render::lock(&cluster)?;
    let (earlier, mut inputs) = (Record::read(&cluster.path)?, Inputs::default());
    let change = change(&args, &cluster, &mut inputs)?;
    if args.forget {
        return forget(&cluster, &earlier, &change);
    }
    let known: Vec<_> = cluster.spec.pools_or_default().keys().cloned().collect();
    for pool in &args.pools {
        let cause = format!("there is no pool {pool}\nfix: name one of {}, or {SEED}", known.join(", "));
        let is_rack = render::rack(&cluster) == Some(pool);
        ensure!(known.contains(pool) || pool == SEED || is_rack, BadInput(cause));
    }
    if args.json {
        return print(format!(
            "{:#}\n",
            json!(render::texts(&cluster, &earlier.with(&change), &change, &inputs)?)
        ));
    }
    let changes_nothing = args.out.is_none()
        && args.format.unwrap_or_default() == Format::CloudConfig
        && matches!(change, Change { merge: None, download: None, url: None, boot: None, .. });
    let (record, scope) = match (changes_nothing, args.pools.is_empty()) {
        (true, true) => (earlier.clone(), Scope::All),
        (true, false) => (earlier.clone(), Scope::Pools(&args.pools)),
        (false, _) => (earlier.with(&change), Scope::Changed(&change)),
    };
    let output = Output::of(&cluster, &earlier, &record, scope, &inputs)?;
    cluster.ignore_secrets()?;
    inputs.unsaved.iter().try_for_each(|(name, text)| cluster.save_secret(name, text))?;
    let mut written = output.write()?;
    if record != earlier {
        record.write(&cluster.path)?;
        written.push(cluster.path.join(RECORD_FILE));
    }
    if matches!(scope, Scope::All) {
        written.push(render::write_schema(&cluster.path)?);
    }

    for path in written {
        print(format!("wrote {}\n", path.display()))?;
    }
    output.notes.iter().for_each(|note| say(note));
    output.files().filter_map(render::size_warning).for_each(|warning| say(&format!("warning: {warning}")));
    Ok(())
}

/// The options as the record keeps them. What git must not see, or a pipe gives only once, goes to `inputs`.
fn change(args: &Args, cluster: &ClusterDir, inputs: &mut Inputs) -> Result<Change> {
    let mut keep = |kind: &str, text: &str| {
        let name = format!("{SECRETS_DIR}/{kind}-{}", &cluster.root.password(&format!("file/{text}"))[..8]);
        inputs.unsaved.insert(name.clone(), text.into());
        PathBuf::from(name)
    };
    let mut own = |typed: &Path| -> Result<PathBuf> {
        if typed.is_file() && !typed.starts_with("/dev") {
            return Ok(paths::stored(&cluster.path, typed)?);
        }
        Ok(keep("own", &Own::read(typed).map_err(Mistakes::from)?.text))
    };
    let merge = args.merge.as_deref().map(&mut own).transpose()?;
    let boot = args.boot.as_deref().map(&mut own).transpose()?;
    let download = args.download.clone().zip(args.sha256.clone()).map(|(url, sha256)| {
        let is_secret = url.contains(['@', '?', '#']);
        let url =
            if is_secret { Address::Secret { file: keep("download", &url) } } else { Address::Open(url) };
        Program { url, sha256 }
    });
    let is_served = args.url.is_some() || args.boot.is_some() || args.format == Some(Format::Ipxe);
    let out = args.out.as_deref().map(|out| paths::stored(&cluster.path, out)).transpose()?;
    Ok(Change {
        out: out.unwrap_or_else(|| if is_served { SERVED_DIR } else { HERE }.into()),
        format: args.format,
        pools: args.pools.clone(),
        merge: (merge.is_some() || args.no_merge).then_some(merge),
        download: (download.is_some() || args.no_download).then_some(download),
        url: args.url.clone(),
        boot,
    })
}

fn forget(cluster: &ClusterDir, earlier: &Record, change: &Change) -> Result<()> {
    let (mut record, path) = (earlier.without(change), cluster.path.join(RECORD_FILE));
    let fix = "name it by the --out, --format and --pool that it has there";
    ensure!(record != *earlier, BadInput(format!("{} has no such rendering\nfix: {fix}", path.display())));
    // The directory's own user-data is always written, and from now on as it is with no options.
    let here = Path::new(HERE);
    for lost in earlier.0.iter().filter(|known| known.is_at(here, None)) {
        if record.in_force(here, None, lost.pool.as_deref()).is_none() {
            let pools = Vec::from_iter(lost.pool.clone());
            record = record.with(&Change { out: HERE.into(), pools, ..Change::default() });
        }
    }
    record.write(&cluster.path)?;
    print(format!("wrote {}\n", path.display()))
}
