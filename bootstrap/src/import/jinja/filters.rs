//! The filters and tests that Ansible adds to Jinja, as far as inventories use them.

use super::{LARGEST_VALUE, pattern, to_json};
use crate::import::unknown::Unknown;
use crate::import::values;
use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::{Kwargs, Rest, Serde, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, Value};
use nodeseed_core::spec::yaml;
use nodeseed_protocol::text;
use regex_lite::{Regex, RegexBuilder};
use serde_json::Value as Json;

type Result<T> = std::result::Result<T, Error>;

pub(crate) fn add_to(environment: &mut Environment) {
    // One type for all keeps the program small.
    type Filter = fn(&Value, &[Value], &Kwargs) -> Result<Value>;
    let filters: [(&str, Filter); 15] = [
        ("bool", |value, _, _| Ok(values::is_true(&known(value)?.into()).into())),
        ("ternary", |value, choices, _| argument(choices, usize::from(!value.is_true())).cloned()),
        ("mandatory", |value, _, _| Ok(value.clone())),
        ("ipwrap", |value, _, _| Ok(ipwrap(value))),
        ("quote", |value, _, _| Ok(shlex::try_quote(&value.to_string()).map_err(invalid)?.into())),
        ("b64encode", |value, _, _| Ok(BASE64_STANDARD.encode(known(value)?).into())),
        ("b64decode", b64decode),
        ("regex_replace", regex_replace),
        ("regex_search", regex_search),
        ("combine", combine),
        ("extract", extract),
        ("flatten", |value, _, _| Ok(Serde(flatten(json(value)?)).into())),
        ("to_json to_nice_json tojson", |value, _, _| Ok(json(value)?.to_string().into())),
        ("to_yaml to_nice_yaml", |value, _, _| Ok(yaml::write(&json(value)?).into())),
        ("from_yaml from_json", from_yaml),
    ];
    for (names, filter) in filters {
        let call = move |value: Value, rest: Rest<ValueOrKwargs>| {
            let all: Vec<Value> = rest.0.into_iter().map(ValueOrKwargs::into_value).collect();
            let (arguments, options): (&[Value], Kwargs) = minijinja::value::from_args(&all)?;
            if value.is_undefined() {
                Err(ErrorKind::UndefinedError.into())
            } else {
                filter(&value, arguments, &options)
            }
        };
        for name in names.split(' ') {
            for collection in ["", "ansible.builtin.", "ansible.utils.", "ansible.netcommon."] {
                environment.add_filter(format!("{collection}{name}"), call);
            }
        }
    }
    for (name, anchor) in [("match", "^"), ("search", "")] {
        environment.add_test(name, move |value: Value, wanted: String| -> Result<bool> {
            Ok(Regex::new(&format!("{anchor}(?:{wanted})")).map_err(invalid)?.is_match(&known(&value)?))
        });
    }
}

fn invalid<E>(_: E) -> Error {
    ErrorKind::InvalidOperation.into()
}

fn argument(arguments: &[Value], index: usize) -> Result<&Value> {
    arguments.get(index).ok_or_else(|| ErrorKind::MissingArgument.into())
}

fn json(value: &Value) -> Result<Json> {
    to_json(value).map(|(json, _)| json)
}

/// For filters that would make nonsense of a marker.
fn known(value: &Value) -> Result<String> {
    let text = values::text(&json(value)?);
    let text = value.as_str().map_or(text, str::to_owned);
    Unknown::within(&text).map_or(Ok(text), |unknown| Err(invalid(unknown)))
}

fn ipwrap(value: &Value) -> Value {
    let address = value.as_str().filter(|text| text.parse::<std::net::Ipv6Addr>().is_ok());
    address.map_or_else(|| value.clone(), |address| format!("[{address}]").into())
}

fn b64decode(value: &Value, _: &[Value], _: &Kwargs) -> Result<Value> {
    let bytes = BASE64_STANDARD.decode(known(value)?.trim()).map_err(invalid)?;
    Ok(text::decode(&bytes).map_err(invalid)?.as_ref().into())
}

fn from_yaml(value: &Value, _: &[Value], _: &Kwargs) -> Result<Value> {
    let Some(text) = value.as_str() else { return Ok(value.clone()) };
    Ok(Serde(values::from_yaml(text).map_err(invalid)?).into())
}

fn is_set(options: &Kwargs, name: &str) -> Result<bool> {
    Ok(options.get::<Option<bool>>(name)?.unwrap_or(false))
}

/// Ansible keeps the backslashes of a string in `{{ }}`; here `\b` and `\1` arrive as control characters.
fn with_backslashes(value: &Value) -> Result<String> {
    let restore = |c| match c {
        '\x01'..='\x07' => format!("\\{}", c as u8),
        '\x08' => "\\b".into(),
        _ => c.to_string(),
    };
    Ok(known(value)?.chars().map(restore).collect())
}

fn regex(arguments: &[Value], options: &Kwargs) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&with_backslashes(argument(arguments, 0)?)?);
    builder.case_insensitive(is_set(options, "ignorecase")?).multi_line(is_set(options, "multiline")?);
    options.assert_all_used()?;
    builder.size_limit(1 << 16).build().map_err(invalid)
}

fn regex_replace(value: &Value, arguments: &[Value], options: &Kwargs) -> Result<Value> {
    let (text, regex) = (known(value)?, regex(arguments, options)?);
    let python = arguments.get(1).map(with_backslashes).transpose()?.unwrap_or_default().replace('$', "$$");
    let replacement = pattern(r"\\(\d+)|\\g<(\w+)>").replace_all(&python, "$${${1}${2}}");
    if (text.len() + 1).saturating_mul(replacement.len()) > 16 * LARGEST_VALUE {
        return Err(ErrorKind::OutOfFuel.into());
    }
    Ok(regex.replace_all(&text, &*replacement).into())
}

fn regex_search(value: &Value, arguments: &[Value], options: &Kwargs) -> Result<Value> {
    if arguments.len() > 1 {
        return Err(ErrorKind::TooManyArguments.into());
    }
    Ok(regex(arguments, options)?.find(&known(value)?).map(|found| found.as_str()).into())
}

fn combine(value: &Value, others: &[Value], options: &Kwargs) -> Result<Value> {
    let is_recursive = is_set(options, "recursive")?;
    options.assert_all_used()?;
    let maps = [value].into_iter().chain(others).map(json).collect::<Result<Json>>()?;
    let mut combined = serde_json::Map::new();
    for map in flatten(maps) {
        let Json::Object(map) = map else { return Err(invalid(map)) };
        for (key, item) in map {
            match combined.get_mut(&key) {
                Some(earlier) if is_recursive => yaml::merge(earlier, &item),
                _ => _ = combined.insert(key, item),
            }
        }
    }
    Ok(Serde(combined).into())
}

fn extract(key: &Value, arguments: &[Value], _: &Kwargs) -> Result<Value> {
    let further = match arguments.get(1) {
        Some(keys) if keys.kind() == ValueKind::Seq => keys.try_iter()?.collect(),
        key => Vec::from_iter(key.cloned()),
    };
    let found =
        further.iter().try_fold(argument(arguments, 0)?.get_item(key)?, |at, key| at.get_item(key))?;
    match found.kind() {
        ValueKind::Invalid => Err(invalid(found)),
        _ => Ok(found),
    }
}

fn flatten(value: Json) -> Vec<Json> {
    match value {
        Json::Array(items) => items.into_iter().flat_map(flatten).collect(),
        Json::Null => Vec::new(),
        item => vec![item],
    }
}
