//! The clouds, and how each marks its machines.

use crate::host::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Aws,
    Gcp,
    Azure,
    Hetzner,
    DigitalOcean,
    OpenStack,
}

const AZURE_ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";
/// Some providers put their own name in place of OpenStack's.
const OPENSTACK_NAMES: [&str; 6] = [
    "OpenStack Nova",
    "OpenStack Compute",
    "HUAWEICLOUD",
    "OpenTelekomCloud",
    "SAP CCloud VM",
    "Samsung Cloud Platform",
];

impl Platform {
    pub const ALL: [Self; 6] =
        [Self::Aws, Self::Gcp, Self::Azure, Self::Hetzner, Self::DigitalOcean, Self::OpenStack];

    pub(super) fn of(host: &Host) -> Option<Self> {
        let [vendor, product, tag] =
            ["sys_vendor", "product_name", "chassis_asset_tag"].map(|field| host.dmi(field));
        Self::ALL.into_iter().find(|platform| match platform {
            // Older instance types run on Xen. One UUID in 4096 starts with ec2 by chance, so that alone is no sign.
            Self::Aws => {
                vendor == "Amazon EC2"
                    || vendor == "Xen" && host.dmi("product_version").ends_with(".amazon")
                    || vendor == "Xen" && host.dmi("product_serial").to_lowercase().starts_with("ec2")
            }
            Self::Gcp => {
                product == "Google Compute Engine" || host.dmi("product_serial").starts_with("GoogleCloud-")
            }
            Self::Azure => tag == AZURE_ASSET_TAG,
            Self::Hetzner => vendor == "Hetzner",
            Self::DigitalOcean => vendor == "DigitalOcean",
            Self::OpenStack => [&product, &tag].iter().any(|name| OPENSTACK_NAMES.contains(&name.as_str())),
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Gcp => "GCP",
            Self::Azure => "Azure",
            Self::Hetzner => "Hetzner",
            Self::DigitalOcean => "DigitalOcean",
            Self::OpenStack => "OpenStack",
        }
    }

    /// The most bytes of user-data that it takes.
    pub(crate) fn user_data_limit(self) -> usize {
        match self {
            Self::Aws => 16 << 10,
            Self::Gcp => 256 << 10,
            Self::Azure | Self::DigitalOcean => 64 << 10,
            Self::Hetzner => 32 << 10,
            // The limit is on its base64.
            Self::OpenStack => 65_535 / 4 * 3,
        }
    }
}
