//! The only use of serde_yaml.

use serde_json::Value;

/// Reads YAML that another program wrote, such as a kubeconfig.
pub fn read(bytes: &[u8]) -> anyhow::Result<Value> {
    Ok(serde_yaml::from_str(&encoding_rs::UTF_8.decode(bytes).0)?)
}

/// Writes YAML in which every string stays a string, for YAML 1.1 readers too.
pub fn write(value: &Value) -> String {
    format!("{value:#}\n")
}

/// Lays `over` on `base`: maps merge by key, a null removes its key, and anything else replaces.
pub fn merge(base: &mut Value, over: &Value) {
    let (Value::Object(base), Value::Object(over)) = (&mut *base, over) else {
        *base = over.clone();
        return;
    };
    for (key, value) in over {
        if value.is_null() {
            base.remove(key);
        } else {
            merge(base.entry(key).or_insert(Value::Null), value);
        }
    }
}
