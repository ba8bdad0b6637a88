apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: kubeadm
version: v1.30.14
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
