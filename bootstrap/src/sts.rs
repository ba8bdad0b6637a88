//! Has AWS say which role a machine has. The machine signs a `GetCallerIdentity` and whoever decides sends it, so no
//! secret passes. A signed header binds it to one machine's key and one cluster.

use crate::host::Host;
use crate::net::{self, Trust};
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nodeseed_core::model::admission::AwsClaim;
use nodeseed_core::rules::admission::FRESH_FOR;
use nodeseed_protocol::{PublicKey, sha256_hex, text};
use regex_lite::Regex;
use ring::hmac;
use std::time::Duration;

const BODY: &str = "Action=GetCallerIdentity&Version=2011-06-15";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const PATIENCE: Duration = Duration::from_secs(5);

pub fn binding(cluster: &PublicKey, node: &str) -> String {
    format!("{}/{}/{node}", cluster.root_id(), cluster.verifier)
}

/// The one request, as both sides build it.
struct Request {
    /// Those that are signed, in the order of their names.
    headers: [(&'static str, String); 5],
    host: String,
    date: String,
    scope: String,
}

impl Request {
    fn new(AwsClaim { region, signed_at, token, .. }: &AwsClaim, binding: &str) -> Result<Self> {
        // With a "region" such as s3, the host would be somebody's bucket.
        let is_region = Regex::new(r"^[a-z]{2}(-gov)?-[a-z]{4,9}-\d$")?.is_match(region);
        ensure!(is_region, "it names no region of AWS");
        let host =
            format!("sts.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
        let date = signed_at.strftime("%Y%m%dT%H%M%SZ").to_string();
        let headers = [
            ("content-type", "application/x-www-form-urlencoded; charset=utf-8".into()),
            ("host", host.clone()),
            ("x-amz-date", date.clone()),
            ("x-amz-security-token", token.clone()),
            ("x-nodeseed-binding", binding.into()),
        ];
        Ok(Self {
            headers,
            host,
            scope: format!("{}/{region}/sts/aws4_request", signed_at.strftime("%Y%m%d")),
            date,
        })
    }

    fn names(&self) -> String {
        self.headers.each_ref().map(|(name, _)| *name).join(";")
    }
}

/// With the credentials of an instance's role.
pub fn sign([access_key, secret, token]: [String; 3], region: String, binding: &str) -> Result<AwsClaim> {
    let claim = AwsClaim { region, signed_at: Timestamp::now(), access_key, token, signature: String::new() };
    let request = Request::new(&claim, binding)?;
    let headers = String::from_iter(request.headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
    let canonical = format!("POST\n/\n\n{headers}\n{}\n{}", request.names(), sha256_hex(BODY));
    let signed = format!("{ALGORITHM}\n{}\n{}\n{}", request.date, request.scope, sha256_hex(canonical));
    let mac = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let key = request.scope.split('/').fold(format!("AWS4{secret}").into_bytes(), mac);
    Ok(AwsClaim { signature: hex::encode(mac(key, &signed)), ..claim })
}

/// The ARN of the session that has signed. `endpoint` is the spec's, and never the machine's.
pub async fn verify(host: &Host, claim: &AwsClaim, binding: &str, endpoint: Option<&str>) -> Result<String> {
    let request = Request::new(claim, binding)?;
    let is_plain = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
    ensure!(is_plain(&claim.access_key) && is_plain(&claim.signature), "its signature for AWS is malformed");
    ensure!(
        Timestamp::now().duration_since(claim.signed_at).abs() < FRESH_FOR,
        "its signature for AWS is not recent"
    );
    let authorization = format!(
        "{ALGORITHM} Credential={}/{}, SignedHeaders={}, Signature={}",
        claim.access_key,
        request.scope,
        request.names(),
        claim.signature
    );
    let url = endpoint.map_or_else(|| format!("https://{}/", request.host), String::from);
    let client = host
        .proxied(&Trust::System, None)?
        .redirect(reqwest::redirect::Policy::none())
        .timeout(PATIENCE)
        .build()?;
    let post =
        request.headers.iter().fold(client.post(&url), |post, (name, value)| post.header(*name, value));
    let unreachable = |error| net::explain("STS", &url, &error);
    let response =
        post.header("authorization", authorization).body(BODY).send().await.map_err(unreachable)?;
    let (status, body) =
        (response.status(), crate::cloud::body_up_to(response, 64 << 10).await.map_err(unreachable)?);
    let element =
        |pattern: &str| Some(Regex::new(pattern).ok()?.captures(&text::lossy(&body))?[1].to_owned());
    if !status.is_success() {
        // The rest of an error may quote the request.
        bail!(
            "STS does not vouch for it: {status} {}",
            element(r"<Code>(\w{1,60})</Code>").unwrap_or_default()
        );
    }
    element(r"<Arn>([\w+=,.@:/-]{1,300})</Arn>").context("what answers does not talk like STS")
}
