apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: kubeadm
version: v1.34.3
cni: {calico: {ebpf: true}}
addons:
  kubeVip: {address: 192.0.2.222}
  metallb: {addresses: [192.0.2.80-192.0.2.90]}
