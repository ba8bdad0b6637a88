//! kubeadm on an etcd outside the cluster.

use anyhow::{Result, ensure};
use nodeseed_lab::{Background, Cluster, Distribution, HOST, Lab, Network, Run, eventually, minutes};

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
  cluster: {etcd: null}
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
    let health =
        ["--cacert=ca.crt", "--cert=etcd.crt", "--key=etcd.key", "--endpoints", &url, "endpoint", "health"];
    eventually("etcd", minutes(1), || lab.command("etcdctl").args(health).run())?;
    Ok(etcd)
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
        let mut etcdctl = lab.command("etcdctl");
        let url = format!("https://{HOST}:2379");
        etcdctl.args(["--endpoints", &url, "--cacert=ca.crt", "--cert=etcd.crt", "--key=etcd.key"]);
        let keys = etcdctl.args(["get", "--prefix", "--keys-only", "/registry/minions/"]).run()?;
        assert_eq!(
            keys.split_whitespace().collect::<Vec<_>>(),
            ["/registry/minions/server-1", "/registry/minions/server-2"]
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
        Ok(())
    })
}
