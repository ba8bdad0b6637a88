apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed:
  url: https://10.0.0.5:9443
distribution: k3s
version: v1.34.3+k3s1
endpoint: api.example.net:6443
apiPort: 6444
tlsSans: [api.example.net, "fd00::10"]
podCidrs: [10.42.0.0/16, "fd00:42::/56"]
serviceCidrs: [10.43.0.0/16, "fd00:43::/112"]
kubeProxy: false
datastore:
  endpoint: {env: DB_URL}
registries:
  mirrors:
    docker.io:
      endpoints: [https://mirror.example.net]
k3s:
  configMode: "0640"
  config:
    disable: [traefik]
    secrets-encryption: true
pools:
  server:
    count: 3
    taints: ["CriticalAddonsOnly=true:NoExecute"]
    kubeconfig:
      users: [root]
  agent:
    name: "agent-{id}"
    address: 10.0.0.0/24
    labels:
      node-role.kubernetes.io/worker: ""
    env:
      NO_PROXY: .example.net
    files:
      - path: /etc/motd
        mode: "0644"
        content: |
          Managed by nodeseed.
    hooks:
      joined: [touch /run/joined]
    host:
      swap: keep
      sysctls:
        vm.max_map_count: "262144"
