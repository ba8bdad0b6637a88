//! `registries.yaml`: mirrors and credentials for image pulls.

use super::layout;
use nodeseed_core::model::step::{Content, Step};
use nodeseed_core::spec::{Registries, Secret, yaml};
use serde_json::{Value, json};

/// With none in the spec, a file from the image or from `files` stays.
pub(crate) fn step(registries: &Registries) -> Option<Step> {
    let mut file = json!({});
    for (name, mirror) in &registries.mirrors {
        file["mirrors"][name] = json!({"endpoint": mirror.endpoints, "rewrite": mirror.rewrite});
    }
    for (host, access) in &registries.configs {
        let [username, password] =
            [&access.username, &access.password].map(|it| it.as_ref().map(Secret::expose));
        let tls = json!({
            "ca_file": access.ca_file,
            "cert_file": access.cert_file,
            "key_file": access.key_file,
            "insecure_skip_verify": access.insecure_skip_verify,
        });
        let auth = username.or(password).map(|_| json!({"username": username, "password": password}));
        file["configs"][host] = without_nulls(json!({"auth": auth, "tls": tls}));
    }
    let has_login =
        registries.configs.values().any(|access| access.username.is_some() || access.password.is_some());
    let content = if has_login { Content::Private } else { Content::Public };
    let body = content(yaml::write(&file));
    (file != json!({})).then(|| Step::File {
        path: layout::REGISTRIES.into(),
        mode: 0o600,
        owner: None,
        body,
    })
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(map) = value else { return value };
    map.into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, without_nulls(value)))
        .collect()
}
