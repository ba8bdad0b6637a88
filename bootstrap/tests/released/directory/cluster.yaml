apiVersion: nodeseed/v1
kind: Cluster
name: fleet
seed:
  url: https://10.77.0.1:9443
version: v1.34.3+k3s1
distribution: k3s
pools:
  server: {}
  agent: {}
