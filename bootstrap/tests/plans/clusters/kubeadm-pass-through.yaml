apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: kubeadm
version: v1.34.3
kubeadm:
  ignorePreflightErrors: [NumCPU]
  cluster:
    apiServer:
      certSANs: [extra.example.net]
      extraArgs: {oidc-client-id: 007, audit-log-maxage: 1, profiling: false}
    scheduler:
      extraArgs: [{name: bind-address, value: 0.0.0.0}]
  kubelet: {serializeImagePulls: false}
  proxy: {mode: ipvs}
audit: {}
artifacts: {mirror: "https://mirror.example.net/k8s"}
registries:
  mirrors: {docker.io: {endpoints: ["https://hub.example.net"]}}
  configs: {hub.example.net: {username: puller, password: {env: HUB_PASSWORD}, caFile: /etc/ssl/hub.crt}}
pools:
  server: {taints: [], labels: {node-role.kubernetes.io/worker: ""}, kubeconfig: {users: [root], export: true, completion: true}}
  agent: {host: {swap: keep}, kubeadm: {kubelet: {maxPods: 250}}, env: {HTTPS_PROXY: "http://proxy.example.net:3128"}}
