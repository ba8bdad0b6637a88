apiVersion: nodeseed/v1
kind: Cluster
name: pis
seed:
  url: https://192.168.1.10:9443
distribution: k3s
version: v1.36.5+k3s1

pools:
  server:
    role: server
    count: 1
    # Every card has the same host name.
    name: &by-mac "pi-{mac}"
    # Turning on the memory cgroup takes one reboot.
    host: &may-reboot {allowReboot: true}
    kubeconfig: {users: [pi]}
  agent:
    role: agent
    count: 3
    name: *by-mac
    host: *may-reboot
    labels: {node-role.kubernetes.io/worker: ""}
