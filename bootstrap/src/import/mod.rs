//! From the inventory of a k3s-ansible playbook to `cluster.yaml`.
//!
//! `inventory` reads the files, `jinja` evaluates a variable for a host, `translate` turns variables into
//! settings, `draft` keeps those that the checks accept, and `report` accounts for every variable.

mod draft;
mod inventory;
mod jinja;
mod playbook;
mod report;
mod secrets;
mod translate;
mod unknown;
mod values;

pub(crate) use report::ImportReport;

use crate::documents::directory::SPEC_FILE;
use draft::Draft;
use inventory::Inventory;
use nodeseed_core::spec::{self, Mistakes, Spec, tree};
use std::collections::BTreeMap;
use std::path::Path;
use translate::Translator;

/// No name under `.invalid` ever resolves.
pub(crate) const PLACEHOLDER_SEED: &str = "https://seed.invalid:9443";

pub(crate) struct Request<'a> {
    pub inventory: &'a Path,
    pub extra_vars: &'a [String],
    pub seed: &'a str,
    pub name: Option<&'a str>,
    /// For when neither `name` nor the inventory gives one.
    pub fallback_name: &'a str,
}

pub(crate) struct Imported {
    /// `cluster.yaml`, which `spec` was read from.
    pub text: String,
    pub spec: Spec,
    /// The files that it refers to, by their path in the cluster directory.
    pub secrets: BTreeMap<String, String>,
    pub report: ImportReport,
}

/// Writes nothing and runs nothing.
pub(crate) fn read(request: &Request) -> Result<Imported, Mistakes> {
    let mut translator = Translator::new(Inventory::read(request.inventory, request.extra_vars)?)?;
    let name = request.name.map(str::to_owned).or_else(|| translator.cluster_name());
    let mut draft = Draft::new(name.as_deref().unwrap_or(request.fallback_name), request.seed)?;
    translator.translate()?;
    let (mut settings, secrets, mut account) = translator.finish();
    let leaves_addons = draft.leave_running(&mut settings, &mut account)?;
    draft.take(&settings, &mut account)?;
    let secrets = secrets.referred_to_by(draft.document());
    account.report.needs_adoption = leaves_addons || draft.document().get("datastore").is_some();
    let report = account.close();
    let text = format!("{}\n{}", draft.text(), report.as_comments());
    let spec = spec::read_cluster(SPEC_FILE, tree::parse_spec(SPEC_FILE, text.as_bytes())?, &[])?;
    Ok(Imported { text, spec, secrets, report })
}
