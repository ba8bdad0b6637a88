//! An etcd outside the cluster, and who may found on it.

use anyhow::{Result, ensure};
use nodeseed_lab::{
    Background, Cluster, Distribution, HOST, Kubectl, Lab, Network, Node, Run, eventually, minutes,
};

const SETTINGS: &str = r#"
datastore:
  endpoint: https://10.77.0.1:2379
  ca: {file: ../ca.crt}
  cert: {file: ../etcd.crt}
  key: {exec: [cat, etcd.key]}
kubeProxy: false
apiPort: 7443
audit: {policy: {rules: [{level: Metadata, resources: [{group: "", resources: [configmaps]}]}]}}
kubeadm:
  kubeUser: true
  cluster: {etcd: null, apiServer: {extraArgs: {etcd-prefix: /outside}}}
  # The lab's etcd is a few patches older than kubeadm asks for.
  ignorePreflightErrors: [SystemVerification, ExternalEtcdVersion]
pools: {server: {role: server, count: 2}}
"#;

/// On the lab's host. It admits only clients with a certificate, and `etcd.crt` serves both ends.
pub fn external_etcd(lab: &Lab) -> Result<Background> {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let uses = format!("-addext subjectAltName=IP:{HOST},IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.crt",
        &format!("-subj /CN=etcd -keyout etcd.key -out etcd.crt -CA ca.crt -CAkey ca.key {uses}"),
    ] {
        lab.command("openssl").args(new.split(' ')).args(rest.split(' ')).run()?;
    }
    let url = format!("https://{HOST}:2379");
    let mut etcd = lab.command(lab.parts().programs.join("etcd"));
    etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--client-cert-auth"]);
    etcd.args(["--trusted-ca-file=ca.crt", "--cert-file=etcd.crt", "--key-file=etcd.key"]);
    let etcd = lab.spawn("etcd", &mut etcd)?;
    eventually("etcd", minutes(1), || etcdctl(lab, &["endpoint", "health"]))?;
    Ok(etcd)
}

fn etcdctl(lab: &Lab, arguments: &[&str]) -> Result<String> {
    let login =
        ["--cacert=ca.crt", "--cert=etcd.crt", "--key=etcd.key", &format!("--endpoints=https://{HOST}:2379")];
    lab.command("etcdctl").args(login).args(arguments).run()
}

/// Opens the directory, and boots a server that must neither claim nor start anything.
fn expect_refusal(lab: &Lab, other: &Cluster) -> Result<Node> {
    other.start_seed()?;
    other.nodeseed("open", &[])?;
    let [server] = lab.power_on([other.machine("stranger", "server")?])?;
    let status = server.wait_for_status("refused, or founding", |status| {
        status["step"] == "founding" || status["joined"] == true || status["problem"]["fix"].is_string()
    })?;
    let fix = status["problem"]["fix"].as_str().unwrap_or_default();
    ensure!(fix.contains("nodeseed node adopt"), "its status is {status}");
    ensure!(!server.exists("/etc/kubernetes/admin.conf")? && !server.exists("/etc/rancher/k3s/config.yaml")?);
    ensure!(other.status()?["state"] == "open");
    Ok(server)
}

#[test]
#[ignore = "needs the lab"]
fn kubeadm_runs_on_an_external_etcd_with_an_audit_log_and_no_kube_proxy() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let _etcd = external_etcd(lab)?;
        let cluster = Cluster::init(lab, "outside", Distribution::Kubeadm, SETTINGS)?;
        // No other node can reach the interface that has the default route.
        let server = |name| anyhow::Ok(cluster.machine(name, "server")?.network(Network::SecondInterface));
        let servers = lab.power_on([server("server-1")?, server("server-2")?])?;
        cluster.start_seed()?;
        assert!(!cluster.up()?.contains("differs"));
        assert!(cluster.nodeseed("open", &["--set", "apiPort=8443"])?.contains("cluster.yaml differs"));

        let kubectl = cluster.kubectl();
        kubectl.wait_for_ready_nodes(&["server-1", "server-2"])?;
        let keys = etcdctl(lab, &["get", "--prefix", "--keys-only", "/outside/minions/"])?;
        assert_eq!(
            keys.split_whitespace().collect::<Vec<_>>(),
            ["/outside/minions/server-1", "/outside/minions/server-2"]
        );
        assert!(kubectl.list(&["daemonsets", "--namespace=kube-system"])?.is_empty());

        for server in &servers {
            let address = server.address().to_string();
            assert_eq!(kubectl.get(&["node", server.name()])?["status"]["addresses"][0]["address"], address);
            assert!(!server.exists("/etc/kubernetes/manifests/etcd.yaml")?);
            assert_eq!(server.sh("stat -c %U /etc/kubernetes /opt/cni/bin")?, "kube\nkube\n");
            let name = format!("through-{}", server.name());
            kubectl.run(&["--server", &format!("https://{address}:7443"), "create", "configmap", &name])?;
            eventually("the audit log to have the request", minutes(1), || {
                let log = server.read("/var/log/kubernetes/audit/audit.log")?;
                ensure!(
                    log.contains(&name) && !log.contains(r#""resource":"nodes""#),
                    "it has {} bytes",
                    log.len()
                );
                Ok(())
            })?;
        }

        assert!(etcdctl(lab, &["get", "/outside/nodeseed/owner"])?.contains(r#"{"format":1,"root":"#));
        cluster.stop_seed();
        expect_refusal(lab, &Cluster::init(lab, "other", Distribution::Kubeadm, SETTINGS)?).map(drop)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_k3s_datastore_is_continued_as_it_is_by_its_own_directory_and_by_no_other() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let _etcd = external_etcd(lab)?;
        // Both directories have the token, as they would if one inventory had been imported twice.
        let settings = |config: &str| {
            let files = "ca: {file: ../ca.crt}, cert: {file: ../etcd.crt}, key: {file: ../etcd.key}";
            format!(
                "datastore: {{endpoint: 'https://{HOST}:2379', {files}}}\npools: {{server: {{role: server}}}}\n\
                 k3s: {{token: of-the-inventory, agentToken: of-its-agents, config: {{{config}}}}}"
            )
        };
        let cluster = Cluster::init(lab, "first", Distribution::K3s, &settings("secrets-encryption: false"))?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &[])?;
        let [first] = lab.power_on([cluster.machine("first", "server")?])?;
        first.wait_until_joined()?;
        let kubectl = Kubectl::on(&first);
        let uid = kubectl.cluster_uid()?;
        eventually("the keeper", minutes(1), || {
            kubectl.get(&["--namespace=kube-system", "secret/nodeseed-servers"])
        })?;
        first.power_cut()?;
        cluster.stop_seed();
        // Now it is as a cluster that was adopted: in clear, and with no marker.
        assert_eq!(etcdctl(lab, &["del", "/registry/nodeseed/owner"])?.trim(), "1");

        let other = Cluster::init(lab, "other", Distribution::K3s, &settings(""))?;
        expect_refusal(lab, &other)?.power_cut()?;
        other.stop_seed();

        cluster.configure(&settings(""))?;
        cluster.start_seed()?;
        cluster.nodeseed("open", &["--replace", "--yes"])?;
        let [second] = lab.power_on([cluster.machine("second", "server")?])?;
        second.wait_until_joined()?;
        assert_eq!(Kubectl::on(&second).cluster_uid()?, uid);
        assert!(!second.read("/etc/rancher/k3s/config.yaml")?.contains("secrets-encryption"));
        Ok(())
    })
}
