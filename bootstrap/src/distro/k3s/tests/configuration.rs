use super::*;
use crate::distro::Installed;
use crate::distro::k3s::{config, layout};
use crate::distro::traits::{Install, Membership, Settings, Tickets};
use nodeseed_core::spec::{Join, Role};

fn written(steps: &[Step]) -> Value {
    yaml::read(text(steps, layout::CONFIG).as_bytes()).unwrap()
}

#[test]
fn only_the_founder_of_an_embedded_etcd_initialises_it() {
    let ticket = ticket(&["192.0.2.10", "fd00::2"]);
    let how = |steps: Vec<Step>| ["cluster-init", "server"].map(|key| written(&steps)[key].clone());
    let mut server = node("server", json!({"apiPort": 7443}));
    assert_eq!(how(K3s.found_steps(&server).unwrap()), [json!(true), Value::Null]);
    assert_eq!(
        how(K3s.join_steps(&server, &ticket).unwrap()),
        [Value::Null, json!("https://[fd00::2]:7443")]
    );
    server.setup.standalone = true;
    assert_eq!(how(K3s.found_steps(&server).unwrap()), [Value::Null, Value::Null]);

    let external = json!({"datastore": {"endpoint": "postgres://db"}, "endpoint": "api.example"});
    let server = node("server", external.clone());
    assert_eq!(how(K3s.found_steps(&server).unwrap()), [Value::Null, Value::Null]);
    assert_eq!(how(K3s.join_steps(&server, &ticket).unwrap()), [Value::Null, Value::Null]);
    assert_eq!(
        how(K3s.join_steps(&node("agent", external), &ticket).unwrap())[1],
        "https://api.example:6443"
    );
}

#[test]
fn a_server_with_nobody_to_join_does_not_start_alone() {
    assert!(
        refusal(K3s.join_steps(&node("server", json!({})), &ticket(&["192.0.2.10"])))
            .contains("no other server")
    );
}

#[test]
fn the_users_lists_add_to_ours_and_the_rest_replaces() {
    let server = node(
        "server",
        json!({
            "endpoint": "[fd00::10]:443",
            "k3s": {"config": {"tls-san": "a.example", "disable": ["traefik"], "node-ip": "192.0.2.99"}},
            "pools": {"server": {
                "providerId": "metal://{hostname}",
                "k3s": {"config": {"disable+": ["servicelb", "traefik"], "kubelet-arg": ["max-pods=50"]}},
            }},
        }),
    );
    let config = written(&K3s.found_steps(&server).unwrap());
    assert_eq!(config["tls-san"], json!(["fd00::10", "a.example"]));
    assert_eq!(config["disable"], json!(["traefik", "servicelb"]));
    assert_eq!(config["kubelet-arg"], json!(["provider-id=metal://example-node", "max-pods=50"]));
    assert_eq!((&config["node-ip"], &config["flannel-iface"]), (&json!("192.0.2.99"), &json!("eth0")));

    let mut server = server;
    server.setup.pool.k3s.config.insert("flannel-iface".into(), Value::Null);
    assert_eq!(written(&K3s.found_steps(&server).unwrap()).get("flannel-iface"), None);
}

#[test]
fn a_readable_config_holds_no_secret() {
    let mut settings = json!({
        "k3s": {"configMode": "0644", "token": format!("K10{HASH}::server:hush-1"), "agentToken": "hush-2"},
        "datastore": {"endpoint": "mysql://k3s:hush-$3@tcp(db:3306)/k3s", "cert": "PEM", "key": "hush-4"},
        "registries": {"configs": {"r.example": {"username": "me", "password": "hush-5"}}},
        "pools": {"server": {"env": {"K3S_URL": "https://old", "K3S_TOKEN": "old", "GOGC": "50"}}},
    });
    let steps = K3s.found_steps(&node("server", settings.clone())).unwrap();
    assert_eq!(file(&steps, layout::CONFIG).unwrap().0, 0o644);
    let holders = steps.iter().filter_map(|step| match step {
        Step::File { mode, body: body @ (Content::Public(text) | Content::Private(text)), .. } => {
            text.contains("hush").then_some((*mode, matches!(body, Content::Private(_))))
        }
        _ => None,
    });
    assert_eq!(holders.collect::<Vec<_>>(), [(0o600, true); 5]);
    assert_eq!(text(&steps, layout::TOKEN), "hush-1\n");
    assert_eq!(
        text(&steps, "/etc/systemd/system/k3s.service.env"),
        "GOGC=\"50\"\nK3S_DATASTORE_ENDPOINT=\"mysql://k3s:hush-\\$3@tcp(db:3306)/k3s\"\n"
    );

    settings["k3s"]["config"] = json!({"etcd-s3-secret-key": "hush-6"});
    assert!(refusal(K3s.found_steps(&node("server", settings.clone()))).contains("AWS_SECRET_ACCESS_KEY"));
    settings["k3s"]["configMode"] = "0600".into();
    let steps = K3s.found_steps(&node("server", settings)).unwrap();
    assert!(matches!(file(&steps, layout::CONFIG), Some((0o600, Content::Private(_)))));
}

