//! Where the built-in add-ons are published, and the digests of the files that we know.

use super::{KubeVip, Version};

pub struct Preset {
    /// Its folder in a mirror.
    pub project: &'static str,
    pub default: Version,
    /// Earlier ones lack a file, a kind or a setting that we use.
    pub oldest: Version,
    /// The official folder.
    folder: &'static str,
    /// Version, file and SHA-256, computed from the publisher's own repository.
    pins: &'static [(Version, &'static str, &'static str)],
}

pub(crate) const fn version(major: u32, minor: u32, patch: u32) -> Version {
    Version { major, minor, patch, k3s: None }
}

impl Preset {
    pub fn pinned(&self, version: Version, file: &str) -> Option<&'static str> {
        self.pins.iter().find(|pin| (pin.0, pin.1) == (version, file)).map(|pin| pin.2)
    }

    pub fn url(&self, version: Version, file: &str) -> String {
        format!("{}/{file}", self.folder.replace("{version}", &version.to_string()))
    }
}

pub(crate) const KUBE_VIP: Preset = Preset {
    project: "kube-vip",
    // From v1.2.0 it may stay up, and do nothing, after it has lost its lease.
    default: version(1, 1, 2),
    oldest: version(0, 9, 0),
    folder: "",
    pins: &[],
};

pub fn kube_vip_image(vip: &KubeVip) -> String {
    let version = vip.version.unwrap_or(KUBE_VIP.default);
    vip.image.clone().unwrap_or_else(|| format!("ghcr.io/kube-vip/kube-vip:{version}"))
}

pub const KUBE_VIP_PROVIDER_FILE: &str = "kube-vip-cloud-controller.yaml";
pub const KUBE_VIP_PROVIDER: Preset = Preset {
    project: "kube-vip-cloud-provider",
    default: version(0, 0, 12),
    oldest: version(0, 0, 12),
    folder: "https://raw.githubusercontent.com/kube-vip/kube-vip-cloud-provider/{version}/manifest",
    pins: &[(
        version(0, 0, 12),
        KUBE_VIP_PROVIDER_FILE,
        "fac6c080d0916b8e7692a6c94a80fd1d7fbda07db8dc12dc187fd984d3c6ca9d",
    )],
};

pub const FLANNEL_FILE: &str = "kube-flannel.yml";
pub const FLANNEL: Preset = Preset {
    project: "flannel",
    default: version(0, 28, 9),
    oldest: version(0, 25, 0),
    folder: "https://raw.githubusercontent.com/flannel-io/flannel/{version}/Documentation",
    pins: &[(
        version(0, 28, 9),
        FLANNEL_FILE,
        "e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0",
    )],
};

pub const CALICO_FILES: [&str; 2] = ["operator-crds.yaml", "tigera-operator.yaml"];
pub const CALICO: Preset = Preset {
    project: "calico",
    default: version(3, 32, 1),
    oldest: version(3, 30, 0),
    folder: "https://raw.githubusercontent.com/projectcalico/calico/{version}/manifests",
    pins: &[
        (
            version(3, 32, 1),
            CALICO_FILES[0],
            "192f8b2d934ef24b62e86b7e1a6e1762d1c8af26a916f78057bc13fa5ed60f71",
        ),
        (
            version(3, 32, 1),
            CALICO_FILES[1],
            "f18e073794207d372606bc3ea6f8fd73972f86d6828f4ba666dfe0d4aa8ab07f",
        ),
    ],
};

pub fn cilium_chart(Version { major, minor, patch, .. }: Version) -> String {
    format!("cilium-{major}.{minor}.{patch}.tgz")
}

#[rustfmt::skip]
pub const CILIUM: Preset = Preset {
    project: "cilium",
    default: version(1, 20, 0),
    oldest: version(1, 16, 0),
    folder: "https://helm.cilium.io",
    pins: &[
        (version(1, 20, 0), "cilium-1.20.0.tgz", "c5f013912360d1a334f44ef25f36da59ba3414cdb48f466ee12d0c4fdff27883"),
        (version(1, 19, 6), "cilium-1.19.6.tgz", "21c43cf53841f9ab0375047d95aa4c64051ea52bbd2c679416e6408f5f1c9179"),
        (version(1, 18, 12), "cilium-1.18.12.tgz", "5923f9d9fcb11bc4692ad52353cc791b935d96e09ba0c535c5a8b88ea8a37572"),
    ],
};

pub fn metallb_manifest(backend: &str) -> String {
    format!("metallb-{backend}.yaml")
}

#[rustfmt::skip]
pub const METALLB: Preset = Preset {
    project: "metallb",
    default: version(0, 16, 1),
    oldest: version(0, 15, 0),
    folder: "https://raw.githubusercontent.com/metallb/metallb/{version}/config/manifests",
    pins: &[
        (version(0, 16, 1), "metallb-native.yaml", "bf25feebb7582ca7df845efd52ffbc2960d6cbf4cfc972f47fded9f788b67f0b"),
        (version(0, 16, 1), "metallb-frr-k8s.yaml", "19313e5031714cc1489b3b0ed0ae6e58be0e92538b4a5ed9c529c847ef2bac62"),
        (version(0, 16, 1), "metallb-frr.yaml", "2b3574f8a257270117f1ab58c4268c99c56cf3e92f2525e6b88aff0b2208f131"),
        (version(0, 16, 0), "metallb-native.yaml", "b0b9be2802f10aa32d45308b4457d06cde0c70544712c8d0cf5511657ffd2b69"),
        (version(0, 16, 0), "metallb-frr-k8s.yaml", "57f2d033cfb2f85684e8ebd3e48335e3e7fcc1023a3e64931fec7253f06c7568"),
        (version(0, 16, 0), "metallb-frr.yaml", "2cf2941245a20b9e2f3d4805a0e60ef134f3992ae3ef4c04f291163e83a6ec82"),
    ],
};
