apiVersion: nodeseed/v1
kind: Cluster
name: rack
seed:
  url: https://10.10.0.1:9443
distribution: k3s
version: v1.36.5+k3s1

artifacts:
  mirror: http://10.10.0.1:8080/site
registries:
  mirrors:
    docker.io: &site-registry {endpoints: ["http://10.10.0.1:5000"]}
    ghcr.io: *site-registry

addons:
  kubeVip: {address: 10.10.0.10}

pools:
  server:
    role: server
    count: 3
  agent:
    role: agent
    name: "agent-{mac}"
    labels: {node-role.kubernetes.io/worker: ""}
