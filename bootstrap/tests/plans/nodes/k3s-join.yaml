apiVersion: nodeseed/v1
kind: Node
role: agent
distribution: k3s
version: v1.34.3+k3s1
join: {endpoint: 10.0.0.10, token: {file: /run/token}, caHash: "sha256:abababababababababababababababababababababababababababababababab"}
