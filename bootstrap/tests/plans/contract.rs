//! Every test here runs against k3s and against kubeadm.

use nodeseed::distro;
use nodeseed::operator::plan::{Part, Phase, plan};
use nodeseed_core::model::facts::Facts;
use nodeseed_core::model::step::{Content, ServiceState, Step};
use nodeseed_core::spec::{self, DistributionName, NodeDocument, Spec, tree};
use nodeseed_protocol::{Role, RootKey};

pub const BOTH: [DistributionName; 2] = [DistributionName::K3s, DistributionName::Kubeadm];
const EVERY_NODE: [(Role, Part); 3] =
    [(Role::Server, Part::Founder), (Role::Server, Part::Joiner), (Role::Agent, Part::Joiner)];

pub fn spec(distribution: DistributionName, settings: &str) -> Spec {
    let head = match distribution {
        DistributionName::K3s => "distribution: k3s\nversion: v1.34.3+k3s1",
        DistributionName::Kubeadm => "distribution: kubeadm\nversion: v1.34.3",
    };
    let text = format!(
        "apiVersion: nodeseed/v1\nkind: Cluster\nname: demo\nseed: {{url: 'https://seed.example.net'}}\n{head}\n{settings}\n"
    );
    spec::read_cluster("cluster.yaml", tree::parse("cluster.yaml", text.as_bytes()).unwrap(), &[]).unwrap()
}

fn document(role: Role) -> NodeDocument {
    let key = RootKey::generate().keyring(0, 0).of(role).expose();
    serde_json::from_value(
        serde_json::json!({"role": role, "seed": {"url": "https://seed.example.net", "key": key}}),
    )
    .unwrap()
}

fn phases(spec: &Spec, (role, part): (Role, Part), facts: Facts) -> Vec<Phase> {
    plan(&document(role), spec, part, facts).unwrap()
}

/// Every step's line, and every file's text.
fn text(phases: &[Phase]) -> String {
    let show = |step: &Step| match step {
        Step::File { body: Content::Public(text) | Content::Private(text), .. }
        | Step::Block { text, .. } => format!("{step}\n{text}\n"),
        _ => format!("{step}\n"),
    };
    phases.iter().flat_map(|phase| &phase.steps).map(show).collect()
}

fn for_every_node(settings: &str, facts: &Facts, check: impl Fn(Role, &str)) {
    for distribution in BOTH {
        for node in EVERY_NODE {
            check(node.0, &text(&phases(&spec(distribution, settings), node, facts.clone())));
        }
    }
}

fn for_both_pools(settings: &str) -> String {
    format!("pools: {{server: {{{settings}}}, agent: {{{settings}}}}}")
}

#[test]
fn a_joiner_comes_back_at_boot_from_the_start_and_a_founder_only_once_it_has_settled() {
    for distribution in BOTH {
        let enables = |phase: &Phase| {
            phase.steps.iter().any(|step| matches!(step, Step::Service { name, state: ServiceState::Enabled | ServiceState::EnabledUnread } if name != "containerd"))
        };
        for (node, on_entering) in EVERY_NODE.into_iter().zip([false, true, true]) {
            let phases = phases(&spec(distribution, ""), node, Facts::example());
            let found: Vec<_> = phases.iter().map(enables).collect();
            assert_eq!(found, [false, on_entering, true], "{distribution:?} {node:?}");
        }
    }
}

#[test]
fn server_taints_left_out_empty_and_listed_are_three_requests() {
    for distribution in BOTH {
        let planned = |taints: &str| {
            text(&phases(
                &spec(distribution, &format!("pools: {{server: {{{taints}}}}}")),
                EVERY_NODE[0],
                Facts::example(),
            ))
        };
        let default_is_tainted = distribution == DistributionName::Kubeadm;
        assert_eq!(planned("").contains("NoSchedule"), default_is_tainted);
        assert!(!planned("taints: []").contains("NoSchedule"));
        let listed = planned("taints: ['mine=1:NoExecute']");
        assert!(listed.contains("NoExecute") && !listed.contains("NoSchedule"));
    }
}

#[test]
fn a_kubelet_is_never_given_a_label_that_it_would_die_on() {
    let settings =
        for_both_pools("labels: {node-role.kubernetes.io/worker: '', example.k8s.io/a: b, firmware: 1.30}");
    for_every_node(&settings, &Facts::example(), |_, plan| {
        assert!(plan.contains("firmware=1.30"), "{plan}");
        assert!(!plan.contains("kubernetes.io/worker") && !plan.contains("example.k8s.io"), "{plan}");
    });
}

