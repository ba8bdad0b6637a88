//! The double at work. Needs root, `unshare`, `ip`, `curl` and the real programs in `K3S_DOUBLE_BIN`.

mod sandbox;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sandbox::{DOUBLE, Machine, isolated, until};
use serde_json::Value;

const FOUND: &str = "cluster-init: true\ntoken: secret\nagent-token: for-agents\n";
const JOIN: &str = "server: https://10.9.0.1:6443\ntoken: secret\nagent-token: for-agents\n";
const TOKEN: &str = "var/lib/rancher/k3s/server/token";
const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;
const VOTER: &str = r#".status.conditions[?(@.type=="EtcdIsVoter")].reason"#;

fn agent_config(token: &str) -> String {
    format!("server: https://10.9.0.1:6443\ntoken: {:?}\n", token.trim())
}

fn members(machine: &Machine) -> Vec<Value> {
    let answer = machine.curl("https://127.0.0.1:6443/db/info");
    let info: Value = serde_json::from_str(answer.trim_end_matches(" 200")).unwrap_or_default();
    info["members"].as_array().cloned().unwrap_or_default()
}

#[test]
#[ignore = "needs root and K3S_DOUBLE_BIN"]
fn embedded_etcd_admits_and_removes_nodes() {
    isolated(|| {
        let [mut first, mut second, mut third, mut agent, mut spare] = [1, 2, 3, 4, 5].map(Machine::new);
        starts_in_stages(&mut first);
        refuses_the_wrong_servers(&first, &mut spare);

        first.write("etc/k3s-double/hold-promotion", "");
        second.start("server", JOIN);
        until("there is a learner", || members(&first).iter().any(|member| member["isLearner"] == true));
        third.start("server", JOIN);
        third.keeps_logging("too many learner members");
        assert!(!second.has_notified());
        first.remove("etc/k3s-double/hold-promotion");
        second.becomes_ready();
        third.becomes_ready();
        first.sees("node/m3", VOTER, "MemberNotLearner");
        assert!(members(&third).iter().all(|member| member["ID"].is_u64() && member["isLearner"].is_null()));
        assert!(agent.curl("https://10.9.0.1:6443/db/info").ends_with(" 403"));
        assert!(agent.curl("-u server:secret https://[fd09::1]:6443/db/info").ends_with(" 200"));
        admits_an_agent(&first, &mut agent, &mut spare);

        for server in [&second, &third] {
            server.write("etc/k3s-double/node-grace", "8");
        }
        first.kill();
        second.sees("node/m1", VOTER, "Unhealthy");
        second.sees("node/m1", READY, "Unknown");
        let own_node =
            "kubectl --kubeconfig /var/lib/rancher/k3s/agent/kubelet.kubeconfig get node m4 -o name";
        until("the agent has another server", || agent.k3s(own_node) == "node/m4");
        second.k3s("kubectl delete node m1 --timeout=170s");
        assert_eq!(members(&second).len(), 2);
        first.start("server", FOUND);
        first.fails_with("has been removed from the cluster");
        first.start("server", &JOIN.replace("10.9.0.1", "10.9.0.2"));
        first.becomes_ready();
        second.sees("node/m1", VOTER, "MemberNotLearner");

        second.k3s("kubectl annotate node m3 etcd.k3s.cattle.io/remove=true");
        third.fails_with("has been removed from the cluster");
        second.sees("node/m3", VOTER, "NotAMember");
        first.kill();
        resets_to_one_member(&mut second);
    });
}

fn starts_in_stages(server: &mut Machine) {
    server.write("etc/k3s-double/hold-supervisor", "");
    server.write("etc/k3s-double/hold-api", "");
    server.start("server", FOUND);
    let get = |server: &Machine, path| server.curl(&format!("https://127.0.0.1:6443{path}"));
    until("it is starting", || get(server, "/ping").ends_with(" 503"));
    server.remove("etc/k3s-double/hold-supervisor");
    until("it answers", || get(server, "/ping") == "pong 200");
    assert!(get(server, "/readyz").ends_with(" 503"));
    assert!(server.read(TOKEN).ends_with("::server:secret\n"));
    assert_eq!(
        server.root.join("etc/rancher/k3s/k3s.yaml").metadata().unwrap().permissions().mode(),
        0o100600
    );
    assert!(!server.has_notified());
    server.remove("etc/k3s-double/hold-api");
    server.becomes_ready();
    assert!(get(server, "/readyz").ends_with(" 401"));
    server.sees("node/m1", READY, "True");
}

