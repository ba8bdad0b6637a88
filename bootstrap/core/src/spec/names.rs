//! The names that documents share with the code that acts on them.

pub const PRESET_NAMES: [&str; 6] =
    ["kube-vip", "kube-vip-cloud-provider", "flannel", "calico", "cilium", "metallb"];

/// The names that `host.ignoreChecks` takes, in the order of mending: `cgroups` may end in a reboot.
pub const CHECKS: [&str; 11] = [
    "clock", "hostname", "programs", "storage", "selinux", "modules", "sysctls", "swap", "resolver",
    "firewall", "cgroups",
];

/// What a pool's `name` and `providerId` may hold, in the order of `Instance::values`.
pub const INSTANCE_PLACEHOLDERS: [&str; 5] =
    ["{instanceId}", "{instanceType}", "{zone}", "{region}", "{providerId}"];
