//! k3s's `registries.yaml`, which both playbooks hold as text.

use super::{Given, Result, Setting, Translator, Unknown, as_flag, as_text, values};
use serde_json::{Map, Value, json};

const TLS_KEYS: [(&str, &str); 4] = [
    ("ca_file", "caFile"),
    ("cert_file", "certFile"),
    ("key_file", "keyFile"),
    ("insecure_skip_verify", "insecureSkipVerify"),
];

impl Translator {
    pub(super) fn registries(&mut self) -> Result<()> {
        let name = if self.is_on("custom_registries")? {
            "custom_registries_yaml"
        } else {
            "registries_config_yaml"
        };
        let Some(file) = self.of_cluster(name)? else { return Ok(()) };
        for (section, value) in file.map()? {
            let part = Given { value, origin: file.origin.part(&section) };
            if section != "mirrors" && section != "configs" {
                self.account.leave(&part.origin, "only mirrors and configs carry over");
                continue;
            }
            for (host, value) in part.map()? {
                let entry = Given { value, origin: file.origin.part(&host) };
                let value =
                    if section == "mirrors" { self.mirror(&entry)? } else { self.access(&host, &entry)? };
                let entry = Given { value: json!({&host: value}), ..entry }.known()?;
                self.settings.push(Setting::new(
                    &format!("registries.{section}"),
                    entry.value,
                    &entry.origin,
                ));
            }
        }
        Ok(())
    }

    fn mirror(&mut self, entry: &Given) -> Result<Value> {
        let mut mirror = Map::new();
        for (key, value) in entry.map()? {
            match key.as_str() {
                "endpoint" => {
                    // k3s takes an endpoint with no scheme for https.
                    let url = |url: String| if url.contains("://") { url } else { format!("https://{url}") };
                    let (secret, plain): (Vec<_>, Vec<_>) =
                        values::words(&value).into_iter().map(url).partition(|url| url.contains('@'));
                    if !secret.is_empty() {
                        self.account.leave(
                            &entry.origin,
                            "an endpoint holds a login; put that in `registries.configs`",
                        );
                    }
                    mirror.insert("endpoints".into(), plain.into());
                }
                "rewrite" => _ = mirror.insert(key, value),
                _ => self.account.leave(&entry.origin, "of a mirror, only endpoint and rewrite carry over"),
            }
        }
        Ok(mirror.into())
    }

    fn access(&mut self, host: &str, entry: &Given) -> Result<Value> {
        let mut access = Map::new();
        for (section, value) in entry.map()? {
            for (key, value) in (Given { value, ..entry.clone() }).map()? {
                let (text, tls) = (values::text(&value), TLS_KEYS.iter().find(|(theirs, _)| *theirs == key));
                let (key, value) = match (section.as_str(), key.as_str(), tls) {
                    _ if text.is_empty() => continue,
                    ("auth", "username", _) if Unknown::within(&text).is_none() => ("username", text.into()),
                    ("auth", key @ ("username" | "password"), _) => {
                        let untrimmed = value.as_str().map_or(&*text, |text| text.trim_end_matches('\n'));
                        (key, self.secret(&format!("registry-{host}-{key}"), untrimmed, &entry.origin))
                    }
                    ("tls", _, Some((_, ours))) if ours.ends_with("File") => (*ours, as_text(&value)),
                    ("tls", _, Some((_, ours))) => (*ours, as_flag(&value)),
                    _ => {
                        self.account.leave(&entry.origin, "only a username, a password and `tls` carry over");
                        continue;
                    }
                };
                access.insert(key.into(), value);
            }
        }
        Ok(access.into())
    }
}