fn refuses_the_wrong_servers(first: &Machine, spare: &mut Machine) {
    let cases = [
        (JOIN.replace("secret", "for-agents"), "server-bootstrap: 401 Unauthorized"),
        (agent_config(&first.k3s("token create")), "failed to normalize server token"),
        (agent_config(&format!("K10{}::server:secret", "0".repeat(64))), "token CA hash does not match"),
        (JOIN.replace("10.9.0.1", "[fd09::1]"), "CA cert validation failed"),
        (format!("{JOIN}cluster-domain: other"), "critical configuration value mismatch"),
        (format!("{JOIN}node-name: m1\nwith-node-id: true"), "duplicate node name found"),
    ];
    for (config, message) in cases {
        spare.start("server", &config);
        spare.fails_with(message);
    }
    std::fs::remove_dir_all(spare.root.join("var/lib/rancher")).unwrap();
}

fn admits_an_agent(server: &Machine, agent: &mut Machine, impostor: &mut Machine) {
    agent.start("agent", &agent_config(&server.read(TOKEN)));
    agent.keeps_logging("401 Unauthorized");

    let watch = ["kubectl", "get", "nodes", "--watch", "-o", "name"];
    let mut watch = server.command(DOUBLE).args(watch).stdout(Stdio::piped()).spawn().unwrap();
    let mut seen = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(seen.next().unwrap(), "node/m1");
    let config = agent_config(&server.k3s("token create abcdef.0123456789abcdef"));
    agent.start("agent", &format!("{config}node-label: [a=1]\nnode-taint: [\"a=1:NoSchedule\"]"));
    agent.becomes_ready();
    assert!(seen.any(|line| line == "node/m4"));
    watch.kill().unwrap();
    watch.wait().unwrap();
    impostor.start("agent", &format!("{config}node-name: m4"));
    impostor.keeps_logging("Node password rejected");
    impostor.kill();

    assert!(server.k3s("token delete abcdef").contains("deleted"));
    let bearer = "--oauth2-bearer abcdef.0123456789abcdef https://10.9.0.1:6443/v1-k3s/readyz";
    until("the token is refused", || agent.curl(bearer).ends_with(" 401"));
    agent.start("agent", &format!("{config}node-label: [b=2]\nnode-taint: [\"b=2:NoSchedule\"]"));
    agent.becomes_ready();
    server.sees("node/m4", ".metadata.labels['a','b']", "1 2");
    server.sees("node/m4", ".spec.taints[*].key", "a");

    server.k3s("kubectl delete node m4");
    agent.start("agent", &config);
    agent.keeps_logging("401 Unauthorized");
    agent.start("agent", &agent_config("for-agents"));
    agent.keeps_logging("401 Unauthorized");
    agent.remove("etc/rancher/node/password");
    agent.remove("var/lib/rancher/k3s/agent/client-kubelet.crt");
    agent.start("agent", &agent_config("for-agents"));
    agent.becomes_ready();
    until("it knows every server", || {
        agent.read("var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json").matches("\"10.9.0.").count()
            == 3
    });
}

fn resets_to_one_member(server: &mut Machine) {
    server.kill();
    assert!(server.k3s("server --cluster-reset").contains("while server URL is set"));
    assert!(server.k3s("server --cluster-reset --server=").contains("membership has been reset"));
    assert!(server.k3s("server --cluster-reset --server=").contains("membership was previously reset"));
    server.start("server", JOIN);
    server.becomes_ready();
    assert_eq!(members(server).len(), 1);
    server.k3s("kubectl annotate node m2 etcd.k3s.cattle.io/remove=true");
    server.sees("node/m2", r".metadata.annotations.etcd\.k3s\.cattle\.io/remove", "");
    assert_eq!(members(server).len(), 1);
}

fn start_etcd_with_tls(database: &Machine, clients: [&Machine; 3]) -> Child {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "datastore-ca");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["10.9.0.9".into()]).unwrap().signed_by(&key, &authority).unwrap();
    for machine in clients.into_iter().chain([database]) {
        machine.write("etc/ca.crt", &authority.pem());
        machine.write("etc/etcd.crt", &certificate.pem());
        machine.write("etc/etcd.key", &key.serialize_pem());
    }
    let etcd = format!("{}/etcd", std::env::var("K3S_DOUBLE_BIN").unwrap());
    let args = "--data-dir /var/lib/etcd --listen-peer-urls http://127.0.0.1:2380 \
                --listen-client-urls https://10.9.0.9:2379 --advertise-client-urls https://10.9.0.9:2379 \
                --client-cert-auth --trusted-ca-file /etc/ca.crt --cert-file /etc/etcd.crt --key-file /etc/etcd.key";
    database.command(&etcd).args(args.split(' ')).stderr(Stdio::null()).spawn().unwrap()
}

