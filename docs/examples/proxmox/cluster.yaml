apiVersion: nodeseed/v1
kind: Cluster
name: homelab
seed:
  url: https://192.168.30.2:9443
distribution: k3s
version: v1.36.5+k3s1

# Keep these addresses out of your router's DHCP range.
addons:
  kubeVip: {address: 192.168.30.222}
  metallb: {addresses: [192.168.30.80-192.168.30.90]}

pools:
  server:
    role: server
    count: 3
    taints: ["CriticalAddonsOnly=true:NoExecute"]
    kubeconfig: {users: [debian]}
  agent:
    role: agent
    count: 2
    labels: {node-role.kubernetes.io/worker: ""}
