apiVersion: nodeseed/v1
kind: Cluster
name: prod
# The module points this name at its load balancer.
seed:
  url: https://prod.k8s.example.net:9443
endpoint: prod.k8s.example.net:6443
distribution: k3s
version: v1.36.5+k3s1

# Each pool becomes an Auto Scaling group of `count` instances.
pools:
  server:
    role: server
    count: 3
    name: "server-{instanceId}"
    taints: ["CriticalAddonsOnly=true:NoExecute"]
    leaveOn: [notice]
  agent:
    role: agent
    count: 4
    name: "agent-{instanceId}"
    # The module makes this role. Write your own account's number.
    admit: {aws: {roles: ["arn:aws:iam::111111111111:role/prod-agent"]}}
    labels: {node-role.kubernetes.io/worker: ""}
    leaveOn: [notice]
    # For an instance that goes with no notice.
    removeAfter: 10m
