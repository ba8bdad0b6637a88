//! What a server that kubeadm built says of itself and of its cluster.

use super::update::stored_configuration;
use super::{ADMIN_CONF, API_MANIFEST, KUBELET_CONF};
use crate::distro::{Setup, Survey, networks, survey};
use crate::host::Host;
use crate::kube::{Api, Credentials};
use anyhow::{Context, Result};
use nodeseed_core::spec::{Cni, Endpoint, Spec, yaml};
use std::net::SocketAddr;

const ADVERTISED: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

pub(crate) async fn survey(host: &Host, setup: &Setup) -> Result<Survey> {
    let manifest = host.read(API_MANIFEST)?.with_context(|| format!("{API_MANIFEST} is missing"))?;
    let advertised = yaml::read(manifest.as_bytes())?["metadata"]["annotations"][ADVERTISED].take();
    let own: SocketAddr =
        serde_json::from_value(advertised).with_context(|| format!("{API_MANIFEST} lacks {ADVERTISED}"))?;
    let local = Endpoint { host: own.ip().to_string(), port: own.port() };
    let stored =
        stored_configuration(&Api::new(&Credentials::read(host, ADMIN_CONF)?.aimed_at(&local))?).await?;
    survey::check_datastore(&setup.spec, stored["etcd"]["external"].is_object())?;

    let stable =
        stored["controlPlaneEndpoint"].as_str().and_then(|endpoint| endpoint.parse::<Endpoint>().ok());
    let lacks = stable.is_none().then_some("it was created with no controlPlaneEndpoint");
    let mut spec = Spec {
        version: serde_json::from_value(stored["kubernetesVersion"].clone())
            .context("kubeadm-config names no version")?,
        endpoint: stable.or(Some(local)),
        api_port: if setup.api_port() == own.port() { setup.spec.api_port } else { Some(own.port()) },
        // Here even flannel is an add-on.
        cni: Some(Cni::None),
        fetched: None,
        ..setup.spec.clone()
    };
    let networks =
        |key: &str| networks::parse_networks(stored["networking"][key].as_str().unwrap_or_default());
    survey::take_networks(&mut spec, ["podSubnet", "serviceSubnet"].map(networks));
    Ok(Survey { spec, name: Credentials::read(host, KUBELET_CONF)?.node_name()?, address: own.ip(), lacks })
}
