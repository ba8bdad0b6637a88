//! A kubelet's key, and the two ways to its certificate as a client.

use super::authority::Authority;
use super::failover::FailoverApi;
use super::status_of;
use crate::net::Retry;
use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use nodeseed_core::secret::conceal;
use nodeseed_protocol::text;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use reqwest::StatusCode;
use std::time::Duration;

pub(crate) const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const LONGEST_WATCH: Duration = Duration::from_secs(60);

pub struct KubeletKey {
    pair: KeyPair,
    subject: DistinguishedName,
}

impl KubeletKey {
    pub fn generate(node: &str) -> Result<Self> {
        let mut subject = DistinguishedName::new();
        subject.push(DnType::OrganizationName, "system:nodes");
        subject.push(DnType::CommonName, format!("system:node:{node}"));
        let pair = KeyPair::generate()?;
        conceal(&pair.serialize_pem());
        Ok(Self { pair, subject })
    }

    pub fn pem(&self) -> String {
        self.pair.serialize_pem()
    }

    pub(crate) fn signed_by(&self, authority: &Authority, until: Timestamp) -> Result<String> {
        authority.sign_for(self.subject.clone(), &self.pair, until)
    }

    /// Asks as a kubelet would, and waits for the certificate.
    pub async fn request(&self, failover: &FailoverApi) -> Result<String> {
        let mut params = CertificateParams::default();
        params.distinguished_name = self.subject.clone();
        let spec = CertificateSigningRequestSpec {
            request: ByteString(params.serialize_request(&self.pair)?.pem()?.into()),
            signer_name: SIGNER.into(),
            // Older signers insist on all three.
            usages: Some(["digital signature", "key encipherment", "client auth"].map(String::from).into()),
            ..Default::default()
        };
        let metadata = ObjectMeta { generate_name: Some("csr-".into()), ..ObjectMeta::default() };
        let new = CertificateSigningRequest { metadata, spec, status: None };
        let mut seen =
            failover.call(async |api| api.all().write(&new).await).await?.context("its name is taken")?;
        let mut retry = Retry::new();
        loop {
            let status = seen.status.clone().unwrap_or_default();
            if let Some(certificate) = status.certificate {
                return Ok(text::decode(&certificate.0)?.into());
            }
            if let Some(refusal) = status.conditions.into_iter().flatten().find(|it| it.type_ != "Approved") {
                bail!("the request was refused: {}", refusal.message.unwrap_or(refusal.type_));
            }
            let changed = failover.call(async |api| {
                api.all().await_change_since(&seen, LONGEST_WATCH).await?;
                api.all().get(&seen.name_any()).await
            });
            match changed.await {
                Ok(changed) => seen = changed.context("the request has been deleted")?,
                Err(error) if status_of(&error) == Some(StatusCode::UNAUTHORIZED) => return Err(error),
                // A second request would be refused, since this one holds the name.
                Err(_) => tokio::time::sleep(retry.next_delay()).await,
            }
        }
    }
}
