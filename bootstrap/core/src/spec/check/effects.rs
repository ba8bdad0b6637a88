//! Settings that are each well-formed, but would not all take effect. A node that has begun is not asked this:
//! its user-data cannot change, and it must go on running.

use super::field::Field;
use super::pass_through::{self, at, find, flags};
use super::spec::pool_role;
use super::syntax;
use crate::spec::schema::Kind;
use crate::spec::{Release, Role, is_containerd_socket};
use std::collections::BTreeSet;
use std::path::Path;

/// The first patch with bootstrap tokens, by minor version. Every later minor version has them.
const K3S_TOKENS_FROM: [(u32, u32); 3] = [(24, 11), (25, 7), (26, 2)];

pub(crate) fn check(root: &Field, kind: Kind) {
    let has_spec = kind == Kind::Cluster || root.at("cluster").has_value();
    let inline = root.at("cluster");
    let spec = if kind == Kind::Node && has_spec { &inline } else { root };
    let release = spec.at("version").get::<Release>();
    let (pools, node) = (spec.at("pools").entries(), root.at("node"));
    let mut holders = Vec::from_iter(pools.iter().map(|(name, pool)| (pool, pool_role(name, pool))));
    holders.extend((kind == Kind::Node).then(|| (&node, root.at("role").get())));
    for (holder, role) in &holders {
        pass_through::holder(holder, *role, release.as_ref());
        files(&holder.at("files"));
        runtime(spec, holder);
        if !root.at("join").is_given() {
            at(holder, "env.K3S_DATASTORE_ENDPOINT")
                .forbid("nodeseed decides this itself", "use `datastore`");
            at(holder, "env.K3S_AGENT_TOKEN").forbid("nodeseed decides this itself", "use `k3s.agentToken`");
        }
    }
    let login = at(spec, "registries.configs").at("*").at("username");
    login.forbid(
        "containerd gives a login only to a registry that is named",
        "write the registry's host in place of *",
    );
    if !has_spec {
        if root.at("seed").is_given() {
            pass_through::seeded_machine(&node);
        }
        return;
    }
    pass_through::holder(spec, None, release.as_ref());
    pass_through::servers_agree(spec);
    runtime(spec, spec);
    let all = Vec::from_iter([spec].into_iter().chain(holders.iter().map(|(holder, _)| *holder)));
    all.iter().for_each(|holder| beside_ours(spec, holder));
    let servers = holders.iter().filter(|(_, role)| *role == Some(Role::Server)).map(|(holder, _)| *holder);
    flag_files(spec, &Vec::from_iter(servers), kind);
    if kind == Kind::Cluster
        && spec.at("distribution").text() == Some("k3s")
        && release.as_ref().is_some_and(lacks_tokens)
    {
        spec.at("version").refuse(
            "this k3s has no bootstrap tokens, so no agent could join",
            "use v1.24.11, v1.25.7, v1.26.2 or a later release",
        );
    }
}

fn lacks_tokens(release: &Release) -> bool {
    let (minor, patch) = match release {
        Release::Exact(version) => (version.minor, version.patch),
        Release::Channel(name) => (name.trim_start_matches("v1.").parse().unwrap_or(u32::MAX), u32::MAX),
    };
    minor < K3S_TOKENS_FROM[0].0 || K3S_TOKENS_FROM.iter().any(|first| minor == first.0 && patch < first.1)
}

fn paths<'a>(files: &Field<'a>) -> BTreeSet<&'a Path> {
    files.items().iter().filter_map(|file| file.at("path").text()).map(Path::new).collect()
}

fn files(files: &Field) {
    let all = paths(files);
    for path in files.items().iter().map(|file| file.at("path")) {
        let mut above = path.text().into_iter().flat_map(|text| Path::new(text).ancestors().skip(1));
        if let Some(file) = above.find(|folder| all.contains(folder)) {
            path.refuse(
                &format!("{} is a file, so it cannot be a folder too", file.display()),
                "give one of the two another path",
            );
        }
    }
}

/// `registries` and `containerd` reach only the containerd that nodeseed configures.
fn runtime(spec: &Field, holder: &Field) {
    let in_force =
        |path: &str| Some(at(holder, path)).filter(Field::is_given).unwrap_or_else(|| at(spec, path));
    let socket = Some(in_force("kubeadm.criSocket"))
        .filter(|it| it.text().is_some_and(|it| !is_containerd_socket(it)));
    let of_k3s = ["k3s.config.docker", "k3s.config.container-runtime-endpoint"].map(in_force);
    let other = socket.or(of_k3s.into_iter().find(|it| it.has_value() && it.get() != Some(false)));
    let fix = "remove it, and give that runtime its own configuration in `files`";
    if other.is_some() {
        holder.at("containerd").forbid("these nodes have another container runtime", fix);
    }
    let has_registries =
        ["registries.mirrors", "registries.configs"].iter().any(|path| at(spec, path).has_value());
    let is_own = |field: &Field| field.key().starts_with(holder.key());
    if let Some(other) = other.filter(|other| has_registries && is_own(other)) {
        other.refuse(
            "another container runtime would never see `registries`",
            "remove `registries`, and give that runtime its own configuration in `files`",
        );
    }
    if has_registries {
        let cause = "k3s would read this in place of `registries`";
        at(holder, "k3s.config.private-registry").forbid(cause, "keep one of the two");
        let files = holder.at("files").items().into_iter().map(|file| file.at("path"));
        files.filter(|path| path.text() == Some("/etc/rancher/k3s/registries.yaml")).for_each(|path| {
            path.refuse("`registries` is written to this file", "keep one of the two");
        });
    }
}

