//! `k3s token` and `k3s secrets-encrypt`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::client::Client;
use crate::config::{DEFAULT_DATA_DIR, flags};
use crate::files;
use crate::kubeconfig::Credential;
use crate::token::{self, Secret};

pub const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
pub const BOOTSTRAP_TOKENS: &str =
    "/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io/token";

type Options<'a> = HashMap<&'a str, &'a str>;

/// The decoded value of one key of a Secret.
pub fn secret_field(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}

pub async fn run(args: &[String]) -> Result<()> {
    let (words, options) = parse(args)?;
    if words == ["generate"] {
        println!("{}", generate());
        return Ok(());
    }
    let data_dir =
        options.get("data-dir").map(PathBuf::from).or(std::env::var_os("K3S_DATA_DIR").map(Into::into));
    let server = data_dir.unwrap_or(DEFAULT_DATA_DIR.into()).join("server");
    let ca = files::read(server.join("tls/server-ca.crt"))?;
    let kubeconfig = files::read(server.join("cred/admin.kubeconfig"))?;
    let url =
        kubeconfig.lines().find_map(|line| line.trim().strip_prefix("server: ")).context("no server")?;
    let api = Client::new(url, &ca, Some(&Credential::read(&server.join("tls/client-admin"))?.identity()))?;

    match words[..] {
        ["create", ref given @ ..] => {
            let short = given.first().map_or_else(generate, |token| (*token).to_owned());
            api.post(SECRETS, &bootstrap_secret(&short, &options)?).await?;
            println!("{}", token::pinned(&ca, &short));
        }
        ["delete", ref ids @ ..] if !ids.is_empty() => {
            for id in ids {
                ensure!(id.len() == 6, "failed to delete bootstrap token: give its six-character id");
                api.delete(&format!("{SECRETS}/bootstrap-token-{id}")).await?;
                println!("bootstrap token {id:?} deleted");
            }
        }
        ["list"] => {
            println!("TOKEN\tEXPIRES\tDESCRIPTION\tEXTRA GROUPS");
            for secret in api.list(BOOTSTRAP_TOKENS).await? {
                let keys = ["token-id", "expiration", "description", "auth-extra-groups"];
                println!(
                    "{}",
                    keys.map(|key| secret_field(&secret, key).unwrap_or("<none>".into())).join("\t")
                );
            }
        }
        ["rotate"] => {
            let saved = files::read(server.join("token"))?;
            let old = token::server_password(options.get("token").unwrap_or(&saved.trim()))?;
            let new = options.get("new-token").map_or_else(|| token::random_hex(32), |new| (*new).to_owned());
            let supervisor = Client::new(options.get("server").unwrap_or(&url), &ca, None)?;
            let supervisor = supervisor.logged_in("server", Secret::Password(old));
            supervisor.post("/v1-k3s/token", &json!({"newToken": new})).await?;
            println!("Token rotated, restart k3s nodes with new token");
        }
        _ => bail!("usage: k3s token create|delete|generate|list|rotate"),
    }
    Ok(())
}

/// Only the three steps with a restart of every server after each.
pub async fn secrets_encrypt(args: &[String]) -> Result<()> {
    let (words, options) = parse(args)?;
    let [stage @ ("prepare" | "rotate" | "reencrypt")] = words[..] else {
        bail!("usage: k3s secrets-encrypt prepare|rotate|reencrypt");
    };
    let server = PathBuf::from(options.get("data-dir").unwrap_or(&DEFAULT_DATA_DIR)).join("server");
    let url = options.get("server").unwrap_or(&"https://127.0.0.1:6443");
    let password = token::server_password(files::read(server.join("token"))?.trim())?;
    let supervisor = Client::new(url, &files::read(server.join("tls/server-ca.crt"))?, None)?;
    supervisor
        .logged_in("server", Secret::Password(password))
        .post("/v1-k3s/encrypt/config", &json!({"stage": stage}))
        .await
        .map(drop)
}

fn generate() -> String {
    format!("{}.{}", token::random_hex(6), token::random_hex(16))
}

fn bootstrap_secret(short: &str, options: &Options) -> Result<Value> {
    ensure!(
        token::is_bootstrap(short),
        "the bootstrap token was not of the form [a-z0-9]{{6}}.[a-z0-9]{{16}}"
    );
    let ttl =
        flags::parse_duration(options.get("ttl").unwrap_or(&"24h")).context("invalid value for flag -ttl")?;
    let mut data = json!({
        "token-id": short[..6],
        "token-secret": short[7..],
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": options.get("groups").unwrap_or(&token::AGENT_GROUP),
    });
    if !ttl.is_zero() {
        data["expiration"] = format!("{:.0}", jiff::Timestamp::now() + ttl).into();
    }
    if let Some(description) = options.get("description") {
        data["description"] = (*description).into();
    }
    let name = format!("bootstrap-token-{}", &short[..6]);
    Ok(json!({"metadata": {"name": name}, "type": "bootstrap.kubernetes.io/token", "stringData": data}))
}

fn parse(args: &[String]) -> Result<(Vec<&str>, Options<'_>)> {
    let (mut words, mut options) = (Vec::new(), Options::new());
    let mut args = args.iter().map(String::as_str);
    while let Some(arg) = args.next() {
        if !arg.starts_with('-') {
            words.push(arg);
            continue;
        }
        let flag = arg.trim_start_matches('-');
        let pair = flag.split_once('=').or_else(|| Some((flag, args.next()?)));
        let (name, value) = pair.with_context(|| format!("flag needs an argument: -{flag}"))?;
        let name = flags::long_name(name);
        let known = ["data-dir", "description", "groups", "new-token", "server", "token", "ttl"];
        ensure!(known.contains(&name), "flag provided but not defined: -{name}");
        options.insert(name, value);
    }
    Ok((words, options))
}
