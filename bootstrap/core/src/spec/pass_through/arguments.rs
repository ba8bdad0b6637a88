//! A program's flags, in the shapes that people write them.

use serde_json::Value;

/// A flag's name without its dashes, and its value. With none, it takes ours of that name out.
pub type Argument = (String, Option<String>);

/// None for what is not a map of flags, one `name=value`, or a list of those or of `{name, value}`.
pub fn arguments(value: &Value) -> Option<Vec<Argument>> {
    let named = |name: &str, value: &Value| {
        let name = name.trim().trim_start_matches('-');
        let text = match value {
            Value::Array(_) | Value::Object(_) => return None,
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let is_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c == '=');
        is_name.then(|| (name.to_owned(), text))
    };
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => {
            let (name, value) = text.split_once('=').unwrap_or((text, "true"));
            Some(vec![named(name, &value.into())?])
        }
        Value::Object(map) if map.len() == 2 && map.contains_key("value") && map.contains_key("name") => {
            Some(vec![named(map["name"].as_str()?, &map["value"])?])
        }
        Value::Object(map) => {
            let each = map.iter().flat_map(|(name, value)| {
                let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                values.iter().map(|value| named(name, value))
            });
            each.collect()
        }
        Value::Array(items) => {
            let each = items.iter().map(|item| arguments(item).filter(|_| !item.is_array()));
            Some(each.collect::<Option<Vec<_>>>()?.concat())
        }
        Value::Bool(_) | Value::Number(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_shape_gives_the_same_flags() {
        let wanted =
            [("a", "1"), ("a", "x=y"), ("b", "true")].map(|(name, value)| (name.into(), Some(value.into())));
        for shape in [
            json!({"--a": [1, "x=y"], "b": true}),
            json!(["--a=1", "a=x=y", "--b"]),
            json!([{"name": "a", "value": 1}, {"name": "--a", "value": "x=y"}, {"b": true}]),
        ] {
            assert_eq!(arguments(&shape).unwrap(), wanted, "{shape}");
        }
        for shape in [json!(["--v 2"]), json!([7]), json!({"a": {"b": 1}}), json!(["=1"]), json!([["a=1"]])] {
            assert_eq!(arguments(&shape), None, "{shape}");
        }
    }
}
