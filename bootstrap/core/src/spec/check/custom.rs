//! The user's own manifests and charts.

use super::field::Field;
use super::{Scope, sources, syntax};
use crate::problem::BadInput;
use crate::spec::names::PRESET_NAMES;
use crate::spec::schema::Kind;
use crate::spec::{Addons, Custom, Secret, manifest};

const SOURCES: [&str; 4] = ["manifest", "manifestUrl", "chart", "chartUrl"];
/// Their statuses must fit in one report to the seed.
const MOST: usize = 50;
const LONGEST_RELEASE_NAME: usize = 53;

pub(crate) fn check(list: &Field, scope: Scope) {
    if list.items().len() > MOST {
        return list.refuse(&format!("more than the limit of {MOST}"), "join some manifests into one");
    }
    let mut names = PRESET_NAMES.to_vec();
    for addon in list.items() {
        let name = addon.at("name");
        name.expect(&syntax::NAME);
        name.judge(|name| match names.contains(&name) {
            true => Some(("another add-on, or a built-in one, has this name", "choose another")),
            false => (name.len() > LONGEST_RELEASE_NAME).then_some(("too long", "use up to 53 characters")),
        });
        names.extend(name.text());
        addon.at("namespace").expect(&syntax::NAME);
        source(&addon, scope);
        for wait in addon.at("waitFor").items() {
            wait.at("apiVersion").expect(&syntax::API_VERSION);
            wait.at("name").expect(&syntax::OBJECT_NAME);
            wait.at("namespace").expect(&syntax::NAME);
        }
    }
}

fn source(addon: &Field, scope: Scope) {
    let given: Vec<_> = SOURCES.into_iter().filter(|name| addon.at(name).is_given()).collect();
    let [source] = given[..] else {
        return addon.refuse("needs exactly one source", &format!("give one of {}", SOURCES.join(", ")));
    };
    if source.ends_with("Url") {
        addon.at(source).expect(&syntax::FILE_URL);
        addon.at("sha256").require("missing", "add what `sha256sum` prints for that file");
        addon.at("sha256").expect(&syntax::DIGEST);
    } else {
        addon.at("sha256").forbid("only a URL takes a checksum", "remove it");
    }
    if source.starts_with("manifest") {
        for name in ["values", "secretValues"] {
            addon.at(name).forbid("only a chart takes values", "remove it");
        }
    }
    if scope.kind == Kind::Node {
        addon.at("chart").expect(&syntax::PATH);
    }
    addon.at("chart").judge(|path| {
        path.contains("://").then_some(("not a path", "give an archive's URL as `chartUrl`, with `sha256`"))
    });
    for (name, fault) in TEXTS {
        sources::reference(&addon.at(name), scope);
        if let Some((cause, fix)) = addon.at(name).text().and_then(fault) {
            addon.at(name).refuse(&cause, fix);
        }
    }
}

type Judge = fn(&str) -> Option<(String, &'static str)>;
const TEXTS: [(&str, Judge); 2] = [("manifest", manifest_fault), ("secretValues", values_fault)];

fn manifest_fault(text: &str) -> Option<(String, &'static str)> {
    let cause = match manifest::read(text, "default") {
        Ok(objects) => objects.is_empty().then(|| "holds no object".to_owned())?,
        Err(error) => format!("{error:#}"),
    };
    Some((cause, "give Kubernetes objects as YAML text, or {file: PATH}; a URL goes in `manifestUrl`"))
}

fn values_fault(text: &str) -> Option<(String, &'static str)> {
    let is_map = manifest::parse(text).is_ok_and(|values| values.is_object());
    (!is_map).then(|| ("not a YAML map".into(), "give `key: value` lines as text, or {file: PATH}"))
}

/// Judges what was only a reference when the spec was read.
pub(crate) fn resolved(prefix: &str, addons: &Addons) -> Result<(), BadInput> {
    for (index, Custom { manifest, secret_values, .. }) in addons.custom.iter().enumerate() {
        for ((name, fault), text) in TEXTS.into_iter().zip([manifest, secret_values]) {
            if let Some((cause, fix)) = text.as_ref().map(Secret::expose).and_then(fault) {
                return Err(BadInput(format!("{prefix}addons.custom[{index}].{name}: {cause}\nfix: {fix}")));
            }
        }
    }
    Ok(())
}
