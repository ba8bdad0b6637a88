apiVersion: nodeseed/v1
kind: Node
role: agent
distribution: kubeadm
version: v1.34.3
join:
  endpoint: 10.0.0.10:6443
  token: abcdef.0123456789abcdef
  caHash: sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
node:
  labels:
    disk: ssd
  taints: []
