apiVersion: nodeseed/v1
kind: Node
role: server
cluster: {name: home, distribution: kubeadm, version: v1.34.3}
node: {taints: []}
