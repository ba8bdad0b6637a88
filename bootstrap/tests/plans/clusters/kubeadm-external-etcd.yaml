apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: kubeadm
version: v1.34.3
endpoint: "[fd00::10]:8443"
apiPort: 7443
tlsSans: [api.example.net]
podCidrs: [10.244.0.0/16, "fd00:244::/56"]
serviceCidrs: [10.96.0.0/12, "fd00:96::/112"]
datastore:
  endpoint: https://10.0.0.21:2379,https://10.0.0.22:2379
  ca: {file: etcd-ca.crt}
  cert: {file: etcd.crt}
  key: {env: ETCD_KEY}
kubeProxy: false
audit: {maxAgeDays: 7}
artifacts: {directory: /opt/airgap}
kubeadm: {kubeUser: true, imageRepository: registry.example.net/k8s}
