//! etcd 3.6 may bring removed members back, unless every member has run 3.5.26 or later.

use super::config;
use crate::distro::LocalNode;
use crate::kube::{Api, SYSTEM, labelled};
use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use nodeseed_core::spec::Version;

const FIRST_SAFE_PATCH: u32 = 26;
const FIRST_WITH_3_6: u32 = 34;

pub(super) async fn upgrade_fault(api: &Api, to: &LocalNode) -> Result<Option<String>> {
    let pods = api.within::<Pod>(SYSTEM).list(&labelled("component=etcd,tier=control-plane")).await?;
    let images = pods.into_iter().filter_map(|pod| pod.spec?.containers.into_iter().next()?.image);
    let pinned = config::cluster_in_force(to)["etcd"]["local"]["imageTag"].take();
    Ok(fault(&Vec::from_iter(images), pinned.as_str(), to.version))
}

fn release(tag: &str) -> Option<Version> {
    tag.split('-').next()?.parse().ok()
}

pub(super) fn of_image(image: &str) -> Option<Version> {
    release(image.split('@').next()?.rsplit(':').next()?)
}

fn fault(images: &[String], pinned: Option<&str>, to: Version) -> Option<String> {
    let is_3_6 = pinned.and_then(release).map_or(to.minor >= FIRST_WITH_3_6, |etcd| etcd.minor >= 6);
    let oldest = images.iter().filter_map(|image| of_image(image)).min()?;
    (is_3_6 && (oldest.minor, oldest.patch) < (5, FIRST_SAFE_PATCH)).then(|| {
        format!(
            "a server runs etcd {oldest}, from which etcd 3.6 may bring removed members back; first apply your present \
             version with `kubeadm.cluster.etcd.local.imageTag: 3.5.{FIRST_SAFE_PATCH}-0`, and then this one without it"
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn etcd_3_6_is_reached_only_through_3_5_26() {
        for (tags, pinned, to, is_refused) in [
            ("3.5.26-0 3.5.24-0", None, "v1.34.3", true),
            ("3.5.21-0", Some("3.6.5-0"), "v1.33.4", true),
            ("3.5.26-0 3.6.5-0", None, "v1.34.3", false),
            ("3.5.21-0", Some("3.5.21-0"), "v1.34.3", false),
            ("3.5.21-0", None, "v1.33.9", false),
        ] {
            let images =
                Vec::from_iter(tags.split(' ').map(|tag| format!("registry.example:5000/etcd:{tag}")));
            assert_eq!(
                super::fault(&images, pinned, to.parse().unwrap()).is_some(),
                is_refused,
                "{tags} {to}"
            );
        }
    }
}
