//! A kubeadm founder behind kube-vip's static pod, with a double for its image.

use std::fs;
use std::io::Read;

use anyhow::{Context, Result};
use nodeseed_lab::{Distribution, Kubectl, Lab, Machine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::wait_for_addon;

const ADDRESS: &str = "10.77.0.200";
const IMAGE: &str = "lab.test/kube-vip-double:1";

/// Like kube-vip, it holds the address only once its own server's API lets it read leases, and until it is stopped.
const DOUBLE: &str = r#"
until kubectl --kubeconfig /etc/kubernetes/admin.conf --server "https://kubernetes:$port" --cache-dir /dev/shm \
  get --raw /apis/coordination.k8s.io/v1/namespaces/kube-system/leases >/dev/null; do sleep 0.5; done
trap 'ip address del "$address/$vip_subnet" dev "$vip_interface"; exit' TERM
ip address add "$address/$vip_subnet" dev "$vip_interface"
sleep 2147483647 & wait
"#;

/// The node is NotReady until this puts the lab's own configuration back.
const NETWORK: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network}
spec:
  selector: {matchLabels: {app: network}}
  template:
    metadata: {labels: {app: network}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: cni, hostPath: {path: /etc/cni}}]
      containers:
      - name: network
        image: busybox:lab
        args: [-c, "cp /cni/*.conflist /cni/net.d; sleep 9999"]
        volumeMounts: [{name: cni, mountPath: /cni}]
"#;

#[test]
#[ignore = "needs the lab"]
fn a_kubeadm_server_founds_behind_its_floating_address() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let settings = json!({
            "cluster": {
                "artifacts": {"directory": "/opt/artifacts"},
                "addons": {
                    "kubeVip": {"address": ADDRESS, "image": IMAGE},
                    "custom": [{"name": "network", "manifest": NETWORK}],
                },
                // Taken out below, for flannel, whose manifest that directory lacks.
                "cni": "default",
            },
            "node": {"hooks": {"preJoin": ["mv /etc/cni/net.d/*.conflist /etc/cni"]}},
        });
        let user_data = Distribution::Kubeadm.standalone_document("home", &settings.to_string())?;
        let user_data = nodeseed_lab::cloud_config(&user_data.replace("  cni: default\n", ""));
        let machine =
            Machine::new("solo", &user_data).file("/opt/artifacts/images/double.tar", 0o644, double(lab)?);
        let [server] = lab.power_on([machine])?;
        server.wait_until_joined()?;

        let kubectl = Kubectl::on(&server);
        let used = kubectl.run(&["config", "view", "--minify", "--output=jsonpath={..server}"])?;
        assert_eq!(used, format!("https://{ADDRESS}:6443"));
        let pod = kubectl.get(&["pod", "kube-vip-solo", "--namespace=kube-system"])?;
        assert_eq!(pod["spec"]["volumes"][0]["hostPath"]["path"], "/etc/kubernetes/admin.conf");
        assert!(
            !server.journal("nodeseed")?.contains("cannot create the cluster"),
            "it took more than one attempt"
        );
        wait_for_addon(|| server.status(), "kube-vip", "ready", "")?;
        wait_for_addon(
            || server.status(),
            "flannel",
            "failed",
            "flannel/v0.28.9/kube-flannel.yml is missing",
        )?;
        wait_for_addon(|| server.status(), "network", "ready", "")?;
        kubectl.wait_for_ready_nodes(&["solo"])?;
        assert_eq!(server.status()?["healthy"], true);

        assert!(server.exec(&["ip", "address"])?.contains(ADDRESS));
        server.sh("systemctl stop nodeseed; nodeseed node reset --yes")?;
        assert!(!server.exec(&["ip", "address"])?.contains(ADDRESS));
        Ok(())
    })
}

/// The lab's busybox image with kubectl and the script on top, in the format of `docker save`.
fn double(lab: &Lab) -> Result<Vec<u8>> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(fs::File::open(lab.parts().archives.join("busybox.tar"))?).entries()? {
        let (mut entry, mut data) = (entry?, Vec::new());
        entry.read_to_end(&mut data)?;
        files.push((entry.path()?.display().to_string(), data));
    }
    let kubectl = fs::read(lab.parts().programs.join("kubectl"))?;
    let layer = archive(&[("usr/local/bin/kubectl".into(), kubectl), ("manager".into(), DOUBLE.into())])?;
    let digest = hex::encode(Sha256::digest(&layer));
    for (name, data) in files.iter_mut().filter(|(name, _)| name.ends_with(".json")) {
        let mut document: Value = serde_json::from_slice(data)?;
        let (list, added) = if name == "manifest.json" {
            document[0]["RepoTags"] = json!([IMAGE]);
            (&mut document[0]["Layers"], digest.clone())
        } else {
            (&mut document["rootfs"]["diff_ids"], format!("sha256:{digest}"))
        };
        list.as_array_mut().context("it lists no layers")?.push(added.into());
        *data = document.to_string().into();
    }
    files.push((digest, layer));
    archive(&files)
}

fn archive(files: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, data) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(data.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, data.as_slice())?;
    }
    Ok(archive.into_inner()?)
}
