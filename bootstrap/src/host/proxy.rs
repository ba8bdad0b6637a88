//! The proxy variables, which programs read in either letter case.

use anyhow::Result;
use nodeseed_core::problem::Problem;
use reqwest::{NoProxy, Proxy};
use std::collections::BTreeMap;

type Env = BTreeMap<String, String>;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.0/8", "::1"];

/// If a proxy is set, keeps loopback and `direct` away from it, beside what the user has listed.
pub(crate) fn with_no_proxy(env: &Env, direct: &[String]) -> Env {
    let mut env = env.clone();
    if is_set(&env) {
        let list = exceptions(&env, direct);
        env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), list.clone())));
    }
    env
}

pub(super) fn is_set(env: &Env) -> bool {
    // k3s also takes CONTAINERD_HTTPS_PROXY and the like.
    let names_proxy = |name: &str| ["HTTP_PROXY", "HTTPS_PROXY"].iter().any(|end| name.ends_with(end));
    env.iter().any(|(name, value)| names_proxy(&name.to_uppercase()) && !value.is_empty())
}

pub(super) fn for_downloads(env: &Env) -> Result<Vec<Proxy>> {
    let listed: Vec<_> = users_exceptions(env).collect();
    // The client's own wildcard covers names but not addresses.
    if listed.contains(&"*") {
        return Ok(Vec::new());
    }
    let listed = NoProxy::from_string(&listed.join(","));
    let proxy = |name: &str, for_scheme: fn(String) -> reqwest::Result<Proxy>| {
        // The parser's own error would show a password.
        let bad =
            |_| Problem::new(format!("{name} is not a URL"), "write it like http://proxy.example.net:3128");
        let proxy = for_scheme(values(env, name).next()?.into());
        Some(proxy.map(|proxy| proxy.no_proxy(listed.clone())).map_err(bad))
    };
    let proxies = [proxy("HTTP_PROXY", Proxy::http), proxy("HTTPS_PROXY", Proxy::https)];
    Ok(proxies.into_iter().flatten().collect::<Result<_, _>>()?)
}

fn exceptions(env: &Env, direct: &[String]) -> String {
    let mut all = Vec::new();
    for entry in users_exceptions(env).chain(LOOPBACK).chain(direct.iter().map(String::as_str)) {
        if !all.contains(&entry) {
            all.push(entry);
        }
    }
    // Some programs know the wildcard only when it stands alone.
    if all.contains(&"*") { "*".into() } else { all.join(",") }
}

fn users_exceptions(env: &Env) -> impl Iterator<Item = &str> {
    values(env, "NO_PROXY").flat_map(|list| list.split([',', ' '])).filter(|entry| !entry.is_empty())
}

fn values<'a>(env: &'a Env, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let both = [env.get(name), env.get(&name.to_lowercase())];
    both.into_iter().flatten().map(|value| value.trim()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(pairs: &[(&str, &str)]) -> Env {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn exceptions_add_to_the_users_in_both_cases() {
        let theirs = env(&[("https_proxy", "http://p"), ("NO_PROXY", ".corp, localhost"), ("no_proxy", "a")]);
        let ours = with_no_proxy(&theirs, &["10.42.0.0/16".into(), "a".into()]);
        assert_eq!(ours["NO_PROXY"], ".corp,localhost,a,127.0.0.0/8,::1,10.42.0.0/16");
        assert_eq!(ours["no_proxy"], ours["NO_PROXY"]);
    }

    #[test]
    fn without_a_proxy_nothing_is_added() {
        let theirs = env(&[("HTTP_PROXY", ""), ("TZ", "UTC")]);
        assert_eq!(with_no_proxy(&theirs, &["seed".into()]), theirs);
    }
}