#[test]
fn agents_learn_nothing_that_is_the_servers() {
    let mut spec = spec(json!({
        "k3s": {"token": "hush", "agentToken": "hush", "config": {
            "etcd-s3-secret-key": "hush", "token": "hush", "snapshotter": "native", "cluster-cidr": "10.9.0.0/16",
        }},
        "kubeadm": {"imageRepository": "hush"},
        "pools": {"agent": {"k3s": {"token": "hush", "config": {"agent-token": "hush"}}}},
    }));
    K3s.keep_agents_part(&mut spec);
    assert!(!json!(spec).to_string().contains("hush"));
    assert_eq!(json!(spec.k3s.config), json!({"snapshotter": "native"}));
    let agent = node_in("agent", &spec);
    assert_eq!(K3s.networks(&agent).0, ["10.9.0.0/16".parse().unwrap()]);
}

#[test]
fn mistakes_are_named_before_anything_is_installed() {
    for (role, k3s, words) in [
        ("server", json!({"config": {"data-dir": "k3s"}}), "not an absolute path"),
        ("server", json!({"config": {"data-dir": "/"}}), "not an absolute path"),
        ("server", json!({"token": "abcdef.0123456789abcdef"}), "a bootstrap token"),
    ] {
        let node = node(role, json!({"k3s": {"token": k3s["token"]}, "pools": {role: {"k3s": k3s}}}));
        let said = refusal(K3s.install_steps(&node, &Installed::default()));
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_node_needs_an_address_for_each_pod_network() {
    let mut node = node("server", json!({"podCidrs": ["10.42.0.0/16", "fd00:42::/56"]}));
    assert!(refusal(config::check_families(&node)).contains("192.0.2.10"));
    node.facts.addresses.push("fd00::10".parse().unwrap());
    config::check_families(&node).unwrap();
    let config = written(&K3s.found_steps(&node).unwrap());
    assert_eq!(config["node-ip"], json!(["192.0.2.10", "fd00::10"]));
    assert_eq!(config["service-cidr"], json!(["10.43.0.0/16", "fd00:43::/112"]));
}

#[test]
fn a_join_section_always_pins_the_authority() {
    let ticket = |role, token: &str, hash: Option<String>| {
        let join = json!({"endpoint": "api.example", "token": token, "caHash": hash});
        K3s.ticket_for(&serde_json::from_value::<Join>(join).unwrap(), role)
    };
    let (pin, bootstrap) = (Some(format!("sha256:{}", HASH.to_uppercase())), "abcdef.0123456789abcdef");
    for (role, token, hash, login) in [
        (Role::Agent, format!("K10{HASH}::{bootstrap}\r\n"), None, bootstrap),
        (Role::Agent, bootstrap.into(), pin.clone(), bootstrap),
        (Role::Agent, "a:b".into(), pin.clone(), "node:a:b"),
        (Role::Server, "word".into(), pin.clone(), "server:word"),
    ] {
        let ticket = ticket(role, &token, hash).unwrap();
        assert_eq!(
            (ticket.cluster.as_str(), ticket.join_credentials),
            (HASH, json!({"token": format!("K10{HASH}::{login}")}))
        );
    }
    assert!(refusal(ticket(Role::Agent, "word", None)).contains("not a K10 token"));
    assert!(refusal(ticket(Role::Agent, "K10abc::server:word", pin.clone())).contains("not a K10 token"));
    assert!(refusal(ticket(Role::Server, bootstrap, pin.clone())).contains("only agents"));
    assert!(
        refusal(ticket(Role::Agent, &format!("K10{}::{bootstrap}", "f".repeat(64)), pin)).contains("caHash")
    );
}

#[test]
fn only_a_servers_ticket_holds_the_password() {
    let server = node("server", json!({"k3s": {"config": {"data-dir": "/srv/k3s/"}}}));
    let token = format!("K10{HASH}::server:the-password");
    let (_root, host) = machine(&[("/srv/k3s/server/token", &format!("{token}\n"))]);
    let join_credentials =
        |role| K3s.join_credentials(&host, &server, role, "abcdef.0123456789abcdef").unwrap();
    assert_eq!(join_credentials(Role::Server)["token"], token);
    let for_agents = json!({
        "token": format!("K10{HASH}::abcdef.0123456789abcdef"),
        "guest": "abcdef.0123456789abcdef",
        "version": "v1.34.3+k3s1",
    });
    assert_eq!(join_credentials(Role::Agent), for_agents);
    assert_eq!(nodeseed_core::secret::scrub("the-password"), "[secret]");

    let (_root, half_written) = machine(&[("/srv/k3s/server/token", &token[..80])]);
    assert!(K3s.cluster_id(&half_written, &server).is_err());
}