#[test]
fn the_endpoint_is_in_the_certificate() {
    for distribution in BOTH {
        let plan = text(&phases(
            &spec(distribution, "endpoint: '[fd00::10]:8443'"),
            EVERY_NODE[0],
            Facts::example(),
        ));
        let is_item = |line: &str| {
            line.trim().strip_prefix("- ").is_some_and(|item| item.trim_matches('"') == "fd00::10")
        };
        assert!(plan.lines().any(is_item), "{plan}");
    }
}

#[test]
fn on_ipv6_addresses_before_a_port_have_brackets_and_the_networks_are_ipv6() {
    let network: ipnet::IpNet = "2001:db8::10/64".parse().unwrap();
    let facts = Facts { addresses: vec![network.addr()], network: network.trunc(), ..Facts::example() };
    for distribution in BOTH {
        let spec = spec(distribution, "endpoint: 2001:db8::5");
        let [founder, joiner, agent] = EVERY_NODE.map(|node| text(&phases(&spec, node, facts.clone())));
        assert!(
            joiner.contains("https://[2001:db8::5]:6443") && agent.contains("https://[2001:db8::5]:6443")
        );
        assert!(founder.contains("2001:db8::10") && !founder.contains(".0.0/"), "{founder}");
    }
}

#[test]
fn a_proxy_is_kept_from_the_seed_and_the_cluster() {
    let settings = format!(
        "endpoint: api.example.net\npodCidrs: [10.9.0.0/16]\n{}",
        for_both_pools("env: {HTTPS_PROXY: 'http://p:1', NO_PROXY: own.example}")
    );
    for_every_node(&settings, &Facts::example(), |_, plan| {
        let line = plan.lines().find(|line| line.starts_with("NO_PROXY=")).unwrap();
        for direct in [
            "own.example",
            "localhost",
            "seed.example.net",
            "api.example.net",
            "10.9.0.0/16",
            "192.0.2.0/24",
            ".svc",
        ] {
            assert!(line.contains(direct), "{direct} is not in {line}");
        }
    });
}

#[test]
fn no_plan_holds_a_secret() {
    let pools = for_both_pools(
        "env: {API_TOKEN: hunter2-a, HTTP_PROXY: 'http://me:hunter2-b@p:1'}, files: [{path: /a, content: hunter2-c}]",
    );
    let settings = format!(
        "registries: {{configs: {{hub.example.net: {{username: me, password: hunter2-d}}}}}}\n{pools}"
    );
    for_every_node(&settings, &Facts::example(), |_, plan| {
        assert!(!plan.contains("hunter2") && plan.contains("hub.example.net"), "{plan}")
    });
}

#[test]
fn an_air_gapped_node_downloads_nothing() {
    for_every_node("artifacts: {directory: /opt/airgap}", &Facts::example(), |_, plan| {
        let installs: Vec<_> =
            plan.lines().filter(|line| line.starts_with("install ") || line.starts_with("unpack ")).collect();
        assert!(
            !installs.is_empty() && installs.iter().all(|line| line.contains(" /opt/airgap/")),
            "{installs:?}"
        );
    });
}

#[test]
fn only_servers_get_the_audit_policy() {
    for_every_node("audit: {}", &Facts::example(), |role, plan| {
        assert_eq!(plan.contains("audit.k8s.io/v1"), role == Role::Server)
    });
}

#[test]
fn names_are_filled_in_and_a_hosts_unfit_name_is_refused() {
    let settings = for_both_pools("name: 'n-{ip}-{mac}-{id}'");
    for_every_node(&settings, &Facts::example(), |_, plan| {
        assert!(plan.contains("n-192-0-2-10-020000000010-01234567"))
    });
    for distribution in BOTH {
        let facts = Facts { hostname: "my_host".into(), ..Facts::example() };
        let refusal =
            plan(&document(Role::Agent), &spec(distribution, ""), Part::Joiner, facts).err().unwrap();
        assert!(refusal.to_string().contains("cannot be a node's name"));
    }
}

#[test]
fn validate_knows_the_default_networks() {
    for distribution in BOTH {
        let spec = spec(distribution, "");
        let setup = distro::Setup::new(&document(Role::Server), &spec).unwrap();
        let node =
            distro::LocalNode::new(setup, Facts::example(), String::new(), "v1.34.3".parse().unwrap(), None)
                .unwrap();
        let (pods, services) = distro::of(&spec).networks(&node);
        assert_eq!([pods, services].concat(), distribution.default_ipv4_networks());
    }
}
