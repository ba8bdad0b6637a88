//! kube-vip's part in the cluster. Its pod is each server's own: see `distro::kube_vip`.

use super::parts::{CONTAINER, apply, await_workload, config_map, inline, run_on_servers};
use crate::addons::addon::{Addon, Edit, Need, Source, Stage};
use crate::addons::context::Context;
use crate::addons::supply::Supply;
use crate::kube::SYSTEM;
use nodeseed_core::list::comma_separated;
use nodeseed_core::spec::releases::{self, KUBE_VIP_PROVIDER, KUBE_VIP_PROVIDER_FILE};
use nodeseed_core::spec::{KubeVip, KubeVipCloudProvider};
use serde_json::json;

const PROVIDER: &str = "kube-vip-cloud-provider";

pub(crate) fn kube_vip(context: &Context, vip: &KubeVip) -> Vec<Addon> {
    let address = Addon {
        name: "kube-vip".into(),
        stages: context.api.iter().map(|api| Stage::Await(Need::Api(api.clone()))).collect(),
        images: vec![releases::kube_vip_image(vip)],
        names_every_image: true,
        ..Addon::default()
    };
    [address].into_iter().chain(vip.cloud_provider.as_ref().map(|it| cloud_provider(context, it))).collect()
}

fn cloud_provider(context: &Context, provider: &KubeVipCloudProvider) -> Addon {
    let version = provider.version.unwrap_or(KUBE_VIP_PROVIDER.default);
    let manifest =
        Supply::of_preset(&KUBE_VIP_PROVIDER, version, KUBE_VIP_PROVIDER_FILE, &provider.checksums);
    let pool = config_map(SYSTEM, "kubevip", vec![("range-global", comma_separated(&provider.addresses))]);
    // Upstream's `Always` fails in an air gap.
    let pull = Edit {
        kind: "Deployment",
        name: PROVIDER,
        pointer: CONTAINER,
        key: "imagePullPolicy",
        value: json!("IfNotPresent"),
    };
    Addon {
        name: PROVIDER.into(),
        stages: vec![
            apply(
                vec![inline(&[pool]), Source::Download(manifest)],
                vec![pull, run_on_servers(context, PROVIDER)],
            ),
            Stage::Prune,
            await_workload("Deployment", "kube-system", PROVIDER),
        ],
        images: vec![format!("ghcr.io/kube-vip/{PROVIDER}:{version}")],
        names_every_image: true,
        ..Addon::default()
    }
}
