//! A server whose document holds the whole spec needs no seed.

use anyhow::Result;
use nodeseed_lab::{Distribution, Kubectl, Machine};

const SETTINGS: &str = r#"
node:
  labels: {node-role.kubernetes.io/worker: "", disk: ssd}
  taints: []
  kubeconfig: {users: [pi]}
"#;

#[test]
#[ignore = "needs the lab"]
fn a_kubeadm_server_founds_a_cluster_with_no_seed() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let user_data = Distribution::Kubeadm.standalone_user_data("home", SETTINGS)?;
        let [server] = lab.power_on([Machine::new("solo", &user_data)])?;
        server.wait_until_joined()?;

        let kubectl = Kubectl::on(&server);
        kubectl.wait_for_ready_nodes(&["solo"])?;
        kubectl.wait_for_labels("solo", &["node-role.kubernetes.io/worker=", "disk=ssd"])?;
        kubectl.wait_for_taints("solo", &[])?;
        assert_eq!(server.sh_as("pi", "kubectl config current-context")?, "home\n");
        assert_eq!(server.sh_as("pi", "kubectl get nodes --output=name")?, "node/solo\n");
        Ok(())
    })
}
