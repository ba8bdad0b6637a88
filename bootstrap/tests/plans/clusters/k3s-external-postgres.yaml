apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: k3s
version: v1.34.3+k3s1
endpoint: "[fd00::10]:8443"
apiPort: 7443
tlsSans: [api.example.net]
podCidrs: [10.42.0.0/16, "fd00:42::/56"]
serviceCidrs: [10.43.0.0/16, "fd00:43::/112"]
datastore: {endpoint: "postgres://k3s:written-out@db.example.net/k3s", ca: {file: db-ca.crt}}
cni: none
kubeProxy: false
audit: {}
artifacts: {directory: /opt/airgap}
registries:
  mirrors: {docker.io: {endpoints: ["https://hub.example.net"]}}
  configs: {hub.example.net: {username: puller, password: {env: HUB_PASSWORD}}}
k3s:
  configMode: "0644"
  config: {disable: [traefik], tls-san: [extra.example.net], write-kubeconfig-mode: 0644, kubelet-arg: [max-pods=250]}
pools:
  server: {taints: ["CriticalAddonsOnly=true:NoExecute"]}
  agent: {labels: {firmware: 1.30}, env: {HTTPS_PROXY: "http://proxy.example.net:3128"}}