/// Pass-throughs that would undo a key of ours, if that is given.
fn beside_ours(spec: &Field, holder: &Field) {
    if spec.at("oidc").is_given() {
        for list in ["kubeadm.cluster.apiServer.extraArgs", "k3s.config.kube-apiserver-arg"]
            .map(|path| at(holder, path))
        {
            let is_rival = |name: &String| name.starts_with("oidc-") || name == "authentication-config";
            if let Some((name, _)) = flags(&list).iter().find(|(name, _)| is_rival(name)) {
                list.refuse(&format!("`{name}` and `oidc` configure the same thing"), "keep one of the two");
            }
        }
    }
    let has_kubelet = !std::ptr::eq(spec, holder) && at(holder, "kubeadm.kubelet").has_value();
    let patches = [spec, holder]
        .into_iter()
        .flat_map(|it| ["init", "join"].map(|part| at(it, &format!("kubeadm.{part}.patches"))));
    if has_kubelet && patches.into_iter().any(|patches| patches.has_value()) {
        at(holder, "kubeadm.kubelet").refuse(
            "this is a patch, and `patches` names another folder",
            "move it to the top level, or into your own patches",
        );
    }
    let replaces_proxy = spec.at("kubeProxy").get() == Some(false)
        || ["cni.calico.ebpf", "cni.cilium.kubeProxyReplacement"]
            .iter()
            .any(|path| at(spec, path).get() == Some(true));
    if replaces_proxy && !super::addons::has_endpoint(spec) {
        for key in ["k3s.config.lb-server-port", "k3s.config.disable-apiserver-lb"]
            .iter()
            .filter_map(|key| find(holder, key))
        {
            key.refuse("the pod network reaches the API through this port", "remove it, or set `endpoint`");
        }
    }
    for file in holder.at("files").items().iter().map(|file| file.at("path")) {
        let ours = match file.text() {
            Some("/etc/rancher/k3s/config.yaml") => "k3s.config",
            Some("/var/lib/kubelet/config.yaml") => "kubeadm.kubelet",
            Some("/etc/kubernetes/kubeadm.yaml") => "kubeadm",
            _ => continue,
        };
        file.refuse("nodeseed writes this file itself", &format!("put its settings in `{ours}`"));
    }
}

/// One ClusterConfiguration serves all servers, so each must have the files that its flags name.
fn flag_files(spec: &Field, servers: &[&Field], kind: Kind) {
    let files = Vec::from_iter(servers.iter().map(|pool| paths(&pool.at("files"))));
    for holder in [spec].into_iter().chain(servers.first().copied()) {
        for part in ["apiServer", "controllerManager", "scheduler", "etcd.local"] {
            let list = at(holder, &format!("kubeadm.cluster.{part}.extraArgs"));
            for (name, value) in flags(&list) {
                let holders = files.iter().filter(|paths| paths.contains(Path::new(&value))).count();
                if holders > 0 && part == "etcd.local" && !value.starts_with("/etc/kubernetes/pki/etcd/") {
                    list.refuse(
                        &format!("etcd's pod cannot see the file of `{name}`"),
                        "put that file in /etc/kubernetes/pki/etcd",
                    );
                } else if holders > 0 && holders < files.len() && kind == Kind::Cluster {
                    list.refuse(
                        &format!("only some pools of servers have the file of `{name}`"),
                        "add it to the `files` of each",
                    );
                }
            }
        }
    }
}

pub(super) fn oidc(oidc: &Field, scope: super::Scope) {
    let is_issuer =
        |url: url::Url| url.scheme() == "https" && url.query().is_none() && url.fragment().is_none();
    oidc.at("issuerUrl").judge(|text| {
        (!url::Url::parse(text).is_ok_and(is_issuer))
            .then_some(("not an https URL with no query", "write one like https://id.example.net"))
    });
    oidc.at("clientId")
        .judge(|text| text.is_empty().then_some(("empty", "give the id that tokens name as their audience")));
    for name in ["issuerUrl", "clientId", "usernameClaim", "usernamePrefix", "groupsClaim", "groupsPrefix"] {
        oidc.at(name).expect(&syntax::ONE_LINE);
    }
    super::sources::reference(&oidc.at("ca"), scope);
    oidc.at("ca").expect(&syntax::PEM);
}
