//! An add-on, as data: stages that the keeper carries out in order.

use super::supply::Supply;
use nodeseed_core::spec::Endpoint;
use nodeseed_core::spec::manifest::Reference;
use nodeseed_protocol::sha256_hex;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Addon {
    pub name: String,
    pub stages: Vec<Stage>,
    /// The add-ons that must have become ready before it begins.
    pub after: Vec<String>,
    /// Its objects stay when it leaves the spec, as a pod network's must.
    pub stays: bool,
    pub images: Vec<String>,
    pub names_every_image: bool,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) enum Stage {
    /// Creates a namespace if it is missing, and never changes one.
    Namespace(String),
    Apply(Manifest),
    Install(Chart),
    /// Deletes what an earlier form of the add-on had, and this one lacks.
    Prune,
    Await(Need),
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Manifest {
    pub sources: Vec<Source>,
    /// For objects that name none.
    pub namespace: String,
    pub edits: Vec<Edit>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Chart {
    pub source: Source,
    pub namespace: String,
    /// YAML texts, each laid over those before it.
    pub values: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) enum Source {
    Download(Supply),
    /// A manifest's YAML, or a chart's archive in base64.
    Inline(String),
}

/// Sets a key of the map at `pointer`. A list adds to the list that is there.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Edit {
    pub kind: &'static str,
    pub name: &'static str,
    pub pointer: &'static str,
    pub key: &'static str,
    pub value: Value,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) enum Need {
    /// With no condition: a workload is ready, and anything else exists.
    Object(Reference, Option<String>),
    /// Every workload among the add-on's own objects.
    Workloads,
    Api(Endpoint),
    /// No DaemonSet but the add-on's own installs a pod network.
    NoOtherNetwork,
}

impl Addon {
    pub(crate) fn digest(&self) -> String {
        sha256_hex(json!(self.stages).to_string())
    }

    pub(crate) fn chart(&self) -> Option<&Chart> {
        self.stages
            .iter()
            .find_map(|stage| if let Stage::Install(chart) = stage { Some(chart) } else { None })
    }
}