#[test]
#[ignore = "needs root and K3S_DOUBLE_BIN"]
fn an_external_datastore_takes_only_its_first_token() {
    isolated(|| {
        let [mut first, mut second, mut third, database] = [1, 2, 3, 9].map(Machine::new);
        let mut etcd = start_etcd_with_tls(&database, [&first, &second, &third]);
        let config = |rest| {
            format!(
                "datastore-endpoint: https://10.9.0.9:2379\ndatastore-cafile: /etc/ca.crt\n\
                 datastore-certfile: /etc/etcd.crt\ndatastore-keyfile: /etc/etcd.key\n{rest}"
            )
        };
        first.start("server", &config("token: secret"));
        first.becomes_ready();
        second.start("server", &config("token: secret\ndisable-network-policy: true"));
        second.becomes_ready();
        assert_eq!(first.read(TOKEN), second.read(TOKEN));
        assert!(second.read("etc/k3s-double/violations").contains("disable-network-policy"));
        first.sees("node/m2", READY, "True");

        for (rest, message) in
            [("token: other", "different token"), ("", "different token"), ("token: secret", "newer than")]
        {
            third.start("server", &config(rest));
            third.fails_with(message);
        }
        assert!(first.k3s("token rotate --new-token fresh").contains("rotated"));
        second.start("server", &config("token: secret"));
        second.fails_with("different token");
        second.start("server", &config("token: fresh"));
        second.becomes_ready();
        etcd.kill().unwrap();
        etcd.wait().unwrap();
    });
}

#[test]
#[ignore = "needs root and K3S_DOUBLE_BIN"]
fn a_lone_server_makes_a_cluster_of_its_own() {
    isolated(|| {
        let [mut lone, mut other] = [1, 2].map(Machine::new);
        let config = "server: https://10.9.0.2:6443\nflannel-backend: none\nnode-ip: fd09::1\nhttps-listen-port: 7443\n";
        let chart = |name, bootstrap| {
            format!(
                "apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {{name: {name}, namespace: default}}\n\
                 spec: {{bootstrap: {bootstrap}}}\n---\n"
            )
        };
        let manifest = "var/lib/rancher/k3s/server/manifests/charts.yaml";
        lone.write(manifest, &(chart("app", false) + &chart("cni", true)));
        lone.start("server", config);
        lone.becomes_ready();
        assert!(lone.read("etc/rancher/k3s/k3s.yaml").contains("server: https://[::1]:7443"));
        lone.sees("job/helm-install-cni", ".status.succeeded", "1");
        lone.sees("job/helm-install-app", ".status.succeeded", "");
        lone.sees("node/m1", READY, "False");
        lone.remove(manifest);
        lone.write("etc/cni/net.d/10-test.conflist", "{}");
        lone.sees("job/helm-install-app", ".status.succeeded", "1");
        lone.k3s("token create abcdef.0123456789abcdef --ttl 1s");
        until("the token has expired", || lone.k3s("token list").lines().count() == 1);

        assert!(other.curl("https://[fd09::1]:7443/db/info").ends_with(" 400"));
        let join = format!("server: https://[fd09::1]:7443\nnode-ip: fd09::2\ntoken: {}", lone.read(TOKEN));
        other.start("server", &format!("{join}flannel-backend: none"));
        other.fails_with("etcd disabled");
        other.write("etc/k3s-double/fault-snapshotter", "");
        other.start("agent", &join);
        other.keeps_logging("snapshotter cannot be enabled for");
        other.remove("etc/k3s-double/fault-snapshotter");
        other.becomes_ready();
        for (switch, message) in [("fault-ip-family", "same IP version"), ("fault-cgroup", "memory cgroup")] {
            other.write(&format!("etc/k3s-double/{switch}"), "");
            other.start("agent", &join);
            other.fails_with(message);
            other.remove(&format!("etc/k3s-double/{switch}"));
        }

        lone.start("server", &(config.replace("server: https://10.9.0.2:6443", "cluster-init: true")));
        lone.becomes_ready();
        lone.sees("node/m1", VOTER, "MemberNotLearner");
        lone.sees("helmchart/app", ".metadata.name", "app");

        let password = lone.read(TOKEN).rsplit(':').next().unwrap().to_owned();
        other.start("server", &format!("cluster-init: true\ntoken: {password:?}"));
        other.becomes_ready();
        assert_ne!(other.read(TOKEN), lone.read(TOKEN), "the same password, but another CA");
        other.write("etc/k3s-double/strict", "");
        other.start("server", "tls-sans: [typo]");
        other.fails_with("Unknown flag --tls-sans");
    });
}
