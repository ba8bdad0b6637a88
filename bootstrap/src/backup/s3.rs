//! Signs requests to a bucket of S3, or of a compatible store.

use crate::cloud::{Cloud, Platform};
use crate::host::Host;
use crate::net::Trust;
use anyhow::{Context, Result};
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::conceal;
use nodeseed_core::spec::S3;
use regex_lite::Regex;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use std::time::Duration;

/// Only the start of a request must fall within it.
const VALID_FOR: Duration = Duration::from_secs(900);

pub(super) struct Bucket {
    pub(super) name: String,
    pub(super) prefix: String,
    pub(super) settings: S3,
    pub(super) host: Host,
}

/// Made for each request, as a role's credentials lapse.
struct Session {
    http: Client,
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
}

impl Bucket {
    async fn session(&self) -> Result<Session> {
        let S3 { endpoint, region, ca, access_key, secret_key } = &self.settings;
        let aws = Cloud::detect(&self.host).filter(|cloud| cloud.platform == Platform::Aws);
        let given = access_key.as_ref().zip(secret_key.as_ref());
        let given = given.map(|(id, secret)| Credentials::new(id.expose(), secret.expose()));
        let credentials = match (given.or_else(Credentials::from_env), &aws) {
            (Some(credentials), _) => credentials,
            (None, Some(aws)) => {
                let [id, secret, token] = aws.role_credentials().await?;
                Credentials::new_with_token(id, secret, token)
            }
            (None, None) => Err(Problem::new(
                "this machine has no credentials for S3",
                "set `backup.s3.accessKey` and `secretKey`, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ))?,
        };
        [Some(credentials.secret()), credentials.token()].into_iter().flatten().for_each(conceal);
        let region = match (region.clone().or_else(|| std::env::var("AWS_REGION").ok()), &aws) {
            (Some(region), _) => region,
            (None, Some(aws)) if endpoint.is_none() => aws.aws_region().await?,
            (None, _) => "us-east-1".into(),
        };
        // AWS's certificates cover only one label before its own name.
        let is_label = self.name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let style = if endpoint.is_none() && is_label { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let url = endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let url = format!("{}/", url.trim_end_matches('/')).parse().context("backup.s3.endpoint")?;
        let trust = Trust::Registry { more: ca.as_ref().map(|ca| ca.expose().into()), verifies: true };
        let bucket = rusty_s3::Bucket::new(url, style, self.name.clone(), region)?;
        Ok(Session { http: self.host.proxied(&trust, None)?.build()?, bucket, credentials })
    }

    pub(super) async fn request(&self, method: Method, name: &str) -> Result<RequestBuilder> {
        let (Session { http, bucket, credentials }, key) =
            (self.session().await?, format!("{}{name}", self.prefix));
        let url = match method {
            Method::PUT => bucket.put_object(Some(&credentials), &key).sign(VALID_FOR),
            Method::DELETE => bucket.delete_object(Some(&credentials), &key).sign(VALID_FOR),
            _ => bucket.get_object(Some(&credentials), &key).sign(VALID_FOR),
        };
        Ok(http.request(method, url))
    }

    pub(super) async fn page_request(&self, from: Option<String>) -> Result<RequestBuilder> {
        let Session { http, bucket, credentials } = self.session().await?;
        let mut list = bucket.list_objects_v2(Some(&credentials));
        list.with_prefix(self.prefix.as_str());
        list.with_delimiter("/");
        from.into_iter().for_each(|token| list.with_continuation_token(token));
        Ok(http.get(list.sign(VALID_FOR)))
    }
}

/// The names on it, and where the next page begins.
pub(super) fn read_page(xml: &str) -> Result<(Vec<String>, Option<String>)> {
    let page = ListObjectsV2::parse_response(xml).ok().context("what answers there does not talk like S3")?;
    let name = |key: &str| {
        percent_encoding::percent_decode_str(key).decode_utf8_lossy().rsplit('/').next().map(String::from)
    };
    Ok((page.contents.iter().filter_map(|object| name(&object.key)).collect(), page.next_continuation_token))
}

/// Only its code is passed on: the rest may quote the request, with its signature.
pub(super) fn refusal(status: StatusCode, xml: &str) -> Problem {
    let code = Regex::new(r"<Code>(\w{1,60})</Code>").expect("it is valid").captures(xml);
    let code = code.as_ref().map_or("", |found| &found[1]);
    let fix = match (code, status) {
        ("NoSuchBucket", _) => "create the bucket, or correct `backup.to`",
        ("PermanentRedirect" | "AuthorizationQueryParametersError" | "InvalidRegion", _) => {
            "set `backup.s3.region`"
        }
        ("EntityTooLarge", _) => "a backup must be under 5 GB there; use a directory or the seed",
        (_, StatusCode::FORBIDDEN) => {
            "check the keys, this machine's clock, and the rights to list, get, put and delete"
        }
        _ => "check the bucket, and that it has room",
    };
    Problem::new(format!("it answered {status} {code}").trim_end(), fix)
}
