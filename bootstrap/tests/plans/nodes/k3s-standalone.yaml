apiVersion: nodeseed/v1
kind: Node
role: server
cluster: {name: home, distribution: k3s, version: stable}
node: {labels: {disk: ssd}, kubeconfig: {users: [pi], completion: true}, kubectl: kubectl-1.34}
