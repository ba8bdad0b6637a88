apiVersion: nodeseed/v1
kind: Node
role: server
distribution: kubeadm
version: v1.34.3
join: {endpoint: api.example.net, token: {env: TOKEN}, caHash: "sha256:abababababababababababababababababababababababababababababababab", certificateKey: {env: KEY}}
