//! The JSON Schema of the documents. It guides editors, and our own reading.

use super::Mac;
use super::Window;
use super::{
    AddressChoice, AddressRange, Endpoint, Mode, NodeDocument, Place, Release, Secret, Span, Spec, Taint,
    Version,
};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use std::borrow::Cow;

pub const API_VERSION: &str = "nodeseed/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// cluster.yaml
    Cluster,
    /// A node document
    Node,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "Cluster",
            Self::Node => "Node",
        }
    }

    pub fn schema(self) -> Value {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let generator = settings.with_transform(RecursiveTransform(close)).into_generator();
        let mut schema = match self {
            Self::Cluster => generator.into_root_schema_for::<Spec>(),
            Self::Node => generator.into_root_schema_for::<NodeDocument>(),
        }
        .to_value();
        schema["title"] = format!("nodeseed {}", self.name()).into();
        schema["properties"]["apiVersion"] = json!({"const": API_VERSION});
        schema["properties"]["kind"] = json!({"const": self.name()});
        let own = schema["required"].as_array().cloned().unwrap_or_default();
        schema["required"] = [json!("apiVersion"), json!("kind")].into_iter().chain(own).collect();
        schema
    }
}

/// The types bear unknown keys because they also travel between versions. People's files may not.
fn close(schema: &mut Schema) {
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".into(), false.into());
    }
    schema.remove("default");
}

pub(crate) struct RoleName;
pub(crate) struct Cidr;
pub(crate) struct Address;

/// The title tells `syntax_fault` which parser judges the text.
macro_rules! titled {
    ($($type:ident: {$($schema:tt)*}),* $(,)?) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"title": stringify!($type), $($schema)*})
            }
        }
    )*};
}

titled! {
    RoleName: {"enum": ["server", "agent"]},
    Cidr: {"type": "string"},
    Address: {"type": "string"},
    AddressRange: {"type": "string"},
    Version: {"type": "string"},
    Release: {"type": "string"},
    Endpoint: {"type": "string"},
    Taint: {"type": "string"},
    AddressChoice: {"type": "string"},
    Mode: {"type": "string"},
    Span: {"type": "string"},
    Place: {"type": "string"},
    Window: {"type": "string"},
    Mac: {"type": "string"},
    Secret: {
        "type": ["string", "object"],
        "properties": {
            "env": {"type": "string"},
            "file": {"type": "string"},
            "exec": {"title": "Command", "type": ["array", "string"], "items": {"type": "string"}},
        },
        "minProperties": 1,
        "maxProperties": 1,
    },
}

/// Why `text` is not what the schema of this title asks for, as `cause; fix`.
pub(crate) fn syntax_fault(title: &str, text: &str) -> Option<String> {
    match title {
        "Cidr" => {
            text.parse::<ipnet::IpNet>().err().map(|_| "not a CIDR; write one like 10.42.0.0/16".into())
        }
        "Address" => {
            let is_host =
                |it: std::net::IpAddr| !(it.is_unspecified() || it.is_loopback() || it.is_multicast());
            let fault = "not a machine's address; write one like 10.0.0.10, with no port or prefix length";
            (!text.parse().is_ok_and(is_host)).then(|| fault.into())
        }
        "AddressRange" => text.parse::<AddressRange>().err(),
        "Version" => {
            text.parse::<Version>().err().map(|_| "not a full version; write one like v1.2.3".into())
        }
        "Release" => text.parse::<Release>().err(),
        "Endpoint" => text.parse::<Endpoint>().err(),
        "Taint" => text.parse::<Taint>().err(),
        "AddressChoice" => text.parse::<AddressChoice>().err(),
        "Span" => text.parse::<Span>().err(),
        "Place" => text.parse::<Place>().err(),
        "Window" => text.parse::<Window>().err(),
        "Mac" => text.parse::<Mac>().err(),
        "Mode" => text.parse::<Mode>().err(),
        _ => None,
    }
}
